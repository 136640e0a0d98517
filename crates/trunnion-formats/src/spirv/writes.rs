//! Finds the descriptors that a shader may write through.

use std::collections::HashMap;

use spirv::Op;

use super::index::{Index, possible_pointers};
use super::inspect::{Descriptor, descriptor};
use super::words::Id;
use crate::Result;

/// Returns the descriptors that each entry point may write, by the entry point's name. Any use of a
/// pointer that is not a known read counts as a write. Entry points that call functions are
/// omitted.
pub(crate) fn written_descriptors(words: &[u32]) -> Result<HashMap<String, Vec<Descriptor>>> {
    let index = Index::new(words)?;
    let mut entry_points = HashMap::new();
    for entry in index.each(Op::EntryPoint) {
        let [_, function] = entry.first()?;
        if let Some(written) = written_by(&index, function)? {
            entry_points.insert(entry.string(2)?, written);
        }
    }
    Ok(entry_points)
}

fn written_by(index: &Index, function: Id) -> Result<Option<Vec<Descriptor>>> {
    let mut pointers = HashMap::new();
    for (id, variable) in index.variables_used_by(function)? {
        pointers.extend(descriptor(index, id, variable)?.map(|descriptor| (id, descriptor)));
    }
    let mut other_uses = Vec::new();
    for instruction in index.function(function)? {
        match instruction.op() {
            Some(Op::FunctionCall) => return Ok(None),
            Some(Op::AccessChain | Op::InBoundsAccessChain | Op::CopyObject) => {
                let [_, result, base] = instruction.first()?;
                if let Some(&descriptor) = pointers.get(&base) {
                    pointers.insert(result, descriptor);
                }
            }
            Some(Op::Load | Op::ArrayLength | Op::CooperativeMatrixLoadKHR) => {}
            // Other uses are resolved last, because a phi may name a pointer from a later block.
            _ => other_uses.extend(possible_pointers(instruction)),
        }
    }
    let mut written: Vec<_> =
        other_uses.iter().filter_map(|id| pointers.get(id)).copied().collect();
    written.sort_unstable();
    written.dedup();
    Ok(Some(written))
}
