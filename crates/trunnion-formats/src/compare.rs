//! Compares a result with the expected one, as `iree-run-module --expected_output` does.

use std::fmt;

use crate::element::kind;
use crate::scalar::Scalar;
use crate::text::print_element;
use crate::{Array, ElementType};

/// How far apart two floats may be: `|actual - expected| <= threshold + relative * |expected|`.
///
/// A NaN matches only a NaN, and an expected infinity only itself. The types with no threshold
/// here, complex and 8-bit floats among them, must match bit for bit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tolerance {
    /// `--expected_f16_threshold`
    pub f16: f32,
    /// `--expected_bf16_threshold`
    pub bf16: f32,
    /// `--expected_f32_threshold`
    pub f32: f32,
    /// `--expected_f64_threshold`
    pub f64: f64,
    /// `--expected_rtol`
    pub relative: f64,
    /// `--equality_mode=exact`: every type must match bit for bit.
    pub exact: bool,
}

impl Default for Tolerance {
    fn default() -> Self {
        Self { f16: 1e-3, bf16: 1e-2, f32: 1e-4, f64: 1e-4, relative: 1e-5, exact: false }
    }
}

impl Tolerance {
    fn accepts(&self, expected: Scalar, actual: Scalar) -> bool {
        let threshold = match expected.element_type {
            _ if self.exact => None,
            ElementType::F16 => Some(self.f16.into()),
            ElementType::BF16 => Some(self.bf16.into()),
            ElementType::F32 => Some(self.f32.into()),
            ElementType::F64 => Some(self.f64),
            _ => None,
        };
        is_within(expected, actual, threshold.map(|threshold| (threshold, self.relative)))
    }
}

/// An absolute and a relative distance. With none, or for what is no real float, bits must be equal.
type Margin = Option<(f64, f64)>;

fn is_within(expected: Scalar, actual: Scalar, margin: Margin) -> bool {
    let (Some((absolute, relative)), Some(expected), Some(actual)) =
        (margin, expected.float(), actual.float())
    else {
        return expected.bytes() == actual.bytes();
    };
    let is_near = (actual - expected).abs() <= absolute + relative * expected.abs();
    actual == expected || actual.is_nan() && expected.is_nan() || expected.is_finite() && is_near
}

/// How a result differs. It prints as what `iree-run-module` puts after `[FAILED] result[0]: `.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mismatch(String);

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The type as which both sides are read, if one side says no more than the other does.
///
/// numpy has no signless integers and saves some floats as opaque bytes, so its labels often differ
/// from a model's. A signed and an unsigned integer stay apart: the same bits may be other numbers.
fn common_type(expected: ElementType, actual: ElementType) -> Option<ElementType> {
    let yields_to = |vague: ElementType, other: ElementType| {
        matches!(vague.kind(), kind::OPAQUE | kind::SIGNLESS)
            && vague.bit_width() == other.bit_width()
            && vague.is_compatible_with(other)
    };
    if expected == actual || yields_to(actual, expected) {
        Some(expected)
    } else {
        yields_to(expected, actual).then_some(actual)
    }
}

/// The first way in which `actual` differs from `expected`, if it does.
pub fn first_mismatch(expected: &Array, actual: &Array, tolerance: &Tolerance) -> Option<Mismatch> {
    let read_as = common_type(expected.element_type(), actual.element_type());
    first_refused(expected, actual, read_as, |expected, actual| tolerance.accepts(expected, actual))
}

/// The same for a compiled test's check: the types must be equal, and one absolute and relative
/// `margin`, if any, serves floats of every width.
pub fn first_outside(expected: &Array, actual: &Array, margin: Margin) -> Option<Mismatch> {
    let read_as = Some(expected.element_type()).filter(|&wanted| wanted == actual.element_type());
    first_refused(expected, actual, read_as, |expected, actual| is_within(expected, actual, margin))
}

/// The index of the first element that is zero, of either sign.
pub fn first_zero(array: &Array) -> Option<usize> {
    (0..array.element_count()).find(|&index| {
        let element = Scalar::load(array.element_type(), array.data(), index);
        element.float().map_or_else(|| element.bytes().iter().all(|&b| b == 0), |x| x == 0.0)
    })
}

fn first_refused(
    expected: &Array,
    actual: &Array,
    read_as: Option<ElementType>,
    accepts: impl Fn(Scalar, Scalar) -> bool,
) -> Option<Mismatch> {
    let wanted = expected.tensor_type();
    let difference = match read_as {
        Some(element_type) if expected.shape() == actual.shape() => {
            let at = |array: &Array, index| Scalar::load(element_type, array.data(), index);
            let index = (0..expected.element_count())
                .find(|&index| !accepts(at(expected, index), at(actual, index)))?;
            let [actual, expected] = [actual, expected].map(|side| print_element(at(side, index)));
            format!("element at index {index} ({actual}) does not match the expected ({expected})")
        }
        _ => {
            format!("metadata is {}; expected that the view matches {wanted}", actual.tensor_type())
        }
    };
    Some(Mismatch(format!(
        "{difference}; expected that the view is equal to contents of a view of {wanted}"
    )))
}
