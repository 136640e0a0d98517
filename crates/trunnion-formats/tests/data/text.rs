use trunnion_formats::text::{parse_array, parse_scalar, parse_type, print_array};
use trunnion_formats::{Array, ElementType as T};
use trunnion_testkit::{run_python, stdout_of};

use crate::{Random, assert_rejected, cases, iree_run_module, read};

#[track_caller]
fn assert_prints_like_iree(array: &Array, max_elements: usize) {
    let (mut command, directory) = iree_run_module::identity();
    command.arg(format!("--input={}", iree_run_module::raw_value(array, &directory)));
    let output = stdout_of(command.arg(format!("--output_max_element_count={max_elements}")));
    let ours = print_array(array, max_elements).to_string();
    let theirs = output.lines().last();
    let differences = ours.split(' ').zip(theirs.unwrap().split(' ')).filter(|(a, b)| a != b);
    assert_eq!(differences.take(10).collect::<Vec<_>>(), [], "{}", array.tensor_type());
    assert_eq!(Some(&*ours), theirs);
}

fn vector(name: &str, data: Vec<u8>) -> Array {
    let element_type: T = name.parse().unwrap();
    Array::new(element_type, [data.len() / element_type.byte_width().unwrap()], data).unwrap()
}

#[test]
fn every_value_of_the_narrow_types_prints_like_iree() {
    let names = "i1 i8 si8 ui8 *8 f8E5M2 f8E4M3FN f8E5M2FNUZ f8E4M3FNUZ f8E8M0FNU";
    for name in names.split(' ') {
        assert_prints_like_iree(&vector(name, (0..=u8::MAX).collect()), 1 << 16);
    }
    for name in ["f16", "bf16", "i16", "si16", "ui16"] {
        let data = (0..=u16::MAX).flat_map(u16::to_le_bytes).collect();
        assert_prints_like_iree(&vector(name, data), 1 << 16);
    }
}

#[test]
fn random_values_of_the_wide_types_print_like_iree() {
    let mut random = Random(1);
    for name in "f32 f64 i32 si32 ui32 i64 si64 ui64 cf64 cf128 *32 i24".split(' ') {
        assert_prints_like_iree(&vector(name, random.bytes(48 * 1000)), 1 << 16);
    }
}

#[test]
fn floats_at_the_edges_of_the_notations_print_like_iree() {
    let edges = [0.0, 0.1, 1e-4, 9.9999e-5, 1e5, 999999.0, 1e6, 123456.5, 1234565.0, 1e100, 5e-324];
    let special = [f64::MAX, f64::MIN_POSITIVE, f64::INFINITY, f64::NAN];
    let doubles: Vec<f64> = edges.into_iter().chain(special).flat_map(|x| [x, -x]).collect();
    let singles: Vec<f32> = doubles.iter().map(|&x| x as f32).collect();
    assert_prints_like_iree(&Array::from_slice([doubles.len()], &doubles).unwrap(), 1024);
    assert_prints_like_iree(&Array::from_slice([singles.len()], &singles).unwrap(), 1024);
    let carries = [999999.5, 999999.7, 99999.97, 9.999997, 0.9999997, 9.999997e-5, 9.999997e20];
    assert_prints_like_iree(&Array::from_slice([carries.len()], &carries).unwrap(), 1024);
}

#[test]
fn nesting_and_elision_match_iree() {
    let shapes: [&[usize]; 9] =
        [&[], &[5], &[2, 3], &[2, 3, 2], &[1, 2, 1, 3], &[0], &[0, 3], &[2, 0], &[2, 2, 0, 3]];
    for shape in shapes {
        let values: Vec<i32> = (0..shape.iter().product::<usize>() as i32).collect();
        for max_elements in [0, 3, 4, 1024] {
            assert_prints_like_iree(&Array::from_slice(shape, &values).unwrap(), max_elements);
        }
    }
}

#[test]
fn values_parse_to_the_same_bytes_as_in_iree() {
    for text in [
        "2x3xf32=[1 2 3][4 5 6]",
        "2x2xf32=[[1,2],\n\t[3, 4]]",
        " \"2xf32 = 1 2\" ",
        "4xf32=1.5",
        "2x2xi64",
        "3xf16=",
        "f32=5",
        "8xf32=-0 .5 5. +1E3 1e-45 3.4028236e38 16777217 0.1",
        "6xf32=inf -INF Infinity nan -NAN 0x1.8p-3",
        "5xf64=0.1 4.9e-324 1.7976931348623157e308 -0x1p-1074 0X10",
        "6xf16=0.1 65504 65520 6e-8 2049 -inf",
        "4xbf16=0.1 257 259 3.4e38",
        "5xf8E4M3FN=0.1 448 -17 19 -0",
        "5xf8E8M0FNU=1 1.4 1.5 0 1e30",
        "4xi8=-128 127 255 0x80",
        "5xi32=-2147483648 4294967295 010 -0x10 +7",
        "2xsi64=-9223372036854775808 9223372036854775807",
        "2xui64=18446744073709551615 0xff",
        "3xi1=01 00 01",
        "2x*16=abCD 0102",
        "2xcf64=0000803F00000040",
        "2xi24=100000 0000FF",
        "4xi4=21 43",
        "4xi4=01",
    ] {
        let (mut command, directory) = iree_run_module::identity();
        stdout_of(command.arg(format!("--input={text}")).arg("--output=@out.bin"));
        assert_eq!(parse_array(text).unwrap().data(), &read(&directory, "out.bin"), "{text}");
    }
}

