//! Rounding, exponentials and the functions that are built from them.
//!
//! IREE's `exp`, `log`, `tanh` and `erf` are accurate in `f32`, but some targets lack them in
//! `f64`. IREE's hyperbolic functions and `pow` are inaccurate. This module expands the missing and
//! the inaccurate functions into basic arithmetic.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LOG2_E, SQRT_2};

use super::scalar::{Operand, Source};
use super::{Element, Operator, Scalar};

/// ln 2 as the sum of two parts. The high part has few enough bits that its product with any float
/// exponent is exact.
const LN_2_HIGH: f64 = 0.693_147_180_369_123_8;
const LN_2_LOW: f64 = 1.908_214_929_270_587_7e-10;

/// Above this magnitude, `x² ± 1` rounds to `x²` in every float type.
const LARGE: f64 = 1e9;

pub(super) fn factorial(n: u32) -> f64 {
    (1..=n).map(f64::from).product()
}

impl<'a> Scalar<'a> {
    pub fn floor(self) -> Self {
        self.rounded("math.floor", f64::floor)
    }

    pub fn ceil(self) -> Self {
        self.rounded("math.ceil", f64::ceil)
    }

    /// Rounds to the nearest integer, with ties to even.
    pub fn round(self) -> Self {
        self.rounded("math.roundeven", f64::round_ties_even)
    }

    fn rounded(self, name: &'static str, fold: fn(f64) -> f64) -> Self {
        if self.element.is_float() { self.float_function(name, fold) } else { self }
    }

    pub fn sqrt(self) -> Self {
        self.float_function("math.sqrt", f64::sqrt)
    }

    pub fn reciprocal(self) -> Self {
        self.like(1) / self
    }

    pub(super) fn folded(self, function: fn(f64) -> f64) -> Option<Self> {
        self.known_float().map(|value| self.widened().like(function(value)))
    }

    /// Returns the number of stored fraction bits, and the exponent bias.
    pub(super) fn float_layout(self) -> (i64, i64) {
        if self.element == Element::F64 { (52, 1023) } else { (23, 127) }
    }

    /// Tests the sign bit, so the result is true for -0 too.
    pub fn is_sign_negative(self) -> Self {
        let x = self.widened();
        x.bitcast(Element::Signed(x.element.bits())).lt(0)
    }

    /// Returns this non-negative float with the sign of `other`.
    pub fn with_sign_of(self, other: Self) -> Self {
        other.is_sign_negative().select(-self, self)
    }

    /// Returns the sum of `coefficient(n) * self^n` for `n` in `0..terms`.
    pub(super) fn series(self, terms: u32, coefficient: impl Fn(u32) -> f64) -> Self {
        let last = self.like(coefficient(terms - 1));
        (0..terms - 1).rev().fold(last, |sum, n| sum * self + coefficient(n))
    }

    /// Whether no expansion is needed: IREE's own functions handle `f32`, and constants are folded.
    fn has_native_functions(self) -> bool {
        self.element != Element::F64 || matches!(self.source, Source::Float(_))
    }

    pub fn exp(self) -> Self {
        if self.has_native_functions() {
            return self.float_function("math.exp", f64::exp);
        }
        let x = self.clamp(-750, 750);
        let exponent = (x * LOG2_E).round();
        let rest = x - exponent * LN_2_HIGH - exponent * LN_2_LOW;
        // The power of two is applied as two factors, so that results can overflow or be subnormal.
        let power_of_two = |n: Self| ((n + 1023) << 52).bitcast(Element::F64);
        let exponent = exponent.cast(Element::I64);
        let half = exponent >> 1;
        rest.series(14, |n| 1.0 / factorial(n)) * power_of_two(half) * power_of_two(exponent - half)
    }

