//! Tests with the arbitrary element types that a corrupt module may name. `trunnion-fuzz` corrupts
//! whole files.

use trunnion_formats::compare::first_mismatch;
use trunnion_formats::text::print_array;
use trunnion_formats::{Array, ElementType};

use crate::Random;

fn print_and_compare(array: &Array) {
    assert!(print_array(array, 16).to_string().starts_with(&array.tensor_type().to_string()));
    assert_eq!(first_mismatch(array, array, |_| Some((1e-4, 1e-5))), None);
}

#[test]
fn any_element_type_that_a_module_can_name() {
    let mut random = Random(2);
    for kind in (0..0x30).chain([0xFF]) {
        for bits in 1..=0xFF {
            let element_type = ElementType::from_raw(kind << 24 | bits);
            let data = random.bytes(element_type.byte_len(&[3]).unwrap());
            print_and_compare(&Array::new(element_type, [3], data).unwrap());
        }
    }
}
