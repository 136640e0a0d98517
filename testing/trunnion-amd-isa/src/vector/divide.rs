//! The three steps around the Newton iteration of a correctly rounded division.
//!
//! `div_scale` moves the operands away from overflow and denormals, and sets a bit if that changed
//! their ratio. `div_fmas` undoes it, and `div_fixup` handles zeros, infinities and NaNs.

use super::float::scale;
use super::lane::{Kernel, Kind, Real, quaternary, ternary};

pub fn find<T: Real>(stem: &str) -> Option<Kernel> {
    Some(match stem {
        "div_scale" => ternary(prescale::<T>),
        "div_fmas" => quaternary(finish::<T>),
        "div_fixup" => ternary(fix_up::<T>),
        _ => return None,
    })
}

/// With its bias.
fn exponent<T: Real>(value: T) -> i32 {
    (value.raw() >> T::FORMAT.0) as i32 & ((1 << T::FORMAT.1) - 1)
}

fn bias<T: Real>() -> i32 {
    (1 << (T::FORMAT.1 - 1)) - 1
}

fn step<T: Real>() -> i32 {
    if T::KIND == Kind::F64 { 128 } else { 64 }
}

/// `value` is the denominator or the numerator.
fn prescale<T: Real>(value: T, denominator: T, numerator: T) -> (T, bool) {
    let is_tiny = |value: f64| value.abs() < scale(1.0, 1 - bias::<T>());
    let (below, above) = (denominator.wide(), numerator.wide());
    // The steps by which the denominator and the numerator move.
    let (down, up) = if below == 0.0 || above == 0.0 {
        return (T::narrow(f64::NAN), false);
    } else if exponent(numerator) - exponent(denominator) >= (bias::<T>() + 1) * 3 / 4 {
        (1, 0)
    } else if is_tiny(below) {
        (1, 1)
    } else if is_tiny(below.recip()) {
        if is_tiny(above / below) { (-1, 0) } else { (-1, -1) }
    } else if is_tiny(above / below) {
        (0, 1)
    } else if exponent(numerator) <= T::FORMAT.0 as i32 + 1 {
        (1, 1)
    } else {
        (0, 0)
    };
    let steps = if value == denominator { down } else { up };
    (T::narrow(scale(value.wide(), steps * step::<T>())), down != up)
}

/// The scaling is part of the one rounding, as the quotient may be a denormal.
fn finish<T: Real>(error: T, reciprocal: T, quotient: T, was_scaled: bool) -> T {
    if !was_scaled {
        return error.fma(reciprocal, quotient);
    }
    if exponent(quotient) > bias::<T>() {
        return T::narrow(scale(error.fma(reciprocal, quotient).wide(), step::<T>()));
    }
    // Adding the least normal number, scaled, makes the sum round where a denormal would.
    let (quotient, least) = (quotient.wide(), scale(1.0, 1 - bias::<T>() + step::<T>()));
    let offset = if quotient.abs() < least { least.copysign(quotient) } else { 0.0 };
    let coarse = T::narrow(quotient + offset);
    let lost = quotient - (coarse.wide() - offset);
    let correction = error.wide().mul_add(reciprocal.wide(), lost);
    let rounded = T::narrow(coarse.wide() + correction).wide() - offset;
    T::narrow(scale(rounded, -step::<T>()))
}

fn fix_up<T: Real>(quotient: T, denominator: T, numerator: T) -> T {
    let (below, above) = (denominator.wide(), numerator.wide());
    let is_special = |value: f64| value == 0.0 || !value.is_finite();
    let size = if is_special(below) || is_special(above) {
        above / below
    } else if exponent(numerator) - exponent(denominator) < -bias::<T>() - T::FORMAT.0 as i32 {
        0.0
    } else if quotient.wide().is_nan() {
        // The iteration overflowed.
        f64::INFINITY
    } else {
        quotient.wide()
    };
    T::narrow(size.copysign(above.signum() * below.signum()))
}
