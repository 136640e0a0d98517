//! Functions whose general form, as IREE's compiler expands it, takes many more instructions.

use std::f32::consts::LOG2_E;

use super::{Kernel, Type, Value};
use crate::generate::machine::Language;

impl Kernel {
    /// The polynomial with these coefficients, the highest first.
    fn polynomial(&mut self, x: Value, coefficients: &[f32]) -> Value {
        let first = self.float(coefficients[0]);
        coefficients[1..].iter().fold(first, |sum, &coefficient| {
            let coefficient = self.float(coefficient);
            self.multiply_add(sum, x, coefficient)
        })
    }

    /// `exp(x)` of an `f32` that is not positive, with an error of at most 2^-22. Results below
    /// the smallest normal number are zero.
    pub fn exp_of_negative(&mut self, x: Value) -> Value {
        /// Adding this rounds to an integer, and leaves that plus the exponent's bias in the low bits.
        const ROUNDER: f32 = 12_582_912.0 + 127.0;
        /// ln 2 in two parts. The first has so few bits that its multiples by an exponent are exact.
        const LN_2: [f32; 2] = [0.693_359_4, -2.121_944_4e-4];
        const TAYLOR: [f32; 8] =
            [1.0 / 5040.0, 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];
        if self.machine.speaks(Language::Ptx) {
            // The product's rounding only matters for results that are small beside 1.
            let log2_e = self.float(LOG2_E);
            let exponent = self.multiply(x, log2_e);
            return self.for_each_lane(self.lanes(x), |k, lane| {
                let exponent = k.lane(exponent, lane);
                k.pure_instruction("ex2.approx.ftz.f32 $0, $1;", Type::F32, &[exponent])
            });
        }
        // At this limit the exponent is -127, whose power of two below is zero.
        let limit = self.float(-88.0);
        let underflows = self.compare("olt", x, limit);
        let x = self.select(underflows, limit, x);
        let [log2_e, rounder] = [LOG2_E, ROUNDER].map(|value| self.float(value));
        let biased = self.multiply_add(x, log2_e, rounder);
        let bits = self.bitcast(biased, Type::I32);
        // A shader compiler may cancel a float subtraction against the addition above.
        let exponent = self.with_integer("subi", bits, ROUNDER.to_bits().into());
        let exponent = self.apply(crate::mlir::Operator::Convert("sitofp"), &[exponent], Type::F32);
        let rest = LN_2.into_iter().fold(x, |rest, part| {
            let part = self.float(-part);
            self.multiply_add(exponent, part, rest)
        });
        let power = self.with_integer("shli", bits, 23);
        let power = self.bitcast(power, Type::F32);
        let fraction = self.polynomial(rest, &TAYLOR);
        self.multiply(fraction, power)
    }
}
