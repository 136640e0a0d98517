//! Operations on two values in a lane, on mixed precisions, and dot products.

use half::{bf16, f16};

use super::alu::{Alu, Finish, Target};
use super::integer;
use super::lane::{Kernel, Kind, Real, ternary};
use super::source::Source;
use crate::Outcome;
use crate::syntax::{Operand, Place, Statement};

/// `v_pk_NAME` is `v_NAME` twice, on the parts of its sources that the modifiers pick.
pub fn decode(s: &mut Statement<'_>) -> Outcome<[Alu; 2]> {
    let name = s.name.trim_start_matches("v_pk_").to_owned();
    let saturates = integer::saturating(&name).is_some() && s.flag("clamp");
    let kernel = || if saturates { integer::saturating(&name) } else { super::find(&name) };
    let (Some(low), Some(high)) = (kernel(), kernel()) else { return s.unknown() };

    let mut operands = s.operands.clone();
    let register = operands[0].vector()?;
    operands.rotate_left(1);
    operands.truncate(operands.len() - usize::from(!low.accumulates));
    let selects = [s.bits("op_sel")?.unwrap_or(0), s.bits("op_sel_hi")?.unwrap_or(!0)];
    let negates = [s.bits("neg_lo")?.unwrap_or(0), s.bits("neg_hi")?.unwrap_or(0)];
    let finish = Finish::take(s, low.value)?;

    Ok([(0, low), (1, high)].map(|(part, kernel)| {
        let source = |index: usize, selects: u8| {
            let operand = Operand { negate: negates[part] >> index & 1 == 1, ..operands[index] };
            part_of(operand, kernel.sources[0], selects >> index & 1 == 1)
        };
        let sources = match &*name {
            // Each word of the result comes from a source of its own.
            "mov_b32" => vec![source(part, selects[0])],
            _ => (0..operands.len()).map(|index| source(index, selects[part])).collect(),
        };
        let target = match kernel.value.bits() {
            16 => Target::half(register, part == 1),
            _ => Target::whole(register + part),
        };
        Alu::new(kernel, sources, Some(target), finish)
    }))
}

fn part_of(operand: Operand, kind: Kind, high: bool) -> Source {
    let place = match operand.place {
        _ if kind.bits() == 16 => return Source::new(Operand { high, ..operand }, kind),
        place if !high => place,
        Place::Vector(first) => Place::Vector(first + 1),
        Place::Scalar(first) => Place::Scalar(first + 1),
        Place::Integer(value) => Place::Integer(value >> 32),
        _ => Place::Integer(0),
    };
    Source::new(Operand { place, ..operand }, kind)
}

/// A fused multiply-add in f32, each of whose sources may be an f16.
pub fn mixed(s: &mut Statement<'_>) -> Outcome<Alu> {
    let [destination, operands @ ..] = s.exactly::<4>()?;
    let register = destination.vector()?;
    let to_half = || ternary(|a: f32, b, c| f16::from_f32(a.fma(b, c)));
    let (kernel, target) = match &*s.name {
        "v_fma_mix_f32" => (ternary(f32::fma), Target::whole(register)),
        "v_fma_mixlo_f16" => (to_half(), Target::half(register, false)),
        "v_fma_mixhi_f16" => (to_half(), Target::half(register, true)),
        _ => return s.unknown(),
    };
    let (highs, halves) = (s.bits("op_sel")?.unwrap_or(0), s.bits("op_sel_hi")?.unwrap_or(0));
    let source = |(index, operand): (usize, Operand)| {
        if halves >> index & 1 == 0 {
            return Source::new(operand, Kind::F32);
        }
        let mut source = part_of(operand, Kind::F16, highs >> index & 1 == 1);
        source.widens = true;
        source
    };
    let (sources, finish) = (operands.into_iter().enumerate(), Finish::take(s, kernel.value)?);
    Ok(Alu::new(kernel, sources.map(source).collect(), Some(target), finish))
}

pub fn dot(name: &str, s: &mut Statement<'_>) -> Outcome<Option<Kernel>> {
    let Some((form, types)) = name.strip_prefix("dot").and_then(|rest| rest.split_once('_')) else {
        return Ok(None);
    };
    let of_halves =
        |a: [f16; 2], b: [f16; 2]| a[0].wide() * b[0].wide() + a[1].wide() * b[1].wide();
    let kernel = match types {
        "f32_f16" => ternary(move |a, b, c: f32| f32::narrow(of_halves(a, b) + c.wide())),
        "f16_f16" => ternary(move |a, b, c: f16| f16::narrow(of_halves(a, b) + c.wide())),
        "f32_bf16" => ternary(|a: [u16; 2], b: [u16; 2], c: f32| {
            let [a, b] = [a, b].map(|pair| pair.map(|bits| bf16::from_bits(bits).to_f64()));
            f32::narrow(a[0] * b[0] + a[1] * b[1] + c.wide())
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
    Ok(Some(if form.ends_with('c') { kernel.accumulating() } else { kernel }))
}

/// `signed` has a bit for each source.
fn integer_dot(bits: u32, signed: u8) -> Kernel {
    ternary(move |a: u32, b: u32, c: u32| {
        (0..32).step_by(bits as usize).fold(c, |sum, shift| {
            let field = super::source::Field { shift, bits };
            let (a, b) = (field.extract(a, signed & 1 != 0), field.extract(b, signed & 2 != 0));
            sum.wrapping_add(a.wrapping_mul(b))
        })
    })
}
