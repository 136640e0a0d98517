//! Repairs the order of the register moves on a branch.
//!
//! A branch's moves stand for one simultaneous assignment, and run one after the other. IREE's
//! compiler orders them as if a 32-bit value and a 64-bit one never shared a register. Where they
//! do, a move reads a register that an earlier move has overwritten.

use std::collections::HashMap;

use crate::registers::REF_BIT;

/// Returns moves in which each overwritten source is first saved in a spare register, with the count
/// of spare registers used. They start at `first_spare`.
///
/// The compiler breaks cycles with scratch registers, which it means to write and then read. They
/// come after the `named` registers that the function's instructions use.
pub(super) fn without_overwritten_sources(
    moves: &[[u16; 2]],
    named: usize,
    first_spare: usize,
) -> Option<(Vec<[u16; 2]>, usize)> {
    let (mut saves, mut rest, mut writers) = (Vec::new(), Vec::new(), HashMap::new());
    for (index, &[mut source, target]) in moves.iter().enumerate() {
        let is_mixed = |&writer: &usize| is_wide(moves, writer) || is_wide(moves, index);
        if usize::from(source) < named && writers.get(&source).is_some_and(is_mixed) {
            let spare = u16::try_from(first_spare + saves.len()).ok().filter(|&it| it < REF_BIT)?;
            saves.push([std::mem::replace(&mut source, spare), spare]);
        }
        writers.insert(target, index);
        rest.push([source, target]);
    }
    let count = saves.len();
    Some(([saves, rest].concat(), count))
}

/// Whether a move looks like one half of a 64-bit move, which is listed as two.
fn is_wide(moves: &[[u16; 2]], index: usize) -> bool {
    let is_pair = |low: usize| match moves.get(low..low + 2) {
        Some(&[[source, target], high]) => high == [source, target].map(|it| it.wrapping_add(1)),
        _ => false,
    };
    is_pair(index) || index.checked_sub(1).is_some_and(is_pair)
}
