//! Repairs the order of the register moves on a branch.
//!
//! A branch's moves represent one parallel assignment, but they execute sequentially. IREE's
//! compiler orders them as if a 32-bit value and a 64-bit value never shared a register. When two
//! such values do share one, a move can read a register that an earlier move has overwritten.

use std::collections::HashMap;

use crate::registers::REF_BIT;

/// Rewrites `moves` so that each source that would be overwritten is first saved in a spare
/// register. Spare registers are numbered from `first_spare`. Returns the new moves and the number
/// of spares used, or `None` if a spare's index cannot be encoded.
///
/// The compiler breaks cycles with scratch registers, which it deliberately writes and then reads,
/// so those must not be saved. Scratch registers come after the first `named` registers, which are
/// the registers that the function's instructions use.
pub(super) fn without_overwritten_sources(
    moves: &[[u16; 2]],
    named: usize,
    first_spare: usize,
) -> Option<(Vec<[u16; 2]>, usize)> {
    let mut saves = Vec::new();
    let mut rest = Vec::new();
    // The index of the latest move that wrote each register.
    let mut writers = HashMap::new();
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

/// Whether a move looks like one half of a 64-bit move. Bytecode encodes a 64-bit move as two
/// consecutive moves of adjacent registers.
fn is_wide(moves: &[[u16; 2]], index: usize) -> bool {
    let is_pair = |low: usize| match moves.get(low..low + 2) {
        Some(&[[source, target], high]) => high == [source, target].map(|it| it.wrapping_add(1)),
        _ => false,
    };
    is_pair(index) || index.checked_sub(1).is_some_and(is_pair)
}
