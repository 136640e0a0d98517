//! Tests of the comparison of results, against `iree-run-module`.

use trunnion_formats::compare::{Tolerance, first_mismatch};
use trunnion_formats::text::parse_array;

use crate::iree_run_module;

fn mismatch(expected: &str, actual: &str, tolerance: &Tolerance) -> Option<String> {
    let [expected, actual] = [expected, actual].map(|text| parse_array(text).unwrap());
    first_mismatch(&expected, &actual, tolerance).map(|mismatch| mismatch.to_string())
}

#[test]
fn verdicts_and_messages_match_iree() {
    let usual = Tolerance::default();
    let settings = [
        ("--equality_mode=approximate", usual),
        ("--equality_mode=exact", Tolerance { exact: true, ..usual }),
        ("--expected_rtol=0", Tolerance { relative: 0.0, ..usual }),
        ("--expected_f16_threshold=1", Tolerance { f16: 1.0, ..usual }),
        ("--expected_bf16_threshold=1", Tolerance { bf16: 1.0, ..usual }),
        ("--expected_f32_threshold=inf", Tolerance { f32: f32::INFINITY, ..usual }),
        ("--expected_f64_threshold=1", Tolerance { f64: 1.0, ..usual }),
    ];
    let pairs = [
        ("2x2xf32=1 2 3 4", "2x2xf32=1 2 3.5 5"),
        ("2xf32=1", "2xf32=1.0001 1.00012"),
        ("2xf32=1e6", "2xf32=1000010 1000011"),
        ("2xf64=0", "2xf64=1e-4 1.01e-4"),
        ("2xf16=1", "2xf16=1.001 1.002"),
        ("2xbf16=1", "2xbf16=1.008 1.016"),
        ("f32=0", "f32=-0"),
        ("f32=nan", "f32=-nan"),
        ("f32=1", "f32=nan"),
        ("f32=nan", "f32=1"),
        ("f16=1", "f16=nan"),
        ("2xf64=inf", "2xf64=inf -inf"),
        ("f32=inf", "f32=3e38"),
        ("f32=3e38", "f32=inf"),
        ("2xi64=9007199254740993", "2xi64=9007199254740993 9007199254740992"),
        ("2xi1=00 01", "2xi1=00 00"),
        ("f8E5M2=0", "f8E5M2=-0"),
        ("cf64=0000803F00000040", "cf64=0100803F00000040"),
        ("0x3xf32", "0x3xf32"),
        ("2x3xf32", "3x2xf32"),
        ("1xf32=1", "f32=1"),
        ("2xi32", "2xf32"),
        ("2xsi8=-1", "2xui8=255"),
    ];
    for (flag, tolerance) in settings {
        for (expected, actual) in pairs {
            let (mut command, _directory) = iree_run_module::identity();
            command.args([flag, &format!("--input={actual}")]);
            let output = command.arg(format!("--expected_output={expected}")).output().unwrap();
            let text = String::from_utf8(output.stdout).unwrap();
            let theirs = text.lines().find_map(|line| line.strip_prefix("[FAILED] result[0]: "));
            let case = format!("{actual} for {expected} with {flag}");
            assert_eq!(output.status.success(), theirs.is_none(), "{case}: {text}");
            assert_eq!(mismatch(expected, actual, &tolerance).as_deref(), theirs, "{case}");
        }
    }
}

#[test]
fn a_less_specific_type_matches_a_more_specific_one() {
    for (expected, actual, phrase) in [
        ("2xsi64=1 2", "2xi64=1 2", None),
        ("2xi8=1 0", "2xi1=1 0", None),
        ("2xui8=1 255", "2xi8=1 254", Some("index 1 (254) does not match the expected (255)")),
        ("*16=803F", "bf16=1.008", None),
        ("*16=803F", "bf16=nan", Some("(NAN) does not match the expected (1)")),
        ("*16=0000", "f32=0", Some("metadata is f32")),
        ("si32=1", "i64=1", Some("metadata is i64")),
        ("3xi4=1 2 3", "3xsi4=1 2 4", Some("index 2 (04)")),
        ("3xi4=21 03", "3xi4=21 F3", None),
    ] {
        match (mismatch(expected, actual, &Tolerance::default()), phrase) {
            (Some(found), Some(phrase)) => assert!(found.contains(phrase), "{found}"),
            (found, phrase) => assert_eq!(found.as_deref(), phrase, "{actual} for {expected}"),
        }
    }
}
