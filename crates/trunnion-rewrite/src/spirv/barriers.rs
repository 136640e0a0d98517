//! Fixes a data race in the shaders that `iree-compile` emits.
//!
//! The compiler may have some threads write workgroup memory in one `if` or loop, and other threads
//! read it in the next, with no barrier in between. That is correct only if those threads run in
//! lockstep.

use std::collections::{HashMap, HashSet};

use spirv::{MemorySemantics, Op, Scope, StorageClass};
use tracing::debug;

use super::uniform::uniform_loops;
use trunnion_formats::Result;
use trunnion_formats::spirv::index::{Index, possible_pointers};
use trunnion_formats::spirv::words::{HEADER_WORDS, Id, Instruction, damaged, emit, parse};

/// The index of the id bound in a module's header.
const BOUND: usize = 3;

/// The compiler nests at most one loop for each axis of a grid.
const MAX_LOOP_DEPTH: usize = 3;

/// Inserts a barrier after each top-level `if` or loop of an entry point that uses workgroup
/// memory, if later code uses workgroup memory too.
///
/// The body of a uniform loop, where a kernel with dynamic shapes has its code, is treated in the
/// same way. Barriers go nowhere else, because only these points are known to be reached by every
/// thread.
pub fn add_missing_barriers(words: &[u32]) -> Result<Vec<u32>> {
    let index = Index::new(words)?;
    let mut targets = HashSet::new();
    let is_int32 = |it: &&Instruction| it.operands.get(1) == Some(&32);
    let int32 = index.each(Op::TypeInt).find(is_int32);
    for entry in index.each(Op::EntryPoint) {
        let [_, function] = entry.first()?;
        let flow =
            Flow::new(&index, index.function(function)?, entry.string(2).unwrap_or_default());
        let blocks = flow.barrier_blocks(flow.first, &[]);
        if int32.is_none() && !blocks.is_empty() {
            flow.log_skipped("the module has no 32-bit integer type for a barrier's operands");
        }
        targets.extend(blocks);
    }
    let Some(int32) = int32.filter(|_| !targets.is_empty()) else {
        return Ok(words.into());
    };
    let mut out = words[..HEADER_WORDS].to_vec();
    out[BOUND] = out[BOUND].checked_add(2).ok_or_else(|| damaged("the module has too many ids"))?;
    let scope = words[BOUND];
    let semantics = scope + 1;
    let order = MemorySemantics::ACQUIRE_RELEASE | MemorySemantics::WORKGROUP_MEMORY;
    let mut needs_barrier = false;
    for (position, instruction) in parse(words)?.1.into_iter().enumerate() {
        if position == index.preamble.len() {
            emit(&mut out, Op::Constant, &[int32.operands[0], scope, Scope::Workgroup as u32]);
            emit(&mut out, Op::Constant, &[int32.operands[0], semantics, order.bits()]);
        }
        if !matches!(instruction.op(), Some(Op::Phi | Op::Line | Op::NoLine)) {
            if needs_barrier {
                emit(&mut out, Op::ControlBarrier, &[scope, scope, semantics]);
            }
            needs_barrier = label(&instruction).is_some_and(|label| targets.contains(&label));
        }
        instruction.copy_to(&mut out);
    }
    Ok(out)
}

fn label(instruction: &Instruction) -> Option<Id> {
    instruction.operands.first().copied().filter(|_| instruction.op() == Some(Op::Label))
}

#[derive(Default)]
struct Block {
    /// The labels that the block branches to. For a switch this also holds the case literals.
    successors: Vec<Id>,
    /// The merge block of the `if` or loop that this block starts.
    merge: Option<Id>,
    uses_memory: bool,
    /// Whether the block has a workgroup barrier before any use of workgroup memory.
    starts_with_barrier: bool,
    has_barrier: bool,
    returns: bool,
}

/// The control-flow graph of one entry point.
struct Flow {
    /// The entry point's name, for the log.
    kernel: String,
    first: Option<Id>,
    blocks: HashMap<Id, Block>,
    /// The first body block of each uniform loop, by the loop's header.
    uniform_loops: HashMap<Id, Id>,
}