#[test]
fn narrow_floats_round_as_ml_dtypes_does() {
    let directory = run_python(
        r"
        import ml_dtypes as m, numpy as np
        np.seterr(all='ignore')
        types = dict(f8E5M2=m.float8_e5m2, f8E4M3FN=m.float8_e4m3fn,
                     f8E5M2FNUZ=m.float8_e5m2fnuz, f8E4M3FNUZ=m.float8_e4m3fnuz)
        # Every bfloat16 in and around their range, which includes every tie.
        x = np.arange(1 << 16, dtype='u2').view(m.bfloat16).astype('f4')
        x = x[(abs(x) > 1e-6) & (abs(x) < 1e6) | np.isinf(x) | (x == 0)]
        with open('cases.tsv', 'w') as table:
            for name, dtype in types.items():
                x.astype(dtype).tofile(name)
                print(name, f'{x.size}x{name}=' + ' '.join(map(str, x)), sep='\t', file=table)
        ",
    );
    for [name, text] in cases(&directory) {
        assert!(parse_array(&text).unwrap().data() == &read(&directory, &name), "{name}");
    }
}

#[test]
fn booleans_and_packed_integers_take_plain_numbers_too() {
    for (text, bytes, printed) in [
        ("4xi1=1 0 true False", &[1u8, 0, 1, 0][..], "4xi1=01 00 01 00"),
        ("3xi4=1 -2 0F", &[0xE1, 0x0F], "3xi4=01 0E 0F"),
        ("2x3xui2=3", &[0xFF, 0x0F], "2x3xui2=[03 03 03][03 03 03]"),
        ("3xi3=1 2 7", &[0b1101_0001, 0b1], "3xi3=01 02 07"),
    ] {
        let array = parse_array(text).unwrap();
        assert_eq!(array.data(), bytes, "{text}");
        assert_eq!(print_array(&array, 1024).to_string(), printed);
        assert_eq!(parse_array(printed), Ok(array));
    }
}

#[test]
fn a_value_is_never_silently_changed() {
    for (text, phrase) in [
        ("i32=1.5", "\"1.5\" is not a value of i32"),
        ("i32=4294967296", "from -2147483648 to 4294967295"),
        ("si8=128", "from -128 to 127"),
        ("ui32=-1", "from 0 to"),
        ("i32=09", "not a value"),
        ("i32=-+1", "not a value"),
        ("f32=2abc", "expected a number"),
        ("i1=2", "from 0 to 1"),
        ("3xui4=10 11 12", "read as hex"),
        ("*16=wxyz", "4 hex digits"),
        ("2x3xf32=1 2", "6 elements, but 2 values"),
        ("2xf32=1 2 3", "2 elements, but 3 values"),
        ("2xf32=[]", "2 elements, but 0 values"),
        ("0xf32=1", "0 elements, but 1 values"),
        ("?x3xf32=1", "a number for every dimension"),
        ("2x3=1", "expected the form 2x3xf32"),
        ("", "expected the form 2x3xf32"),
        ("2xfloat=1", "not an element type"),
        ("99999999999x99999999999xf32", "too large"),
        ("1000000000x1000000000xf32=1", "no memory"),
    ] {
        assert_rejected(parse_array(text), phrase);
    }
}

#[test]
fn types_and_scalars_parse_alone() {
    assert_eq!(parse_type("2x0x3xbf16"), Ok((T::BF16, vec![2, 0, 3])));
    assert_eq!(parse_type("si8"), Ok((T::SI8, vec![])));
    assert_eq!(parse_scalar(" -0x10"), Ok(-16i64));
    assert_eq!(parse_scalar("2.5"), Ok(2.5f32));
    assert_rejected(parse_scalar::<i32>("2.5"), "not a value of i32");
}

#[test]
fn very_many_empty_rows_are_elided() {
    let array = Array::new(T::F32, [1 << 62, 1 << 62, 0], vec![]).unwrap();
    assert!(print_array(&array, 1024).to_string().ends_with("x0xf32=..."));
}
