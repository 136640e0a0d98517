//! Damaged input gives a value or an error: never a panic, and never a large allocation.

use bytes::Bytes;
use trunnion_formats::compare::{Tolerance, first_mismatch};
use trunnion_formats::parameters::Index;
use trunnion_formats::text::{parse_array, parse_type, print_array};
use trunnion_formats::{Array, ElementType};
use trunnion_testkit::run_python;

use crate::{ALLOCATOR, Random, npy, parameters, read};

const ROUNDS: usize = 5000;

fn mutate(file: &mut Vec<u8>, random: &mut Random) {
    // Most of the structure is in the bytes that are not zero, and near the start.
    let reach = [file.len(), file.len().min(2048)][random.below(2)];
    let at = (0..8).map(|_| random.below(reach)).find(|&at| file[at] != 0).unwrap_or(0);
    let extremes = [0, 1, u32::MAX.into(), 1 << 40, 1 << 63, u64::MAX - 7, u64::MAX];
    let bytes = match random.below(8) {
        0 => return file.truncate(at + 1),
        1 => return drop(file.splice(at..at, *b"999999999")),
        2 | 3 => extremes[random.below(extremes.len())].to_le_bytes().to_vec(),
        4 => vec![b"0123456789,()[]{}'\"<>x=-"[random.below(24)]],
        5 => vec![file[at] ^ 1 << random.below(8)],
        _ => random.bytes(1),
    };
    file[at..].iter_mut().zip(bytes).for_each(|(old, new)| *old = new);
}

/// `accepts` reads a file, and says whether it was good.
fn assert_survives(original: &[u8], accepts: impl Fn(&Bytes) -> bool) {
    assert!(accepts(&Bytes::copy_from_slice(original)));
    let mut random = Random(0x5EED);
    let mut refused = 0;
    for round in 0..ROUNDS {
        let mut file = original.to_vec();
        (0..=random.below(3)).for_each(|_| mutate(&mut file, &mut random));
        let file = Bytes::from(file);
        let (accepted, allocated) = ALLOCATOR.on_this_thread(|| accepts(&file));
        assert!(allocated.bytes < 1 << 20, "round {round} allocated {} bytes", allocated.bytes);
        refused += usize::from(!accepted);
    }
    assert!((ROUNDS / 10..ROUNDS).contains(&refused), "{refused} were refused");
}

fn use_fully(array: &Array) {
    assert!(print_array(array, 16).to_string().starts_with(&array.tensor_type().to_string()));
    assert_eq!(first_mismatch(array, array, &Tolerance::default()), None);
}

#[test]
fn numpy_files() {
    let folder = run_python(npy::SEVERAL);
    for name in ["appended.npy", "stored.npz", "deflated.npz"] {
        let accepts = |file: &Bytes| npy::arrays(file).map(|all| all.iter().for_each(use_fully));
        assert_survives(&read(&folder, name), |file| accepts(file).is_ok());
    }
}

#[test]
fn weight_files() {
    let safetensors = read(run_python(parameters::SAFETENSORS), "weights");
    let gguf = read(parameters::gguf(Some(8)), "weights");
    for original in [safetensors, gguf, parameters::chained_irpa().into()] {
        assert_survives(&original, |file| Index::parse(file).is_ok());
    }
}

/// A short text may rightly stand for a large tensor, as `999999999xf32=0` does.
fn asks_for_much(text: &str) -> bool {
    let tensor_type = parse_type(text.trim_matches('"').split('=').next().unwrap());
    tensor_type.is_ok_and(|(element, shape)| element.byte_len(&shape) > Some(1 << 12))
}

#[test]
fn text_values() {
    for text in
        ["2x2xf16=[1 -0x1.8p3][nan 1e-3]", "3xsi4=-8 07 1", "2x*16=ABCD 0102", "2xi64=0x1 -07"]
    {
        assert_survives(text.as_bytes(), |text| {
            let text = String::from_utf8_lossy(text);
            !asks_for_much(&text) && parse_array(&text).map(|array| use_fully(&array)).is_ok()
        });
    }
}

#[test]
fn any_element_type_that_a_module_can_name() {
    let mut random = Random(2);
    for kind in (0..0x30).chain([0xFF]) {
        for bits in 1..=0xFF {
            let element_type = ElementType::from_raw(kind << 24 | bits);
            let data = random.bytes(element_type.byte_len(&[3]).unwrap());
            use_fully(&Array::new(element_type, [3], data).unwrap());
        }
    }
}