    pub fn ln(self) -> Self {
        if self.has_native_functions() {
            return self.float_function("math.log", f64::ln);
        }
        let is_subnormal = self.lt(f64::MIN_POSITIVE);
        let bits = is_subnormal.select(self * 2_f64.powi(54), self).bitcast(Element::I64);
        let mantissa = (bits & ((1 << 52) - 1) | 1023 << 52).bitcast(Element::F64);
        let is_high = mantissa.gt(SQRT_2);
        let mantissa = is_high.select(mantissa * 0.5, mantissa);
        let exponent = (bits >> 52) - is_subnormal.select(bits.like(1023 + 54), 1023) + is_high;
        let s = (mantissa - 1) / (mantissa + 1);
        let result = s * (s * s).series(12, |n| 2.0 / f64::from(2 * n + 1))
            + exponent.cast(Element::F64) * LN_2;
        let special = self
            .eq(0)
            .select(self.like(f64::NEG_INFINITY), self.lt(0).select(self.like(f64::NAN), self));
        (self.gt(0) & self.lt(f64::INFINITY)).select(result, special)
    }

    /// `exp(x) - 1`, accurate near zero.
    pub fn exp_m1(self) -> Self {
        let x = self.widened();
        let terms = if x.element == Element::F64 { 15 } else { 8 };
        x.abs().lt(0.5).select(x * x.series(terms, |n| 1.0 / factorial(n + 1)), x.exp() - 1)
    }

    /// `ln(1 + x)`, accurate near zero.
    pub fn ln_1p(self) -> Self {
        let x = self.widened();
        let s = x / (x + 2);
        let terms = if x.element == Element::F64 { 10 } else { 5 };
        let near_zero = s * (s * s).series(terms, |n| 2.0 / f64::from(2 * n + 1));
        (x.abs().lt(0.25) & x.ne(0)).select(near_zero, x.eq(0).select(x, (x + 1).ln()))
    }

    pub fn sigmoid(self) -> Self {
        ((-self).exp() + 1).reciprocal()
    }

    pub fn softplus(self) -> Self {
        self.max(0) + (-self.abs()).exp().ln_1p()
    }

    pub fn tanh(self) -> Self {
        if self.has_native_functions() {
            return self.float_function("math.tanh", f64::tanh);
        }
        let exp_m1 = (self.abs().min(20) * 2).exp_m1();
        (exp_m1 / (exp_m1 + 2)).with_sign_of(self)
    }

    pub fn erf(self) -> Self {
        let x = self.widened();
        if x.element == Element::F32 {
            return x.b.compute(x.element, Operator::Plain("math.erf"), &[x]).derived_from(&[x]);
        }
        // All terms of this series are positive, so nothing cancels. For |x| >= 6, erf rounds to
        // ±1.
        let doubled_square = x * x * 2;
        let [sum] = x.b.fold(x.b.index(120), [x.like(1)], |step, [sum]| {
            [sum * doubled_square / (x.like(241) - step * 2) + 1]
        });
        let magnitude = (sum * x.abs() * (-(x * x)).exp() * FRAC_2_SQRT_PI).min(1);
        x.abs().ge(6).select(x.like(1), magnitude).with_sign_of(x)
    }

    /// Returns `exp(|x|) / 2`, without overflowing in the intermediate `exp(|x|)`.
    fn half_exp(self) -> Self {
        let root = (self.abs() * 0.5).exp();
        root * 0.5 * root
    }

    pub fn sinh(self) -> Self {
        let exp_m1 = self.abs().exp_m1();
        let moderate = (exp_m1 + exp_m1 / (exp_m1 + 1)) * 0.5;
        self.abs().gt(20).select(self.half_exp(), moderate).with_sign_of(self)
    }

    pub fn cosh(self) -> Self {
        let half = self.half_exp();
        half + half.reciprocal() * 0.25
    }

    pub fn asinh(self) -> Self {
        let x = self.abs();
        let moderate = (x + x * x / ((x * x + 1).sqrt() + 1)).ln_1p();
        x.gt(LARGE).select(x.ln() + LN_2, moderate).with_sign_of(self)
    }

