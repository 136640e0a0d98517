//! The scalar unit.

pub mod control;
mod table;

use crate::code::{Instruction, on_registers};
use crate::syntax::{Operand, Place, Statement};
use crate::vector::Kind;
use crate::wave::{EXEC, M0, SCC, SINK, Wave, ZERO};
use crate::{Outcome, unsupported};

/// A scalar register, a pair or a constant.
#[derive(Clone, Copy)]
pub struct Value {
    register: u8,
    mask: u64,
    constant: u64,
}

impl Value {
    pub fn new(operand: Operand, kind: Kind) -> Outcome<Self> {
        let ones = |wide| if wide { u64::MAX } else { u32::MAX.into() };
        Ok(match operand.place {
            Place::Scalar(register) => {
                Self { register, mask: ones(operand.count > 1), constant: 0 }
            }
            Place::Vector(_) => return unsupported("a vector register as a scalar operand"),
            place => Self { register: ZERO, mask: 0, constant: kind.constant(place) },
        })
    }

    pub fn get(&self, wave: &Wave) -> u64 {
        wave.pair(self.register) & self.mask | self.constant
    }
}

/// A scalar register or a pair.
#[derive(Clone, Copy)]
pub struct Destination([u8; 2]);

impl Destination {
    pub fn new(operand: Operand) -> Outcome<Self> {
        let low = operand.scalar_destination()?;
        Ok(Self([low, if operand.count > 1 { low + 1 } else { SINK }]))
    }

    pub fn set(&self, wave: &mut Wave, value: u64) {
        wave.set_scalar(self.0[0], value as u32);
        wave.set_scalar(self.0[1], (value >> 32) as u32);
    }
}

pub fn decode(s: &mut Statement<'_>) -> Outcome<Instruction> {
    let name = table::modern_name(&s.name);
    let kind = match &name[name.len().saturating_sub(3)..] {
        "i64" => Kind::I64,
        "u64" | "b64" => Kind::U64,
        _ => Kind::B32,
    };
    let bits = kind.bits();
    let nowhere = Operand::at(Place::Scalar(ZERO), 1);
    let exec = Operand::at(Place::Scalar(EXEC), bits as usize / 32);

    if let Some((stem, saves)) = on_exec(&name) {
        let ([old, mask], Some(operation)) = (s.exactly()?, table::find(stem)) else {
            return s.unknown();
        };
        let (read, write) = (Value::new(exec, kind)?, Destination::new(exec)?);
        let (old, change) = (Destination::new(old)?, apply(operation, [exec, mask, exec], kind)?);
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
    let is_test = stem.starts_with("cmp") || stem.starts_with("bitcmp");
    let operands = match s.operands[..] {
        [a, k] if stem.starts_with("cmpk") => {
            let k = if stem.ends_with("i32") { (k.integer()? as i16).into() } else { k.integer()? };
            [nowhere, a, Operand::at(Place::Integer(k), 1)]
        }
        [a, b] if is_test => [nowhere, a, b],
        // The second input is then the destination's old value.
        [destination, a] => [destination, a, destination],
        [destination, a, b] => [destination, a, b],
        _ => return s.unknown(),
    };
    let Some(operation) = table::find(&stem.replace("cmpk", "cmp")) else { return s.unknown() };
    Ok(on_registers(apply(operation, operands, kind)?))
}

/// The stem of an operation on EXEC, and whether its destination gets the old EXEC.
fn on_exec(name: &str) -> Option<(&str, bool)> {
    let stem = |marker| Some(name.strip_prefix("s_")?.split_once(marker)?.0);
    stem("_saveexec").map(|stem| (stem, true)).or(stem("_wrexec").map(|stem| (stem, false)))
}

fn apply(
    operation: table::Operation,
    [destination, a, b]: [Operand; 3],
    kind: Kind,
) -> Outcome<impl Fn(&mut Wave) + use<>> {
    let (destination, bits) = (Destination::new(destination)?, kind.bits());
    let (a, b) = (Value::new(a, kind)?, Value::new(b, kind)?);
    Ok(move |wave: &mut Wave| {
        let inputs =
            table::Inputs { a: a.get(wave), b: b.get(wave), scc: wave.scalar(SCC) != 0, bits };
        let (result, scc) = operation(&inputs);
        destination.set(wave, result);
        wave.set_scalar(SCC, scc.into());
    })
}

/// A move whose source or destination is M0 registers further on.
fn relative_move(s: &Statement<'_>) -> Outcome<Instruction> {
    let [to, from] = s.exactly()?;
    let (count, to, from) = (to.count, to.scalar_destination()?, from.scalar()?);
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
