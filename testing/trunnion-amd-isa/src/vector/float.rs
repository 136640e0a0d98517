//! Arithmetic on f16, f32 and f64.
//!
//! Hardware approximates reciprocals, roots, logarithms and sines. The interpreter rounds them
//! correctly, so its results lie within any error bound that a compiler relies on.

use std::f64::consts::TAU;

use half::f16;

use super::divide;
use super::lane::{Float, LaneOp, OperandType, binary, ternary, unary};

pub fn find(name: &str) -> Option<LaneOp> {
    match name {
        "mul_dx9_zero_f32" | "mul_legacy_f32" => {
            Some(binary(|a: f32, b: f32| if a == 0.0 || b == 0.0 { 0.0 } else { a * b }))
        }
        "ldexp_f16" => Some(binary(|a: f16, by: i16| f16::narrow(scale(a.widen(), by.into())))),
        "frexp_exp_i16_f16" => Some(unary(|a: f16| frexp(a.widen()).1 as i16)),
        "trig_preop_f64" => Some(binary(two_over_pi_segment)),
        _ => match name.rsplit_once('_')? {
            (stem, "f16") => find_for_type::<f16>(stem.trim_end_matches("_legacy")),
            (stem, "f32") => find_for_type::<f32>(stem),
            (stem, "f64") => find_for_type::<f64>(stem),
            _ => None,
        },
    }
}

fn find_for_type<T: Float>(stem: &str) -> Option<LaneOp> {
    Some(match stem {
        "add" => binary(|a: T, b: T| T::narrow(a.widen() + b.widen())),
        "sub" => binary(|a: T, b: T| T::narrow(a.widen() - b.widen())),
        "subrev" => binary(|a: T, b: T| T::narrow(b.widen() - a.widen())),
        "mul" => binary(|a: T, b: T| T::narrow(a.widen() * b.widen())),
        "fma" | "fmaak" | "fmamk" => ternary(T::fma),
        "fmac" => ternary(T::fma).accumulating(),

        "min" => binary(min::<T>),
        "max" => binary(max::<T>),
        "min3" => ternary(|a: T, b, c| min(min(a, b), c)),
        "max3" => ternary(|a: T, b, c| max(max(a, b), c)),
        "minmax" => ternary(|a: T, b, c| max(min(a, b), c)),
        "maxmin" => ternary(|a: T, b, c| min(max(a, b), c)),
        "minimum" => binary(minimum::<T>),
        "maximum" => binary(maximum::<T>),
        "minimum3" => ternary(|a: T, b, c| minimum(minimum(a, b), c)),
        "maximum3" => ternary(|a: T, b, c| maximum(maximum(a, b), c)),
        "minimummaximum" => ternary(|a: T, b, c| maximum(minimum(a, b), c)),
        "maximumminimum" => ternary(|a: T, b, c| minimum(maximum(a, b), c)),
        "med3" => ternary(|a: T, b: T, c: T| {
            if [a, b, c].iter().any(|x| x.widen().is_nan()) {
                min(min(a, b), c)
            } else {
                max(min(a, b), min(max(a, b), c))
            }
        }),

        "trunc" => exact::<T>(f64::trunc),
        "ceil" => exact::<T>(f64::ceil),
        "floor" => exact::<T>(f64::floor),
        "rndne" => exact::<T>(f64::round_ties_even),
        "fract" => exact::<T>(|a| {
            let fraction = a - a.floor();
            let below_one = 1.0 - scale(0.5, -(T::FORMAT.0 as i32));
            if fraction > below_one { below_one } else { fraction }
        }),
        "frexp_mant" => exact::<T>(|a| frexp(a).0),
        "frexp_exp_i32" => unary(|a: T| frexp(a.widen()).1),
        "ldexp" => binary(|a: T, by| T::narrow(scale(a.widen(), by))),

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

fn exact<T: Float>(f: impl Fn(f64) -> f64 + 'static) -> LaneOp {
    unary(move |a: T| T::narrow(f(a.widen())))
}

/// Builds a transcendental operation. In f32, these operations flush denormal inputs and results
/// whatever the MODE register says.
fn transcendental<T: Float>(f: fn(f64) -> f64) -> LaneOp {
    let flush = |a: T| {
        let is_denormal_f32 =
            T::KIND == OperandType::F32 && a.widen().abs() < f32::MIN_POSITIVE.into();
        if is_denormal_f32 { T::narrow(0f64.copysign(a.widen())) } else { a }
    };
    unary(move |a: T| flush(T::narrow(f(flush(a).widen()))))
}

/// Returns the minimum, preferring a number to a NaN and treating -0 as less than 0.
#[inline(always)]
fn min<T: Float>(a: T, b: T) -> T {
    if a < b || b.widen().is_nan() || a == b && a.raw() > b.raw() { a } else { b }
}

#[inline(always)]
fn max<T: Float>(a: T, b: T) -> T {
    if a > b || b.widen().is_nan() || a == b && a.raw() < b.raw() { a } else { b }
}

/// Like [`min`], but prefers a NaN to a number.
#[inline(always)]
fn minimum<T: Float>(a: T, b: T) -> T {
    if a < b || a.widen().is_nan() || a == b && a.raw() > b.raw() { a } else { b }
}

#[inline(always)]
fn maximum<T: Float>(a: T, b: T) -> T {
    if a > b || a.widen().is_nan() || a == b && a.raw() < b.raw() { a } else { b }
}

/// Returns `value` times 2 to the power `by`, rounded once.
pub fn scale(value: f64, by: i32) -> f64 {
    let power = |exponent: i32| f64::from_bits(((exponent + 1023) as u64) << 52);
    if (-1022..1024).contains(&by) {
        return value * power(by);
    }
    let (fraction, exponent) = frexp(value);
    let total = exponent.saturating_add(by).clamp(-1100, 1100);
    fraction * power(total / 2) * power(total - total / 2)
}

/// Splits `value` into a fraction of magnitude in [0.5, 1) and an exponent, like C's `frexp`.
fn frexp(value: f64) -> (f64, i32) {
    if value == 0.0 || !value.is_finite() {
        return (value, 0);
    }
    let lift = if value.is_subnormal() { 64 } else { 0 };
    let bits = scale(value, lift).to_bits();
    let exponent = (bits >> 52 & 0x7ff) as i32 - 1022 - lift;
    (f64::from_bits(bits & !(0x7ff << 52) | 1022 << 52), exponent)
}

/// Implements `v_trig_preop_f64`: returns the 53 bits of 2/π that range reduction of `angle` needs.
fn two_over_pi_segment(angle: f64, segment: u32) -> f64 {
    /// The first 1,216 bits of 2/π after the binary point.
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
