//! Reduces a module to one of its entry points.
//!
//! The variants of a generated kernel share a module. Vulkan's validation layer counts all of a
//! module's workgroup variables against the device's limit, and a driver may allocate them all.

use std::collections::BTreeSet;

use spirv::{Op, StorageClass};

use trunnion_formats::Result;
use trunnion_formats::spirv::function_of;
use trunnion_formats::spirv::index::Index;
use trunnion_formats::spirv::words::{HEADER_WORDS, Id, Instruction, parse};

/// Removes the other entry points, their functions, and the workgroup variables that the named
/// entry point does not use. A module with function calls is returned unchanged.
pub fn isolate(words: &[u32], entry_point: &str) -> Result<Vec<u32>> {
    let index = Index::new(words)?;
    let function = function_of(&index, entry_point)?;
    let own = index.function(function)?;
    if index.each(Op::EntryPoint).count() == 1
        || own.iter().any(|instruction| instruction.op() == Some(Op::FunctionCall))
    {
        return Ok(words.into());
    }
    let used = index.variables_used_by(function)?;
    let is_unused = |id: &Id| {
        let class = index.variables.get(id).and_then(|variable| variable.class);
        class == Some(StorageClass::Workgroup) && !used.contains_key(id)
    };
    // An instruction that can be decorated has its result second, after the result's type.
    let (_, instructions) = parse(words)?;
    let results = |instructions: &[Instruction]| -> BTreeSet<Id> {
        instructions.iter().filter_map(|it| it.operands.get(1).copied()).collect()
    };
    let [in_functions, in_own] = [&instructions[index.preamble.len()..], own].map(results);
    let is_removed = |id: &Id| {
        let is_global = index.variables.contains_key(id)
            || index.constants.contains_key(id)
            || index.types.get(*id).is_ok();
        is_unused(id) || (in_functions.contains(id) && !in_own.contains(id) && !is_global)
    };

    let mut out = words[..HEADER_WORDS].to_vec();
    for instruction in &index.preamble {
        let is_kept = match (instruction.op(), instruction.operands) {
            (Some(Op::EntryPoint), &[_, target, ..])
            | (Some(Op::ExecutionMode | Op::ExecutionModeId), &[target, ..]) => target == function,
            (Some(Op::Name), _) => false,
            (Some(Op::Decorate), [target, ..]) => !is_removed(target),
            (Some(Op::Variable), [_, id, ..]) => !is_unused(id),
            _ => true,
        };
        if is_kept {
            instruction.copy_to(&mut out);
        }
    }
    own.iter().for_each(|instruction| instruction.copy_to(&mut out));
    Ok(out)
}
