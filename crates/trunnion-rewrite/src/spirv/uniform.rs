//! Finds uniform loops: those that every thread of a workgroup runs the same number of times.

use std::collections::{HashMap, HashSet};

use spirv::{BuiltIn, Decoration, Op, StorageClass};
use tracing::debug;

use trunnion_formats::spirv::index::Index;
use trunnion_formats::spirv::words::{Id, Instruction};

/// If the analysis has not converged after this many passes, no loop is treated as uniform.
const MAX_PASSES: usize = 16;

/// Returns the first body block of each uniform loop in `function`, by the loop's header. `kernel`
/// names the function in the log.
///
/// Only loops whose sole exit is the test in their header are considered, which is the form that
/// the compiler emits.
pub(super) fn uniform_loops(
    index: &Index,
    function: &[Instruction],
    kernel: &str,
) -> HashMap<Id, Id> {
    let code = function.split_last().map_or(function, |(_end, code)| code);
    let blocks: Vec<_> = code.chunk_by(|_, next| next.op() != Some(Op::Label)).collect();
    let loops = simple_loops(&blocks);
    let is_uniform = |id: Id, class: Option<StorageClass>| {
        let built_in = index.decorations.value(id, Decoration::BuiltIn).and_then(BuiltIn::from_u32);
        class == Some(StorageClass::PushConstant)
            || matches!(built_in, Some(BuiltIn::WorkgroupId | BuiltIn::NumWorkgroups))
    };
    let variables = index.variables.iter();
    let mut varying: HashSet<Id> = variables
        .filter(|&(&id, variable)| !is_uniform(id, variable.class))
        .map(|(&id, _)| id)
        .collect();
    for _ in 0..MAX_PASSES {
        let known = varying.len();
        for block in &blocks {
            let condition = label_of(block).and_then(|label| loops.get(&label)).map(|it| it.0);
            for instruction in *block {
                let &[type_id, result, ref operands @ ..] = instruction.operands else { continue };
                let is_varying = match instruction.op() {
                    // A phi is uniform only in the header of a uniform loop, where it chooses
                    // between one entry edge and the back edge.
                    Some(Op::Phi) => {
                        operands.len() != 4 || condition.is_none_or(|it| varying.contains(&it))
                    }
                    _ => !preserves_uniformity(instruction),
                };
                if index.types.get(type_id).is_ok()
                    && (is_varying || operands.iter().any(|id| varying.contains(id)))
                {
                    varying.insert(result);
                }
            }
        }
        if varying.len() == known {
            let uniform = loops.into_iter().filter(|(_, (it, _))| !varying.contains(it));
            return uniform.map(|(header, (_, body))| (header, body)).collect();
        }
    }
    debug!(kernel, reason = "the analysis did not converge", "search for uniform loops skipped");
    HashMap::new()
}

fn label_of(block: &[Instruction]) -> Option<Id> {
    let first = block.first().filter(|first| first.op() == Some(Op::Label))?;
    first.operands.first().copied()
}

/// Returns the condition and the first body block of each loop whose sole exit is its test, by the
/// loop's header.
fn simple_loops(blocks: &[&[Instruction]]) -> HashMap<Id, (Id, Id)> {
    let mut mentions = HashMap::<Id, usize>::new();
    let branches = blocks.iter().filter_map(|block| block.last());
    for &id in branches.flat_map(|branch| branch.operands) {
        *mentions.entry(id).or_default() += 1;
    }
    let simple = |block: &&[Instruction]| {
        let [.., merge, branch] = block else { return None };
        match (merge.op()?, merge.operands, branch.op()?, branch.operands) {
            (Op::LoopMerge, &[end, ..], Op::BranchConditional, &[condition, body, exit])
                if exit == end && mentions.get(&end) == Some(&1) =>
            {
                Some((label_of(block)?, (condition, body)))
            }
            _ => None,
        }
    };
    blocks.iter().filter_map(simple).collect()
}

/// Returns whether an instruction's result is uniform whenever its operands are.
fn preserves_uniformity(instruction: &Instruction) -> bool {
    use Op::*;
    matches!(
        instruction.op(),
        Some(
            AccessChain
                | InBoundsAccessChain
                | Load
                | CompositeExtract
                | ExtInst
                | Select
                | UConvert
                | SConvert
                | SNegate
                | IAdd
                | ISub
                | IMul
                | SDiv
                | UDiv
                | SRem
                | SMod
                | UMod
                | ShiftLeftLogical
                | ShiftRightLogical
                | ShiftRightArithmetic
                | BitwiseAnd
                | BitwiseOr
                | BitwiseXor
                | LogicalAnd
                | LogicalOr
                | LogicalNot
                | IEqual
                | INotEqual
                | SLessThan
                | SLessThanEqual
                | SGreaterThan
                | SGreaterThanEqual
                | ULessThan
                | ULessThanEqual
                | UGreaterThan
                | UGreaterThanEqual
        )
    )
}
