//! Functions whose general form, as IREE's compiler expands it, takes many more instructions.
//!
//! The polynomials are minimax fits, with their highest coefficient first.

use std::f32::consts::LOG2_E;

use super::{Kernel, Type, Value};
use crate::generate::machine::{Language, Machine};
use crate::mlir::Operator;

impl Kernel {
    fn polynomial(&mut self, x: Value, coefficients: &[f32]) -> Value {
        let first = self.float(coefficients[0]);
        coefficients[1..].iter().fold(first, |sum, &coefficient| {
            let coefficient = self.float(coefficient);
            self.multiply_add(sum, x, coefficient)
        })
    }

    /// Returns `limit` where `x` compares so with it, and otherwise `x`, which may be NaN.
    fn limit(&mut self, x: Value, predicate: &'static str, limit: f32) -> Value {
        let limit = self.float(limit);
        let is_past = self.compare(predicate, x, limit);
        self.select(is_past, limit, x)
    }

    /// The correctly rounded quotient of an `f32` by a constant, without a division. Returns `None`
    /// if the target or the divisor does not allow that.
    pub fn divide_by_constant(&mut self, dividend: Value, divisor: f32) -> Option<Value> {
        let has_fused_multiply_add = match self.machine {
            Machine::Cpu(cpu) => cpu.dot_product.is_some(),
            Machine::Gpu(gpu) => gpu.language != Language::SpirV,
        };
        // A smaller divisor could make the estimate overflow.
        if !has_fused_multiply_add || !(1.0..1e30).contains(&divisor.abs()) {
            return None;
        }
        let [reciprocal, negated, zero] = [divisor.recip(), -divisor, 0.0].map(|it| self.float(it));
        let estimate = self.multiply(dividend, reciprocal);
        if divisor.to_bits().trailing_zeros() >= 23 {
            return Some(estimate);
        }
        let remainder = self.compute("math.fma", &[estimate, negated, dividend]);
        let corrected = self.compute("math.fma", &[remainder, reciprocal, estimate]);
        // The correction would turn an infinity into a NaN, and lose the sign of a zero.
        let is_inexact = self.compare("one", remainder, zero);
        Some(self.select(is_inexact, corrected, estimate))
    }

    /// `exp(x)` of an `f32`, within two units in the last place. Results below 2^-125 may be zero.
    pub fn exp(&mut self, x: Value) -> Value {
        let x = self.limit(x, "ogt", 89.0);
        self.exp_of_limited(x)
    }

    /// `exp(x)` of an `f32` that is not positive, with an error of at most 2^-22.
    pub fn exp_of_negative(&mut self, x: Value) -> Value {
        if !self.machine.speaks(Language::Ptx) {
            return self.exp_of_limited(x);
        }
        // The product's rounding only matters for results that are small beside 1.
        let log2_e = self.float(LOG2_E);
        let exponent = self.multiply(x, log2_e);
        self.for_each_lane(self.lanes(x), |k, lane| {
            let exponent = k.lane(exponent, lane);
            k.pure_instruction("ex2.approx.ftz.f32 $0, $1;", Type::F32, &[exponent])
        })
    }

    /// Computes `2^(n - 1)` times `2 exp(x - n ln 2)`, since `2^n` may overflow when `exp(x)` does
    /// not.
    fn exp_of_limited(&mut self, x: Value) -> Value {
        /// Adding this rounds to an integer `n`, and leaves the biased `n - 1` in the low bits.
        const ROUNDER: f32 = 12_582_912.0 + 126.0;
        /// ln 2 in two parts. The first has so few bits that its multiples by an exponent are
        /// exact.
        const LN_2: [f32; 2] = [0.693_359_4, -2.121_944_4e-4];
        const EXP: [f32; 7] =
            [0.001_381_457, 0.008_368_738, 0.041_668_39, 0.166_665_21, 0.499_999_94, 1.0, 1.0];
        // At this limit the biased exponent is 0, which makes the power of two zero.
        let x = self.limit(x, "olt", -87.3);
        let [log2_e, rounder] = [LOG2_E, ROUNDER].map(|value| self.float(value));
        let biased = self.multiply_add(x, log2_e, rounder);
        let bits = self.bitcast(biased, Type::I32);
        // A shader compiler may cancel a float subtraction against the addition above.
        let exponent = self.with_integer("subi", bits, ROUNDER.to_bits().into());
        let exponent = self.apply(Operator::Convert("sitofp"), &[exponent], Type::F32);
        let rest = LN_2.into_iter().fold(x, |rest, part| {
            let part = self.float(-part);
            self.multiply_add(exponent, part, rest)
        });
        let power = self.with_integer("shli", bits, 23);
        let power = self.bitcast(power, Type::F32);
        let fraction = self.polynomial(rest, &EXP.map(|coefficient| 2.0 * coefficient));
        self.multiply(fraction, power)
    }

    /// `erf(x)` of an `f32`, within two units in the last place.
    pub fn erf(&mut self, x: Value) -> Value {
        /// `erf(x) / x - 1` in `x^2`, up to 1.
        const SMALL: [f32; 7] = [
            7.889_071e-5,
            -8.020_828e-4,
            0.005_189_534,
            -0.026_854_444,
            0.112_836,
            -0.376_126_26,
            0.128_379_17,
        ];
        /// The fourth root of `1 - erf(x)` in `x - 1`, from 1 to 4, where `erf` rounds to 1.
        const LARGE: [f32; 8] = [
            -1.616_927_3e-4,
            0.001_851_998_2,
            -0.006_236_995,
            -0.003_168_016_7,
            0.050_590_746,
            0.004_364_666_5,
            -0.415_488_2,
            0.629_769_56,
        ];
        let square = self.multiply(x, x);
        let excess = self.polynomial(square, &SMALL);
        let small = self.multiply_add(excess, x, x);

        let one = self.float(1.0);
        let magnitude = self.compute("math.absf", &[x]);
        let limited = self.limit(magnitude, "ogt", 4.0);
        let offset = self.compute("subf", &[limited, one]);
        let root = self.polynomial(offset, &LARGE);
        let root = self.multiply(root, root);
        let complement = self.multiply(root, root);
        let large = self.compute("subf", &[one, complement]);
        let [large, bits] = [large, x].map(|value| self.bitcast(value, Type::I32));
        let sign = self.with_integer("andi", bits, i32::MIN.into());
        let large = self.compute("ori", &[large, sign]);
        let large = self.bitcast(large, Type::F32);
        let is_large = self.compare("ogt", magnitude, one);
        self.select(is_large, large, small)
    }
}
