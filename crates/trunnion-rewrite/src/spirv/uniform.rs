//! Finds the loops that all threads of a workgroup run the same number of times.

use std::collections::{HashMap, HashSet};

use spirv::{BuiltIn, Decoration, Op, StorageClass};

use trunnion_formats::spirv::index::Index;
use trunnion_formats::spirv::words::{Id, Instruction};

/// Code that needs more passes than this to settle is taken to have no uniform loops.
const MAX_PASSES: usize = 16;

/// For the header of each such loop in `function`, the first block of its body.
///
/// Only a loop whose one exit is the test in its header counts. That is the form that the compiler
/// emits.
pub(super) fn uniform_loops(index: &Index, function: &[Instruction]) -> HashMap<Id, Id> {
    let code = function.split_last().map_or(function, |(_end, code)| code);
    let blocks: Vec<_> = code.chunk_by(|_, next| next.op() != Some(Op::Label)).collect();
    let loops = simple_loops(&blocks);
    let is_uniform = |id: Id, class: Option<StorageClass>| {
        let built_in = index.decorations.value(id, Decoration::BuiltIn).and_then(BuiltIn::from_u32);
        class == Some(StorageClass::PushConstant)
            || matches!(built_in, Some(BuiltIn::WorkgroupId | BuiltIn::NumWorkgroups))
    };
    let variables = index.variables.iter();
    let mut varying: HashSet<Id> =
        variables.filter(|&(&id, one)| !is_uniform(id, one.class)).map(|(&id, _)| id).collect();
    for _ in 0..MAX_PASSES {
        let known = varying.len();
        for block in &blocks {
            let condition = label_of(block).and_then(|label| loops.get(&label)).map(|it| it.0);
            for instruction in *block {
                let &[kind, result, ref operands @ ..] = instruction.operands else { continue };
                let is_varying = match instruction.op() {
                    // Only a choice between one entry and the next round is the same for all.
                    Some(Op::Phi) => {
                        operands.len() != 4 || condition.is_none_or(|it| varying.contains(&it))
                    }
                    _ => !follows_from_operands(instruction),
                };
                if index.types.get(kind).is_ok()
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
    HashMap::new()
}

fn label_of(block: &[Instruction]) -> Option<Id> {
    let first = block.first().filter(|first| first.op() == Some(Op::Label))?;
    first.operands.first().copied()
}

/// For the header of each loop whose one exit is its test, the condition and the first block of the
/// body.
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

/// Whether threads that give an instruction equal operands get equal results.
fn follows_from_operands(instruction: &Instruction) -> bool {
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
