//! The three steps around the Newton iteration of a correctly rounded division.
//!
//! `div_scale` scales the operands away from overflow and denormals, and sets a bit if the scaling
//! changed their ratio. `div_fmas` undoes the scaling, and `div_fixup` handles zeros, infinities
//! and NaNs.

use super::float::scale;
use super::lane::{Float, LaneOp, OperandType, quaternary, ternary};

pub fn find<T: Float>(stem: &str) -> Option<LaneOp> {
    Some(match stem {
        "div_scale" => ternary(prescale::<T>),
        "div_fmas" => quaternary(final_fma::<T>),
        "div_fixup" => ternary(fix_up::<T>),
        _ => return None,
    })
}

/// Returns the biased exponent of `value`.
fn exponent<T: Float>(value: T) -> i32 {
    (value.raw() >> T::FORMAT.0) as i32 & ((1 << T::FORMAT.1) - 1)
}

fn bias<T: Float>() -> i32 {
    (1 << (T::FORMAT.1 - 1)) - 1
}

/// The power of 2 by which `div_scale` scales an operand.
fn step<T: Float>() -> i32 {
    if T::KIND == OperandType::F64 { 128 } else { 64 }
}

/// Implements `div_scale`. `value` is whichever of the denominator and the numerator is to be
/// scaled.
fn prescale<T: Float>(value: T, denominator: T, numerator: T) -> (T, bool) {
    let is_tiny = |value: f64| value.abs() < scale(1.0, 1 - bias::<T>());
    let divisor = denominator.widen();
    let dividend = numerator.widen();
    // Each operand is scaled by -1, 0 or 1 times `step`.
    let (divisor_steps, dividend_steps) = if divisor == 0.0 || dividend == 0.0 {
        return (T::narrow(f64::NAN), false);
    } else if exponent(numerator) - exponent(denominator) >= (bias::<T>() + 1) * 3 / 4 {
        (1, 0)
    } else if is_tiny(divisor) {
        (1, 1)
    } else if is_tiny(divisor.recip()) {
        if is_tiny(dividend / divisor) { (-1, 0) } else { (-1, -1) }
    } else if is_tiny(dividend / divisor) {
        (0, 1)
    } else if exponent(numerator) <= T::FORMAT.0 as i32 + 1 {
        (1, 1)
    } else {
        (0, 0)
    };
    let steps = if value == denominator { divisor_steps } else { dividend_steps };
    (T::narrow(scale(value.widen(), steps * step::<T>())), divisor_steps != dividend_steps)
}

/// Implements `div_fmas`. The quotient may be a denormal, so the FMA and the scaling must share a
/// single rounding.
fn final_fma<T: Float>(error: T, reciprocal: T, quotient: T, was_scaled: bool) -> T {
    if !was_scaled {
        return error.fma(reciprocal, quotient);
    }
    if exponent(quotient) > bias::<T>() {
        return T::narrow(scale(error.fma(reciprocal, quotient).widen(), step::<T>()));
    }
    // Adding the smallest normal number, scaled, makes the sum round at the same bit as a denormal.
    let quotient = quotient.widen();
    let min_normal = scale(1.0, 1 - bias::<T>() + step::<T>());
    let offset = if quotient.abs() < min_normal { min_normal.copysign(quotient) } else { 0.0 };
    let coarse = T::narrow(quotient + offset);
    let lost = quotient - (coarse.widen() - offset);
    let correction = error.widen().mul_add(reciprocal.widen(), lost);
    let rounded = T::narrow(coarse.widen() + correction).widen() - offset;
    T::narrow(scale(rounded, -step::<T>()))
}

fn fix_up<T: Float>(quotient: T, denominator: T, numerator: T) -> T {
    let divisor = denominator.widen();
    let dividend = numerator.widen();
    let is_special = |value: f64| value == 0.0 || !value.is_finite();
    let magnitude = if is_special(divisor) || is_special(dividend) {
        dividend / divisor
    } else if exponent(numerator) - exponent(denominator) < -bias::<T>() - T::FORMAT.0 as i32 {
        0.0
    } else if quotient.widen().is_nan() {
        // The iteration overflowed.
        f64::INFINITY
    } else {
        quotient.widen()
    };
    T::narrow(magnitude.copysign(dividend.signum() * divisor.signum()))
}
