//! The vector unit.

mod alu;
mod compare;
mod convert;
pub mod cross_lane;
mod divide;
mod dpp;
mod float;
mod float8;
pub mod indexed;
mod integer;
mod lane;
mod matrix;
mod packed;
mod source;
pub mod uniform;

use alu::Alu;
pub use alu::Pending;
use lane::LaneOp;
pub use lane::{OperandType, host_has_avx2_and_fma};

use crate::FaultResult;
use crate::code::{Instruction, vectorised};
use crate::syntax::Statement;

pub fn decode(s: &mut Statement<'_>) -> FaultResult<Instruction> {
    let name = s.name.clone();
    match name.split('_').nth(1).unwrap_or_default() {
        "mfma" | "wmma" => matrix::decode(s),
        "pk" => packed::decode(s).map(issue_together),
        "cvt" if name.contains("_fp8") || name.contains("_bf8") => {
            float8::decode(s).map(|alu| issue_together([alu]))
        }
        "movrels" | "movreld" => indexed::relative_move(s),
        _ if name.starts_with("v_fma_mix") => packed::mixed(s).map(|alu| issue_together([alu])),
        _ => match cross_lane::decode(s)? {
            Some(instruction) => Ok(instruction),
            None => Ok(issue_together([decode_alu(s)?])),
        },
    }
}

/// Decodes the two operations of a dual-issue instruction.
pub fn dual(left: &mut Statement<'_>, right: &mut Statement<'_>) -> FaultResult<Instruction> {
    Ok(issue_together([decode_alu(left)?, decode_alu(right)?]))
}

fn decode_alu(s: &mut Statement<'_>) -> FaultResult<Alu> {
    let name = s.name.clone();
    let name = name.strip_prefix("v_").unwrap_or(&name);
    let op = match integer::saturating(name) {
        Some(op) if s.flag("clamp") => Some(op),
        _ => packed::dot(name, s)?.or_else(|| find(name)),
    };
    op.map_or_else(|| s.unknown(), Ok).and_then(|op| Alu::bind(op, s))
}

/// Looks up an operation by `name`, its mnemonic without `v_`.
fn find(name: &str) -> Option<LaneOp> {
    let tables = [integer::find, float::find, convert::find, compare::find];
    tables.into_iter().find_map(|find: fn(&str) -> _| find(name))
}

/// Combines operations into one instruction, in which all of them read before any of them writes.
fn issue_together<const N: usize>(alus: [Alu; N]) -> Instruction {
    vectorised(
        #[inline(always)]
        move |wave, shared| {
            for (alu, pending) in alus.iter().zip(&mut shared.pending) {
                alu.compute(wave, wave.exec(), pending);
            }
            for (alu, pending) in alus.iter().zip(&shared.pending) {
                alu.commit(wave, pending);
            }
            Ok(())
        },
    )
}
