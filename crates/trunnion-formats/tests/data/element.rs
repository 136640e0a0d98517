use half::{bf16, f16};
use trunnion_formats::{Array, Element, ElementType as T};
use trunnion_testkit::run_python;

use crate::{assert_rejected, cases};

#[test]
fn the_encodings_are_those_of_irees_runtime() {
    let known = [
        ("BOOL_8", T::BOOL, "i1"),
        ("INT_4", T::I4, "i4"),
        ("INT_8", i8::TYPE, "i8"),
        ("INT_16", i16::TYPE, "i16"),
        ("INT_32", i32::TYPE, "i32"),
        ("INT_64", i64::TYPE, "i64"),
        ("SINT_4", T::SI4, "si4"),
        ("SINT_8", T::SI8, "si8"),
        ("SINT_16", T::SI16, "si16"),
        ("SINT_32", T::SI32, "si32"),
        ("SINT_64", T::SI64, "si64"),
        ("UINT_4", T::UI4, "ui4"),
        ("UINT_8", u8::TYPE, "ui8"),
        ("UINT_16", u16::TYPE, "ui16"),
        ("UINT_32", u32::TYPE, "ui32"),
        ("UINT_64", u64::TYPE, "ui64"),
        ("FLOAT_16", f16::TYPE, "f16"),
        ("FLOAT_32", f32::TYPE, "f32"),
        ("FLOAT_64", f64::TYPE, "f64"),
        ("BFLOAT_16", bf16::TYPE, "bf16"),
        ("COMPLEX_64", T::COMPLEX64, "cf64"),
        ("COMPLEX_128", T::COMPLEX128, "cf128"),
        ("FLOAT_8_E5M2", T::F8_E5M2, "f8E5M2"),
        ("FLOAT_8_E4M3_FN", T::F8_E4M3_FN, "f8E4M3FN"),
        ("FLOAT_8_E5M2_FNUZ", T::F8_E5M2_FNUZ, "f8E5M2FNUZ"),
        ("FLOAT_8_E4M3_FNUZ", T::F8_E4M3_FNUZ, "f8E4M3FNUZ"),
        ("FLOAT_8_E8M0_FNU", T::F8_E8M0_FNU, "f8E8M0FNU"),
        ("OPAQUE_8", T::OPAQUE8, "*8"),
        ("OPAQUE_16", T::OPAQUE16, "*16"),
        ("OPAQUE_32", T::OPAQUE32, "*32"),
        ("OPAQUE_64", T::OPAQUE64, "*64"),
    ];
    let directory = run_python(
        r"
        from iree.runtime import HalElementType
        with open('cases.tsv', 'w') as table:
            for name, member in HalElementType.__members__.items():
                if name != 'NONE':
                    print(name, member.value, sep='\t', file=table)
        ",
    );
    for [name, raw] in cases(&directory) {
        let &(_, ours, spelling) = known.iter().find(|row| row.0 == name).expect(&name);
        assert_eq!(ours.to_raw().to_string(), raw, "{name}");
        assert_eq!(ours.to_string(), spelling);
        assert_eq!(spelling.parse(), Ok(ours));
    }
}

#[test]
fn invalid_type_names_are_rejected() {
    for name in ["", "f", "f8", "f33", "float32", "u8", "i0", "i256", "bf32", "f4E2M1FN", "F32"] {
        assert_rejected(name.parse::<T>(), "is not an element type");
    }
}

#[test]
fn lengths_are_packed_and_checked() {
    assert_eq!(T::F32.byte_len(&[]), Some(4));
    assert_eq!(T::BOOL.byte_len(&[3, 3]), Some(9));
    assert_eq!(T::I4.byte_len(&[3, 3]), Some(5));
    assert_eq!(T::UI2.byte_len(&[5]), Some(2));
    assert_eq!(T::F64.byte_len(&[usize::MAX, usize::MAX, 0]), Some(0));
    assert_eq!(T::F64.byte_len(&[1 << 60]), None);
    assert_eq!(T::I8.byte_len(&[1 << 32, 1 << 32]), None);
    assert_eq!(T::from_raw(0).byte_len(&[1]), None);
    assert_eq!([T::COMPLEX128, T::I4].map(T::byte_width), [Some(16), None]);
}

#[test]
fn integers_of_one_width_and_opaque_data_are_compatible() {
    let accepted = [(T::SI64, T::I64), (T::I8, T::UI8), (T::BOOL, T::I8), (T::OPAQUE16, T::BF16)];
    for (given, expected) in accepted {
        assert!(given.is_compatible_with(expected), "{given} for {expected}");
    }
    let rejected = [(T::I32, T::I64), (T::I32, T::F32), (T::F16, T::BF16), (T::F32, T::OPAQUE32)];
    for (given, expected) in rejected {
        assert!(!given.is_compatible_with(expected), "{given} for {expected}");
    }
}

#[test]
fn an_array_checks_its_length() {
    assert_eq!(Array::from_slice([2], &[1u16, 0x302]).unwrap().data()[..], [1, 0, 2, 3]);
    assert_rejected(Array::from_slice([2, 3], &[0f32; 5]), "2x3xf32 tensor takes 24 bytes, but 20");
    assert_rejected(Array::new(T::F32, [usize::MAX, 2], vec![]), "too large");
}
