//! Arithmetic on f16, f32 and f64.
//!
//! The chips' reciprocals, roots, logarithms and sines are approximations. These are rounded
//! correctly, so they lie inside any bound that a compiler relies on.

use std::f64::consts::TAU;

use half::f16;

use super::divide;
use super::lane::{Kernel, Kind, Real, binary, ternary, unary};

pub fn find(name: &str) -> Option<Kernel> {
    match name {
        "mul_dx9_zero_f32" | "mul_legacy_f32" => {
            Some(binary(|a: f32, b: f32| if a == 0.0 || b == 0.0 { 0.0 } else { a * b }))
        }
        "ldexp_f16" => Some(binary(|a: f16, by: i16| f16::narrow(scale(a.wide(), by.into())))),
        "frexp_exp_i16_f16" => Some(unary(|a: f16| split(a.wide()).1 as i16)),
        "trig_preop_f64" => Some(binary(two_over_pi_segment)),
        _ => match name.rsplit_once('_')? {
            (stem, "f16") => real::<f16>(stem.trim_end_matches("_legacy")),
            (stem, "f32") => real::<f32>(stem),
            (stem, "f64") => real::<f64>(stem),
            _ => None,
        },
    }
}

fn real<T: Real>(stem: &str) -> Option<Kernel> {
    Some(match stem {
        "add" => binary(|a: T, b: T| T::narrow(a.wide() + b.wide())),
        "sub" => binary(|a: T, b: T| T::narrow(a.wide() - b.wide())),
        "subrev" => binary(|a: T, b: T| T::narrow(b.wide() - a.wide())),
        "mul" => binary(|a: T, b: T| T::narrow(a.wide() * b.wide())),
        "fma" | "fmaak" | "fmamk" => ternary(T::fma),
        "fmac" => ternary(T::fma).accumulating(),

        "min" => binary(min::<T>),
        "max" => binary(max::<T>),
        "min3" => ternary(|a: T, b, c| min(min(a, b), c)),
        "max3" => ternary(|a: T, b, c| max(max(a, b), c)),
        "minmax" => ternary(|a: T, b, c| max(min(a, b), c)),
        "maxmin" => ternary(|a: T, b, c| min(max(a, b), c)),
        "med3" => ternary(|a: T, b: T, c: T| match [a, b, c].iter().any(|x| x.wide().is_nan()) {
            true => min(min(a, b), c),
            false => max(min(a, b), min(max(a, b), c)),
        }),

        "trunc" => exact::<T>(f64::trunc),
        "ceil" => exact::<T>(f64::ceil),
        "floor" => exact::<T>(f64::floor),
        "rndne" => exact::<T>(f64::round_ties_even),
        "fract" => exact::<T>(|a| {
            let (fraction, below_one) = (a - a.floor(), 1.0 - scale(0.5, -(T::FORMAT.0 as i32)));
            if fraction > below_one { below_one } else { fraction }
        }),
        "frexp_mant" => exact::<T>(|a| split(a).0),
        "frexp_exp_i32" => unary(|a: T| split(a.wide()).1),
        "ldexp" => binary(|a: T, by| T::narrow(scale(a.wide(), by))),

        "rcp" | "rcp_iflag" => transcendental::<T>(f64::recip),
        "sqrt" => transcendental::<T>(f64::sqrt),
        "rsq" => transcendental::<T>(|a| a.sqrt().recip()),
        "exp" => transcendental::<T>(f64::exp2),
        "log" => transcendental::<T>(f64::log2),
        "sin" => transcendental::<T>(|turns| (turns.fract() * TAU).sin()),
        "cos" => transcendental::<T>(|turns| (turns.fract() * TAU).cos()),
        _ => return divide::find::<T>(stem),
    })
}

fn exact<T: Real>(f: impl Fn(f64) -> f64 + 'static) -> Kernel {
    unary(move |a: T| T::narrow(f(a.wide())))
}

/// In f32 these know no denormals, whatever the mode.
fn transcendental<T: Real>(f: fn(f64) -> f64) -> Kernel {
    let flush = |a: T| match T::KIND == Kind::F32 && a.wide().abs() < f32::MIN_POSITIVE.into() {
        true => T::narrow(0f64.copysign(a.wide())),
        false => a,
    };
    unary(move |a: T| flush(T::narrow(f(flush(a).wide()))))
}

/// A NaN loses to a number, and -0 is below 0.
#[inline(always)]
fn min<T: Real>(a: T, b: T) -> T {
    if a < b || b.wide().is_nan() || a == b && a.raw() > b.raw() { a } else { b }
}

#[inline(always)]
fn max<T: Real>(a: T, b: T) -> T {
    if a > b || b.wide().is_nan() || a == b && a.raw() < b.raw() { a } else { b }
}

/// `value` times 2 to the power `by`, rounded once.
pub fn scale(value: f64, by: i32) -> f64 {
    let power = |exponent: i32| f64::from_bits(((exponent + 1023) as u64) << 52);
    if (-1022..1024).contains(&by) {
        return value * power(by);
    }
    let (fraction, exponent) = split(value);
    let total = exponent.saturating_add(by).clamp(-1100, 1100);
    fraction * power(total / 2) * power(total - total / 2)
}

/// A fraction from 0.5 up to 1, and an exponent.
fn split(value: f64) -> (f64, i32) {
    if value == 0.0 || !value.is_finite() {
        return (value, 0);
    }
    let lift = if value.is_subnormal() { 64 } else { 0 };
    let bits = scale(value, lift).to_bits();
    let exponent = (bits >> 52 & 0x7ff) as i32 - 1022 - lift;
    (f64::from_bits(bits & !(0x7ff << 52) | 1022 << 52), exponent)
}

/// 53 bits of 2/π, chosen for reducing `angle`.
fn two_over_pi_segment(angle: f64, segment: u32) -> f64 {
    /// The first 1,216 bits after the point.
    const BITS: [u64; 19] = [
        0xa2f9836e4e441529,
        0xfc2757d1f534ddc0,
        0xdb6295993c439041,
        0xfe5163abdebbc561,
        0xb7246e3a424dd2e0,
        0x06492eea09d1921c,
        0xfe1deb1cb129a73e,
        0xe88235f52ebb4484,
        0xe99c7026b45f7e41,
        0x3991d639835339f4,
        0x9c845f8bbdf9283b,
        0x1ff897ffde05980f,
        0xef2f118b5a0a6d1f,
        0x6d367ecf27cb09b7,
        0x4f463f669e5fea2d,
        0x7527bac7ebe5f17b,
        0x3d0739f78a5292ea,
        0x6bfb5fb11f8d5d08,
        0x56033046fc7b6bab,
    ];
    let exponent = (angle.to_bits() >> 52 & 0x7ff) as usize;
    let first = 53 * (segment as usize & 31) + exponent.saturating_sub(1077);
    let bit = |at: usize| if at < 1201 { BITS[at / 64] >> (63 - at % 64) & 1 } else { 0 };
    let bits = (first..first + 53).fold(0, |bits, at| bits << 1 | bit(at));
    scale(bits as f64, if exponent >= 1968 { 128 } else { 0 } - 53 - first as i32)
}
