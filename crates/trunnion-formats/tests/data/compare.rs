//! Tests of comparing arrays whose element types differ.

use trunnion_formats::ElementType;
use trunnion_formats::compare::first_mismatch;
use trunnion_formats::text::parse_array;

fn mismatch(expected: &str, actual: &str) -> Option<String> {
    let [expected, actual] = [expected, actual].map(|text| parse_array(text).unwrap());
    let margin = |element_type| (element_type == ElementType::BF16).then_some((1e-2, 1e-5));
    first_mismatch(&expected, &actual, margin).map(|mismatch| mismatch.to_string())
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
        match (mismatch(expected, actual), phrase) {
            (Some(found), Some(phrase)) => assert!(found.contains(phrase), "{found}"),
            (found, phrase) => assert_eq!(found.as_deref(), phrase, "{actual} for {expected}"),
        }
    }
}