impl Flow {
    fn new(index: &Index, function: &[Instruction], kernel: String) -> Self {
        let shared =
            index.variables.iter().filter(|(_, v)| v.class == Some(StorageClass::Workgroup));
        let mut pointers: HashSet<Id> = shared.map(|(&id, _)| id).collect();
        let mut blocks = HashMap::<Id, Block>::new();
        let mut current = None;
        for instruction in function {
            current = label(instruction).or(current);
            let Some(block) = current.map(|label| blocks.entry(label).or_default()) else {
                continue;
            };
            match (instruction.op(), instruction.operands) {
                (Some(Op::SelectionMerge | Op::LoopMerge), &[merge, ..]) => {
                    block.merge = Some(merge)
                }
                (Some(Op::Branch), &[to]) => block.successors = vec![to],
                (Some(Op::BranchConditional), &[_, yes, no, ..]) => {
                    block.successors = vec![yes, no]
                }
                (Some(Op::Switch), [_, targets @ ..]) => block.successors = targets.into(),
                (Some(Op::Return), _) => block.returns = true,
                (Some(Op::ControlBarrier), &[threads, ..]) => {
                    let is_workgroup_wide = index.integer(threads) == Some(Scope::Workgroup as u64);
                    block.starts_with_barrier |= is_workgroup_wide && !block.uses_memory;
                    block.has_barrier = true;
                }
                (Some(Op::AccessChain | Op::InBoundsAccessChain), &[_, result, base, ..]) => {
                    pointers.extend(pointers.contains(&base).then_some(result));
                }
                _ => {
                    let mut used = possible_pointers(instruction).iter();
                    block.uses_memory |= used.any(|id| pointers.contains(id));
                }
            }
        }
        let uniform_loops = if pointers.is_empty() {
            HashMap::new()
        } else {
            uniform_loops(index, function, &kernel)
        };
        Self { kernel, first: function.iter().find_map(label), blocks, uniform_loops }
    }

    fn log_skipped(&self, reason: &str) {
        debug!(kernel = self.kernel, reason, "barrier insertion skipped");
    }

    /// Returns the blocks that must start with a barrier, in the code from `first` on. If
    /// `enclosing` lists any loop headers, `first` is the body of the last of those loops.
    fn barrier_blocks(&self, first: Option<Id>, enclosing: &[Id]) -> Vec<Id> {
        let mut targets = Vec::new();
        let mut nested = Vec::new();
        // The end of the last region that used workgroup memory. It needs a barrier only if
        // another such region follows.
        let mut candidate = None;
        let mut next = first;
        let mut seen: HashSet<_> = enclosing.iter().copied().collect();
        while let Some(start) = next.filter(|&label| seen.insert(label))
            && let Some(block) = self.blocks.get(&start)
        {
            let region = self.region(start, block.merge);
            let uses_memory = region.iter().any(|block| block.uses_memory);
            if block.starts_with_barrier {
                candidate = None;
            }
            if uses_memory {
                targets.extend(std::mem::replace(&mut candidate, block.merge));
            }
            // A thread that returns, or continues to the next iteration, would miss a later
            // barrier.
            let continues = |it: &Block| it.successors.iter().any(|to| enclosing.contains(to));
            if region.iter().any(|it| it.returns || (block.merge.is_some() && continues(it))) {
                if block.merge.is_some() && self.blocks.values().any(|it| it.uses_memory) {
                    self.log_skipped("some threads may return or continue before a later barrier");
                }
                candidate = None;
                break;
            }
            // The compiler has already synchronized any region that contains a barrier.
            if !region.iter().any(|block| block.has_barrier) {
                let may_race = || region.iter().filter(|block| block.uses_memory).count() > 1;
                match self.uniform_loops.get(&start) {
                    Some(&body) if enclosing.len() < MAX_LOOP_DEPTH => {
                        nested.extend(
                            self.barrier_blocks(Some(body), &[enclosing, &[start]].concat()),
                        );
                    }
                    Some(_) if may_race() => {
                        self.log_skipped("uniform loops are nested too deeply")
                    }
                    None if may_race() => self.log_skipped(
                        "workgroup memory is used in a branch or loop that may not be uniform",
                    ),
                    _ => {}
                }
            }
            next = match block.successors[..] {
                [only] => block.merge.or(Some(only)),
                _ => block.merge,
            };
        }
        // In a loop, the next iteration's first region follows this iteration's last.
        if !enclosing.is_empty() && !targets.is_empty() {
            targets.extend(candidate);
        }
        [targets, nested].concat()
    }

    /// Returns the blocks from `start` up to but excluding `end`, or only `start` if there is no
    /// `end`.
    fn region(&self, start: Id, end: Option<Id>) -> Vec<&Block> {
        let mut seen: HashSet<_> = end.into_iter().chain([start]).collect();
        let mut region = Vec::new();
        let mut pending = vec![start];
        while let Some(label) = pending.pop() {
            let Some(block) = self.blocks.get(&label) else { continue };
            region.push(block);
            pending.extend(block.successors.iter().filter(|&&to| end.is_some() && seen.insert(to)));
        }
        region
    }
}
