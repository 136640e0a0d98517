//! The scalar unit.

pub mod control;
mod table;

use crate::code::{Instruction, on_registers};
use crate::syntax::{Location, Operand, Statement};
use crate::vector::OperandType;
use crate::wave::{EXEC, M0, SCC, SINK, Wave, ZERO};
use crate::{FaultResult, unsupported};

/// A source operand: a scalar register, a pair of scalar registers or a constant.
#[derive(Clone, Copy)]
pub struct ScalarSource {
    register: u8,
    mask: u64,
    constant: u64,
}

impl ScalarSource {
    pub fn new(operand: Operand, kind: OperandType) -> FaultResult<Self> {
        let ones = |wide| if wide { u64::MAX } else { u32::MAX.into() };
        Ok(match operand.location {
            Location::Scalar(register) => {
                Self { register, mask: ones(operand.count > 1), constant: 0 }
            }
            Location::Vector(_) => return unsupported("a vector register as a scalar operand"),
            location => Self { register: ZERO, mask: 0, constant: kind.constant(location) },
        })
    }

    pub fn get(&self, wave: &Wave) -> u64 {
        wave.pair(self.register) & self.mask | self.constant
    }
}

/// A destination operand: a scalar register or a pair of scalar registers.
#[derive(Clone, Copy)]
pub struct ScalarDestination([u8; 2]);

impl ScalarDestination {
    pub fn new(operand: Operand) -> FaultResult<Self> {
        let low = operand.scalar_destination()?;
        Ok(Self([low, if operand.count > 1 { low + 1 } else { SINK }]))
    }

    pub fn set(&self, wave: &mut Wave, value: u64) {
        wave.set_scalar(self.0[0], value as u32);
        wave.set_scalar(self.0[1], (value >> 32) as u32);
    }
}

pub fn decode(s: &mut Statement<'_>) -> FaultResult<Instruction> {
    let name = table::gfx1100_name(&s.name);
    let kind = match &name[name.len().saturating_sub(3)..] {
        "i64" => OperandType::I64,
        "u64" | "b64" => OperandType::U64,
        _ => OperandType::B32,
    };
    let bits = kind.bits();
    let null = Operand::at(Location::Scalar(ZERO), 1);
    let exec = Operand::at(Location::Scalar(EXEC), bits as usize / 32);

    if let Some((stem, saves)) = parse_exec_op(&name) {
        let ([old, mask], Some(operation)) = (s.expect_operands()?, table::find(stem)) else {
            return s.unknown();
        };
        let read = ScalarSource::new(exec, kind)?;
        let write = ScalarDestination::new(exec)?;
        let old = ScalarDestination::new(old)?;
        let change = apply(operation, [exec, mask, exec], kind)?;
        return Ok(on_registers(move |wave| {
            let before = read.get(wave);
            change(wave);
            let after = read.get(wave);
            old.set(wave, if saves { before } else { after });
            write.set(wave, after);
        }));
    }
    if name.starts_with("s_movrel") {
        return relative_move(s);
    }
    let stem = name.strip_prefix("s_").unwrap_or(&name);
    let stem = stem.strip_suffix("_b32").or(stem.strip_suffix("_b64")).unwrap_or(stem);
    let is_compare = stem.starts_with("cmp") || stem.starts_with("bitcmp");
    let operands = match s.operands[..] {
        [a, k] if stem.starts_with("cmpk") => {
            let k = if stem.ends_with("i32") { (k.integer()? as i16).into() } else { k.integer()? };
            [null, a, Operand::at(Location::Integer(k), 1)]
        }
        [a, b] if is_compare => [null, a, b],
        // With only one source operand, the second input is the destination's old value.
        [destination, a] => [destination, a, destination],
        [destination, a, b] => [destination, a, b],
        _ => return s.unknown(),
    };
    let Some(operation) = table::find(&stem.replace("cmpk", "cmp")) else { return s.unknown() };
    Ok(on_registers(apply(operation, operands, kind)?))
}

/// Parses a `saveexec` or `wrexec` mnemonic into the stem of its operation, and whether the
/// destination receives the old EXEC (as opposed to the new EXEC).
fn parse_exec_op(name: &str) -> Option<(&str, bool)> {
    let stem = |marker| Some(name.strip_prefix("s_")?.split_once(marker)?.0);
    stem("_saveexec").map(|stem| (stem, true)).or(stem("_wrexec").map(|stem| (stem, false)))
}

fn apply(
    operation: table::Operation,
    [destination, a, b]: [Operand; 3],
    kind: OperandType,
) -> FaultResult<impl Fn(&mut Wave) + use<>> {
    let destination = ScalarDestination::new(destination)?;
    let bits = kind.bits();
    let a = ScalarSource::new(a, kind)?;
    let b = ScalarSource::new(b, kind)?;
    Ok(move |wave: &mut Wave| {
        let inputs =
            table::Inputs { a: a.get(wave), b: b.get(wave), scc: wave.scalar(SCC) != 0, bits };
        let (result, scc) = operation(&inputs);
        destination.set(wave, result);
        wave.set_scalar(SCC, scc.into());
    })
}

/// Decodes `s_movrels` or `s_movreld`, which add M0 to the source's or the destination's register
/// number.
fn relative_move(s: &Statement<'_>) -> FaultResult<Instruction> {
    let [to, from] = s.expect_operands()?;
    let count = to.count;
    let to = to.scalar_destination()?;
    let from = from.scalar()?;
    let moves_source = match s.name.split('_').nth(1) {
        Some("movrels") => true,
        Some("movreld") => false,
        _ => return s.unknown(),
    };
    Ok(on_registers(move |wave| {
        for word in 0..count as u8 {
            let index = (wave.scalar(M0) as u8).wrapping_add(word);
            let (ahead_to, ahead_from) = if moves_source { (word, index) } else { (index, word) };
            let value = wave.scalar(from.wrapping_add(ahead_from));
            wave.set_scalar(to.wrapping_add(ahead_to), value);
        }
    }))
}
