//! Keeps a call from changing the module's constants.
//!
//! IREE's compiler treats the result of an optimization barrier as a new value, and may update it
//! in place. If the barrier's operand is a constant, later calls and other models then see the
//! update.

use std::ops::Range;

use trunnion_formats::metadata::Access;

use super::Edit;
use crate::describe::Uses;
use crate::ir::{self, Operation};

const CONSTANT: &str = "!stream.resource<constant>";

/// Returns edits that pass a copy to each barrier whose constant operand is later written.
pub(super) fn copy_before_writes(module: &Operation, text: &str) -> Vec<Edit> {
    let functions: Vec<_> = module.children().filter(|it| it.name == "util.func").collect();
    let mut uses = None;
    let mut edits = Vec::new();
    for (index, function) in functions.iter().enumerate() {
        let operations = function.descendants();
        for barrier in operations.iter().filter(|it| it.name == "util.optimization_barrier") {
            let start = span_of(barrier.result, text).start;
            let line = text[start..].lines().next().unwrap_or_default();
            let types = line.split_once(" : ").and_then(|(_, types)| ir::signature(types));
            for (operand, _) in (barrier.operands.iter().zip(types.unwrap_or_default().0))
                .filter(|&(_, operand_type)| operand_type == CONSTANT)
            {
                let uses = uses.get_or_insert_with(|| Uses::new(&functions));
                if uses.access(index, operand) < Access::Write {
                    continue;
                }
                let name = format!("%private_copy{}", edits.len());
                let affinity = affinity_of_user(barrier, &operations);
                edits.push((start..start, copy(operand, &name, &affinity)));
                edits.push((span_of(operand, text), name));
            }
        }
    }
    edits
}

/// Returns the byte range of `part`, which must be a subslice of `text`.
fn span_of(part: &str, text: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - text.as_ptr().addr();
    start..start + part.len()
}

/// Returns the `on(...)` clause for the device that uses the barrier's results, or an empty string
/// if no user has an affinity.
fn affinity_of_user(barrier: &Operation, operations: &[&Operation]) -> String {
    let is_result = |operand: &&str| operand.split('#').next() == Some(barrier.result);
    let mut users = operations.iter().filter(|it| it.operands.iter().any(is_result));
    let affinity = users.find_map(|user| user.attribute("affinity"));
    affinity.map(|affinity| format!("on({affinity})")).unwrap_or_default()
}

/// Returns the operations that define `name` as a copy of `source`.
fn copy(source: &str, name: &str, affinity: &str) -> String {
    let resource = format!("{CONSTANT}{{{name}_size}}");
    format!(
        "{name}_zero = arith.constant 0 : index
         {name}_size = stream.resource.size {source} : {CONSTANT}
         {name}_new = stream.resource.alloc uninitialized {affinity} : {resource}
         {name}_done = stream.cmd.execute {affinity}
             with({source} as {name}_from: {resource}, {name}_new as {name}_to: {resource}) {{
           stream.cmd.copy {name}_from[{name}_zero], {name}_to[{name}_zero], {name}_size
             : {resource} -> {resource}
         }} => !stream.timepoint
         {name} = stream.timepoint.await {name}_done => {name}_new : {resource}
         "
    )
}
