//! Compares a result with the expected one, as `iree-run-module --expected_output` does.

use std::fmt;

use crate::element::kind;
use crate::scalar::Scalar;
use crate::text::print_element;
use crate::{Array, ElementType};

/// An absolute and a relative tolerance: two floats match if
/// `|actual - expected| <= absolute + relative * |expected|`. A NaN matches only a NaN, and an
/// expected infinity matches only itself.
///
/// With `None`, or for a type that is not a real float, the bits must be equal.
pub type Margin = Option<(f64, f64)>;

fn is_within(expected: Scalar, actual: Scalar, margin: Margin) -> bool {
    let (Some((absolute, relative)), Some(expected), Some(actual)) =
        (margin, expected.float(), actual.float())
    else {
        return expected.bytes() == actual.bytes();
    };
    let is_near = (actual - expected).abs() <= absolute + relative * expected.abs();
    actual == expected || actual.is_nan() && expected.is_nan() || expected.is_finite() && is_near
}

/// How a result differs from the expected value. Displays as the text that `iree-run-module` prints
/// after `[FAILED] result[0]: `.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mismatch(String);

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Returns the type in which to compare two arrays, if their types are equal or one is a less
/// specific form of the other.
///
/// numpy has no signless integers and saves some floats as opaque bytes, so its types often differ
/// from a model's. Signed and unsigned integers never match, because the same bits may mean
/// different numbers.
fn common_type(expected: ElementType, actual: ElementType) -> Option<ElementType> {
    let is_generalization_of = |general: ElementType, other: ElementType| {
        matches!(general.kind(), kind::OPAQUE | kind::SIGNLESS)
            && general.bit_width() == other.bit_width()
            && general.is_compatible_with(other)
    };
    if expected == actual || is_generalization_of(actual, expected) {
        Some(expected)
    } else {
        is_generalization_of(expected, actual).then_some(actual)
    }
}

/// Returns the first difference between `actual` and `expected`, if there is one. `margin` returns
/// the tolerance for the element type in which the arrays are compared.
pub fn first_mismatch(
    expected: &Array,
    actual: &Array,
    margin: impl FnOnce(ElementType) -> Margin,
) -> Option<Mismatch> {
    let read_as = common_type(expected.element_type(), actual.element_type());
    first_rejected(expected, actual, read_as, read_as.and_then(margin))
}

/// Like [`first_mismatch`], for the `check` module's assertions: the types must be equal, and one
/// `margin` applies to floats of every width.
pub fn first_check_mismatch(expected: &Array, actual: &Array, margin: Margin) -> Option<Mismatch> {
    let read_as = Some(expected.element_type()).filter(|&wanted| wanted == actual.element_type());
    first_rejected(expected, actual, read_as, margin)
}

/// How far an array is from the expected one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Deviation {
    /// The largest absolute difference of two elements. It is infinite where only one is a NaN.
    pub largest_error: f64,
    /// The largest absolute value of a finite expected element, if the elements are real floats.
    pub magnitude: Option<f64>,
}

/// Measures the difference between two arrays. Returns `None` if their types or shapes differ.
pub fn deviation(expected: &Array, actual: &Array) -> Option<Deviation> {
    let element_type = common_type(expected.element_type(), actual.element_type())
        .filter(|_| expected.shape() == actual.shape())?;
    let mut deviation = Deviation::default();
    for index in 0..expected.element_count() {
        let [expected, actual] =
            [expected, actual].map(|array| Scalar::load(element_type, array.data(), index));
        if let Some(value) = expected.float().filter(|value| value.is_finite()) {
            deviation.magnitude = Some(value.abs().max(deviation.magnitude.unwrap_or(0.0)));
        }
        let floats = expected.float().zip(actual.float());
        let error = match (floats, expected.integer().zip(actual.integer())) {
            _ if is_within(expected, actual, Some((0.0, 0.0))) => 0.0,
            (Some((a, b)), _) if a.is_nan() || b.is_nan() => f64::INFINITY,
            (Some((a, b)), _) => (a - b).abs(),
            (_, Some((a, b))) => a.abs_diff(b) as f64,
            _ => 1.0,
        };
        deviation.largest_error = deviation.largest_error.max(error);
    }
    Some(deviation)
}

/// Returns the index of the first element that is zero, of either sign.
pub fn first_zero(array: &Array) -> Option<usize> {
    (0..array.element_count()).find(|&index| {
        let element = Scalar::load(array.element_type(), array.data(), index);
        element.float().map_or_else(|| element.bytes().iter().all(|&b| b == 0), |x| x == 0.0)
    })
}

fn first_rejected(
    expected: &Array,
    actual: &Array,
    read_as: Option<ElementType>,
    margin: Margin,
) -> Option<Mismatch> {
    let wanted = expected.tensor_type();
    let difference = match read_as {
        Some(element_type) if expected.shape() == actual.shape() => {
            let at = |array: &Array, index| Scalar::load(element_type, array.data(), index);
            let index = (0..expected.element_count())
                .find(|&index| !is_within(at(expected, index), at(actual, index), margin))?;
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
