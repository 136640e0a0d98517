//! Packed operations (two values in each lane), mixed-precision FMAs and dot products.

use half::{bf16, f16};

use super::alu::{Alu, OutputModifiers, Target};
use super::integer;
use super::lane::{Float, LaneOp, OperandType, ternary};
use super::source::Source;
use crate::FaultResult;
use crate::syntax::{Location, Operand, Statement};

/// Decodes `v_pk_NAME` as `v_NAME` twice, on the parts of the sources that the modifiers select.
pub fn decode(s: &mut Statement<'_>) -> FaultResult<[Alu; 2]> {
    let name = s.name.trim_start_matches("v_pk_").to_owned();
    let saturates = integer::saturating(&name).is_some() && s.flag("clamp");
    let op = || if saturates { integer::saturating(&name) } else { super::find(&name) };
    let (Some(low), Some(high)) = (op(), op()) else { return s.unknown() };

    let mut operands = s.operands.clone();
    let register = operands[0].vector()?;
    operands.rotate_left(1);
    operands.truncate(operands.len() - usize::from(!low.accumulates));
    let selects = [s.bits("op_sel")?.unwrap_or(0), s.bits("op_sel_hi")?.unwrap_or(!0)];
    let negates = [s.bits("neg_lo")?.unwrap_or(0), s.bits("neg_hi")?.unwrap_or(0)];
    let output_modifiers = OutputModifiers::take(s, low.value)?;

    Ok([(0, low), (1, high)].map(|(part, op)| {
        let source = |index: usize, selects: u8| {
            let operand = Operand { negate: negates[part] >> index & 1 == 1, ..operands[index] };
            part_of(operand, op.sources[0], selects >> index & 1 == 1)
        };
        let sources = match &*name {
            // The low word of the result comes from the first source, and the high word from the
            // second.
            "mov_b32" => vec![source(part, selects[0])],
            _ => (0..operands.len()).map(|index| source(index, selects[part])).collect(),
        };
        let target = match op.value.bits() {
            16 => Target::half(register, part == 1),
            _ => Target::whole(register + part),
        };
        Alu::new(op, sources, Some(target), output_modifiers)
    }))
}

fn part_of(operand: Operand, kind: OperandType, high: bool) -> Source {
    let location = match operand.location {
        _ if kind.bits() == 16 => return Source::new(Operand { high, ..operand }, kind),
        location if !high => location,
        Location::Vector(first) => Location::Vector(first + 1),
        Location::Scalar(first) => Location::Scalar(first + 1),
        Location::Integer(value) => Location::Integer(value >> 32),
        _ => Location::Integer(0),
    };
    Source::new(Operand { location, ..operand }, kind)
}

/// Decodes `v_fma_mix*`: a fused multiply-add in f32, each of whose sources may be an f16.
pub fn mixed(s: &mut Statement<'_>) -> FaultResult<Alu> {
    let [destination, operands @ ..] = s.expect_operands::<4>()?;
    let register = destination.vector()?;
    let to_half = || ternary(|a: f32, b, c| f16::from_f32(a.fma(b, c)));
    let (op, target) = match &*s.name {
        "v_fma_mix_f32" => (ternary(f32::fma), Target::whole(register)),
        "v_fma_mixlo_f16" => (to_half(), Target::half(register, false)),
        "v_fma_mixhi_f16" => (to_half(), Target::half(register, true)),
        _ => return s.unknown(),
    };
    let highs = s.bits("op_sel")?.unwrap_or(0);
    let halves = s.bits("op_sel_hi")?.unwrap_or(0);
    let source = |(index, operand): (usize, Operand)| {
        if halves >> index & 1 == 0 {
            return Source::new(operand, OperandType::F32);
        }
        let mut source = part_of(operand, OperandType::F16, highs >> index & 1 == 1);
        source.widens = true;
        source
    };
    let sources = operands.into_iter().enumerate();
    let output_modifiers = OutputModifiers::take(s, op.value)?;
    Ok(Alu::new(op, sources.map(source).collect(), Some(target), output_modifiers))
}

pub fn dot(name: &str, s: &mut Statement<'_>) -> FaultResult<Option<LaneOp>> {
    let Some((form, types)) = name.strip_prefix("dot").and_then(|rest| rest.split_once('_')) else {
        return Ok(None);
    };
    let f16_dot =
        |a: [f16; 2], b: [f16; 2]| a[0].widen() * b[0].widen() + a[1].widen() * b[1].widen();
    let op = match types {
        "f32_f16" => ternary(move |a, b, c: f32| f32::narrow(f16_dot(a, b) + c.widen())),
        "f16_f16" => ternary(move |a, b, c: f16| f16::narrow(f16_dot(a, b) + c.widen())),
        "f32_bf16" => ternary(|a: [u16; 2], b: [u16; 2], c: f32| {
            let [a, b] = [a, b].map(|pair| pair.map(|bits| bf16::from_bits(bits).to_f64()));
            f32::narrow(a[0] * b[0] + a[1] * b[1] + c.widen())
        }),
        "i32_i16" => integer_dot(16, 0b11),
        "u32_u16" => integer_dot(16, 0),
        "i32_i8" => integer_dot(8, 0b11),
        "u32_u8" => integer_dot(8, 0),
        "i32_iu8" => integer_dot(8, s.bits("neg_lo")?.unwrap_or(0)),
        "i32_i4" => integer_dot(4, 0b11),
        "u32_u4" => integer_dot(4, 0),
        "i32_iu4" => integer_dot(4, s.bits("neg_lo")?.unwrap_or(0)),
        _ => return Ok(None),
    };
    Ok(Some(if form.ends_with('c') { op.accumulating() } else { op }))
}

/// Builds a dot product of `bits`-wide integers. `signed` has a bit for each signed source.
fn integer_dot(bits: u32, signed: u8) -> LaneOp {
    ternary(move |a: u32, b: u32, c: u32| {
        (0..32).step_by(bits as usize).fold(c, |sum, shift| {
            let field = super::source::Field { shift, bits };
            let a = field.extract(a, signed & 1 != 0);
            let b = field.extract(b, signed & 2 != 0);
            sum.wrapping_add(a.wrapping_mul(b))
        })
    })
}
