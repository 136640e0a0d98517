//! The vector unit.

mod alu;
mod compare;
mod convert;
pub mod cross_lane;
mod divide;
mod dpp;
mod float;
pub mod indexed;
mod integer;
mod lane;
mod matrix;
mod packed;
mod source;

use alu::Alu;
pub use alu::Pending;
use lane::Kernel;
pub use lane::{Kind, processor_is_fit};

use crate::Outcome;
use crate::code::{Instruction, vectorised};
use crate::syntax::Statement;

pub fn decode(s: &mut Statement<'_>) -> Outcome<Instruction> {
    let name = s.name.clone();
    match name.split('_').nth(1).unwrap_or_default() {
        "mfma" | "wmma" => matrix::decode(s),
        "pk" => packed::decode(s).map(together),
        "movrels" | "movreld" => indexed::relative_move(s),
        _ if name.starts_with("v_fma_mix") => packed::mixed(s).map(|alu| together([alu])),
        _ => match cross_lane::decode(s)? {
            Some(instruction) => Ok(instruction),
            None => Ok(together([plain(s)?])),
        },
    }
}

/// The two operations of a dual-issue instruction.
pub fn dual(left: &mut Statement<'_>, right: &mut Statement<'_>) -> Outcome<Instruction> {
    Ok(together([plain(left)?, plain(right)?]))
}

fn plain(s: &mut Statement<'_>) -> Outcome<Alu> {
    let name = s.name.clone();
    let name = name.strip_prefix("v_").unwrap_or(&name);
    let kernel = match integer::saturating(name) {
        Some(kernel) if s.flag("clamp") => Some(kernel),
        _ => packed::dot(name, s)?.or_else(|| find(name)),
    };
    kernel.map_or_else(|| s.unknown(), Ok).and_then(|kernel| Alu::bind(kernel, s))
}

/// `name` is the mnemonic without `v_`.
fn find(name: &str) -> Option<Kernel> {
    let tables = [integer::find, float::find, convert::find, compare::find];
    tables.into_iter().find_map(|find: fn(&str) -> _| find(name))
}

/// All the operations read before any writes.
fn together<const N: usize>(alus: [Alu; N]) -> Instruction {
    vectorised(
        #[inline(always)]
        move |wave, shared| {
            for (alu, pending) in alus.iter().zip(&mut shared.pending) {
                alu.compute(wave, pending);
            }
            for (alu, pending) in alus.iter().zip(&shared.pending) {
                alu.commit(wave, pending);
            }
            Ok(())
        },
    )
}
