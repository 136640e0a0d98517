//! Comparisons, which produce one bit for each lane.

use half::f16;

use super::lane::{Float, Lane, LaneOp, binary};

/// A condition's index in this list is its truth table. From the lowest bit up, the bits stand for
/// less, equal, greater and unordered.
const CONDITIONS: [&str; 16] = [
    "f", "lt", "eq", "le", "gt", "lg", "ge", "o", "u", "nge", "nlg", "ngt", "nle", "neq", "nlt",
    "t",
];

pub fn find(name: &str) -> Option<LaneOp> {
    let ["cmp" | "cmpx", condition, kind] = name.split('_').collect::<Vec<_>>()[..] else {
        return None;
    };
    let condition = match (condition, kind) {
        ("class", "f16") => return Some(class::<f16, u16>()),
        ("class", "f32") => return Some(class::<f32, u32>()),
        ("class", "f64") => return Some(class::<f64, u32>()),
        ("ne", _) => "lg",
        ("tru", _) => "t",
        _ => condition,
    };
    let table = CONDITIONS.iter().position(|&known| known == condition)?;
    Some(match kind {
        "u16" => compare::<u16>(table),
        "i16" => compare::<i16>(table),
        "f16" => compare::<f16>(table),
        "u32" => compare::<u32>(table),
        "i32" => compare::<i32>(table),
        "f32" => compare::<f32>(table),
        "u64" => compare::<u64>(table),
        "i64" => compare::<i64>(table),
        "f64" => compare::<f64>(table),
        _ => return None,
    })
}

fn compare<T: Lane + PartialOrd>(table: usize) -> LaneOp {
    let [if_less, if_equal, if_greater, otherwise] = [1, 2, 4, 8].map(|bit| table & bit != 0);
    binary(move |a: T, b: T| {
        let less = a < b;
        let equal = a == b;
        let greater = a > b;
        less & if_less
            | equal & if_equal
            | greater & if_greater
            | !(less | equal | greater) & otherwise
    })
}

/// Builds `v_cmp_class`. Its second source has a bit for each class of float: the two kinds of NaN,
/// and then the classes from -∞ up to ∞.
fn class<T: Float, Classes: Lane>() -> LaneOp {
    let (fraction_bits, exponent_bits) = T::FORMAT;
    binary(move |value: T, classes: Classes| {
        let fraction = value.raw() & !(!0 << fraction_bits);
        let rest = value.raw() >> fraction_bits;
        let exponent = rest & !(!0 << exponent_bits);
        let is_negative = rest >> exponent_bits != 0;
        let signed = |rank: u64| if is_negative { 5 - rank } else { 6 + rank };
        let class = match (exponent, fraction) {
            (0, 0) => signed(0),
            (0, _) => signed(1),
            _ if exponent + 1 < 1 << exponent_bits => signed(2),
            (_, 0) => signed(3),
            _ => fraction >> (fraction_bits - 1),
        };
        classes.raw() >> class & 1 == 1
    })
}
