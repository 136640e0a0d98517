//! Moves whose register is chosen at run time.

use crate::code::{Decoded, Instruction, on_registers};
use crate::scalar::ScalarSource;
use crate::syntax::{Location, Statement};
use crate::vector::OperandType;
use crate::wave::{M0, STAGING, lanes_of};
use crate::{Fault, FaultResult, unsupported};

/// The operand whose register number is offset by M0.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Indexing {
    Source,
    Destination,
}

/// Decodes RDNA's opcodes for an indexed move.
pub fn relative_move(s: &Statement<'_>) -> FaultResult<Instruction> {
    match &*s.name {
        "v_movrels_b32" => indexed_move(s, Indexing::Source, u32::MAX),
        "v_movreld_b32" => indexed_move(s, Indexing::Destination, u32::MAX),
        _ => s.unknown(),
    }
}

/// Decodes an instruction that switches or runs in gfx942's index mode. Compilers enable the mode
/// only around moves, so no other instruction is supported in it.
pub fn in_index_mode(s: &mut Statement<'_>, mode: &mut Option<Indexing>) -> FaultResult<Decoded> {
    match (&*s.name.clone(), *mode) {
        ("s_set_gpr_idx_on", _) => {
            *mode = Some(match s.take("gpr_idx") {
                Some("(SRC0)") => Indexing::Source,
                Some("(DST)") => Indexing::Destination,
                _ => return unsupported("indexing these operands"),
            });
            let index = ScalarSource::new(s.expect_operands::<1>()?[0], OperandType::B32)?;
            Ok(Decoded::Plain(on_registers(move |wave| {
                wave.set_scalar(M0, index.get(wave) as u32)
            })))
        }
        ("s_set_gpr_idx_off", _) => {
            *mode = None;
            Ok(Decoded::Nothing)
        }
        ("v_mov_b32", Some(indexing)) => indexed_move(s, indexing, 0xff).map(Decoded::Plain),
        _ => unsupported("anything but a move while registers are indexed"),
    }
}

fn indexed_move(
    s: &Statement<'_>,
    indexing: Indexing,
    index_mask: u32,
) -> FaultResult<Instruction> {
    let [to, from] = s.expect_operands()?;
    let to = to.vector()?;
    let from = match from.location {
        Location::Vector(register) => Ok(register),
        _ => Err(ScalarSource::new(from, OperandType::B32)?),
    };
    Ok(Box::new(move |wave, _| {
        let index = (wave.scalar(M0) & index_mask) as usize;
        let moved = |register, which| match register + if indexing == which { index } else { 0 } {
            register @ ..STAGING => Ok(register),
            register => Err(Fault::OutOfRange(format!("the register v{register}"))),
        };
        let values = match from {
            Ok(register) => wave.gather(moved(register, Indexing::Source)?),
            Err(value) => [value.get(wave) as u32; 64],
        };
        let to = moved(to, Indexing::Destination)?;
        lanes_of(wave.exec()).for_each(|lane| *wave.lane_mut(to, lane) = values[lane]);
        Ok(())
    }))
}