    pub fn acosh(self) -> Self {
        let above_one = self - 1;
        let moderate = (above_one + above_one.sqrt() * (self + 1).sqrt()).ln_1p();
        self.gt(LARGE).select(self.ln() + LN_2, moderate)
    }

    pub fn atanh(self) -> Self {
        let x = self.abs();
        ((x * 2 / (-x + 1)).ln_1p() * 0.5).with_sign_of(self)
    }

    /// Raises a float to a power, with the special cases of C's `pow`.
    pub fn pow(self, exponent: impl Operand<'a>) -> Self {
        let x = self.widened();
        let y = x.like(exponent);
        match (x.known_float(), y.known_float()) {
            (Some(base), Some(power)) => return x.like(base.powf(power)),
            (_, Some(0.5)) => return x.eq(f64::NEG_INFINITY).select(-x, x.sqrt()),
            (_, Some(power)) if power.fract() == 0.0 && (0.0..=4.0).contains(&power) => {
                return (0..power as u32)
                    .map(|_| x)
                    .reduce(|product, x| product * x)
                    .unwrap_or(x.like(1));
            }
            _ => {}
        }
        // The wider type keeps exact powers exact, which matters if they are cast to integers.
        let wide = if x.b.has_float64 { Element::F64 } else { x.element };
        let magnitude = (x.abs().cast(wide).ln() * y).exp().cast(x.element);
        let is_whole = y.floor().eq(y);
        let is_odd = is_whole & (y * 0.5).floor().ne(y * 0.5);
        let signed = (is_odd & x.is_sign_negative()).select(-magnitude, magnitude);
        let is_complex = x.lt(0) & x.gt(f64::NEG_INFINITY) & !is_whole;
        let is_one = y.eq(0) | x.eq(1) | x.eq(-1) & y.abs().eq(f64::INFINITY);
        is_one.select(x.like(1), is_complex.select(x.like(f64::NAN), signed))
    }

    /// Rounds a value that is within rounding error of a whole number to that number, so that a
    /// cast to an integer does not truncate it to the next integer toward zero.
    pub fn nearest_whole(self) -> Self {
        let tolerance = if self.element == Element::F64 { 1e-14 } else { 4e-6 };
        (self - self.round()).abs().le(self.abs() * tolerance).select(self.round(), self)
    }

    /// Returns the exact remainder with the sign of `self`, like C's `fmod`. MLIR's `remf` is
    /// inexact on GPUs, where it subtracts a rounded product.
    pub fn float_remainder(self, divisor: Self) -> Self {
        let x = self.widened();
        let y = divisor.widened();
        if let (Some(a), Some(b)) = (x.known_float(), y.known_float()) {
            return x.like(a % b);
        }
        // Binary long division: double the divisor until it exceeds half of the dividend, then
        // halve it step by step, and subtract it from the remainder whenever it fits. Every step is
        // exact.
        let (fraction_bits, _) = x.float_layout();
        let exponent = |v: Self| {
            (v.abs().bitcast(Element::Signed(v.element.bits())) >> fraction_bits).to_index()
        };
        let is_subnormal = exponent(y).eq(0).to_index();
        let steps = (exponent(x) - exponent(y) + is_subnormal * fraction_bits).max(0) + 1;
        let [largest] = x.b.fold(steps, [y.abs()], |_, [d]| [(d * 2).le(x.abs()).select(d * 2, d)]);
        let [rest, _] = x.b.fold(steps + 1, [x.abs(), largest], |_, [rest, d]| {
            [(rest.ge(d) & d.ge(y.abs())).select(rest - d, rest), d.gt(y.abs()).select(d * 0.5, d)]
        });
        (x.abs().lt(f64::INFINITY) & y.abs().gt(0)).select(rest.with_sign_of(x), f64::NAN)
    }
}
