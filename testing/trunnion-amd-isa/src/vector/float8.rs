//! Conversions between f32 and the 8-bit floats: `fp8` (E4M3) and `bf8` (E5M2).

use super::alu::{Alu, Target};
use super::float::scale;
use super::lane::{OperandType, binary, unary};
use super::source::{Field, Source};
use crate::syntax::Statement;
use crate::wave::join;
use crate::{Arch, FaultResult};

const SIGN: u8 = 0x80;

#[derive(Clone, Copy)]
struct Format {
    fraction_bits: i32,
    bias: i32,
    /// The bits of the largest finite value.
    largest: u8,
    /// gfx942's formats have no infinity and no -0, and use the bits of -0 for their only NaN.
    /// gfx1201's formats are those of the Open Compute Project.
    has_unsigned_zero: bool,
}

impl Format {
    fn find(name: &str, arch: Arch) -> Option<Self> {
        let has_unsigned_zero = arch == Arch::Gfx942;
        let (fraction_bits, bias, largest) = match (name, has_unsigned_zero) {
            ("fp8", false) => (3, 7, 0x7e),
            ("bf8", false) => (2, 15, 0x7b),
            ("fp8", true) => (3, 8, 0x7f),
            ("bf8", true) => (2, 16, 0x7f),
            _ => return None,
        };
        Some(Self { fraction_bits, bias, largest, has_unsigned_zero })
    }

    fn decode(self, bits: u8) -> f32 {
        let magnitude = match bits & !SIGN {
            0 if bits == SIGN && self.has_unsigned_zero => f32::NAN,
            finite if finite <= self.largest => {
                let exponent = i32::from(finite >> self.fraction_bits).max(1);
                let significand = i32::from(finite) - ((exponent - 1) << self.fraction_bits);
                scale(significand.into(), exponent - self.bias - self.fraction_bits) as f32
            }
            0x7c => f32::INFINITY,
            _ => f32::NAN,
        };
        if bits & SIGN == 0 { magnitude } else { -magnitude }
    }

    /// Rounds to nearest. An overflow becomes infinity, or NaN in a format with no infinity.
    fn encode(self, value: f32) -> u8 {
        let exponent = ((value.abs().to_bits() >> 23) as i32 - 127 + self.bias).max(1);
        let significand = scale(value.abs().into(), self.bias + self.fraction_bits - exponent);
        let rounded =
            significand.round_ties_even() + f64::from((exponent - 1) << self.fraction_bits);
        let is_finite = rounded <= self.largest.into();
        let sign = if value.is_sign_negative() { SIGN } else { 0 };
        match (is_finite, self.has_unsigned_zero) {
            (true, true) if rounded == 0.0 => 0,
            (true, _) => sign | rounded as u8,
            (false, true) => SIGN,
            (false, false) if value.is_nan() => sign | 0x7f,
            (false, false) => sign | (self.largest + 1),
        }
    }
}

pub fn decode(s: &mut Statement<'_>) -> FaultResult<Alu> {
    let name = s.name.clone();
    let parts: Vec<_> = name.split('_').collect();
    let Some(format) = parts.iter().find_map(|part| Format::find(part, s.context.arch)) else {
        return s.unknown();
    };
    let selects = s.bits("op_sel")?.unwrap_or(0);
    let (op, field) = match parts[2..] {
        ["pk", _, "f32"] => {
            let [to, a, b] = s.expect_operands()?;
            let op = binary(move |a, b| u16::from_le_bytes([a, b].map(|x| format.encode(x))));
            let sources = [a, b].map(|operand| Source::new(operand, OperandType::F32));
            let target = Target::half(to.vector()?, to.high || selects & 4 != 0);
            return Ok(Alu::new(op, sources.into(), Some(target), None));
        }
        ["pk", "f32", _] => {
            let op = unary(move |pair: u16| {
                let [low, high] = pair.to_le_bytes().map(|bits| format.decode(bits).to_bits());
                join(low, high)
            });
            (op, Field::half(s.expect_operands::<2>()?[1].high || selects & 1 != 0))
        }
        ["f32", _] if selects == 0 => {
            let byte = s.number("byte_sel")?.unwrap_or(0) as u32;
            (unary(move |bits: u32| format.decode(bits as u8)), Field { shift: 8 * byte, bits: 8 })
        }
        _ => return s.unknown(),
    };
    let [to, from] = s.expect_operands()?;
    let mut source = Source::new(from, OperandType::B32);
    source.field = s.take("src0_sel").map_or(Ok(field), Field::from_name)?;
    Ok(Alu::new(op, vec![source], Some(Target::whole(to.vector()?)), None))
}
