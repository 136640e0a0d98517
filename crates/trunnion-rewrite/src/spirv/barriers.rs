//! Mends a race in the compiler's shaders.
//!
//! The compiler may have some threads fill workgroup memory in one `if` or loop, and others read it
//! in the next, with no barrier between. That works only while those threads run in lock step.

use std::collections::{HashMap, HashSet};

use spirv::{MemorySemantics, Op, Scope, StorageClass};

use super::uniform::uniform_loops;
use trunnion_formats::Result;
use trunnion_formats::spirv::index::{Index, possible_pointers};
use trunnion_formats::spirv::words::{HEADER_WORDS, Id, Instruction, damaged, emit, parse};

/// The place in the header of the number that all ids are below.
const BOUND: usize = 3;

/// The compiler nests at most one loop for each axis of a grid.
const MAX_LOOP_DEPTH: usize = 3;

/// Puts a barrier after each outermost `if` or loop of an entry point that uses workgroup memory,
/// where later code uses that too. The same goes for the body of a loop that all threads run alike,
/// which is where a kernel with dynamic shapes has its code. Those are the places that every thread
/// is known to reach.
pub fn add_missing_barriers(words: &[u32]) -> Result<Vec<u32>> {
    let index = Index::new(words)?;
    let mut places = HashSet::new();
    for entry in index.each(Op::EntryPoint) {
        let [_, function] = entry.first()?;
        let flow = Flow::new(&index, index.function(function)?);
        places.extend(flow.places(flow.first, &[]));
    }
    let is_word = |it: &&Instruction| it.operands.get(1) == Some(&32);
    let Some(word) = index.each(Op::TypeInt).find(is_word).filter(|_| !places.is_empty()) else {
        return Ok(words.into());
    };
    let mut out = words[..HEADER_WORDS].to_vec();
    out[BOUND] = out[BOUND].checked_add(2).ok_or_else(|| damaged("it has too many ids"))?;
    let (scope, semantics) = (words[BOUND], words[BOUND] + 1);
    let order = MemorySemantics::ACQUIRE_RELEASE | MemorySemantics::WORKGROUP_MEMORY;
    let mut is_due = false;
    for (place, instruction) in parse(words)?.1.into_iter().enumerate() {
        if place == index.preamble.len() {
            emit(&mut out, Op::Constant, &[word.operands[0], scope, Scope::Workgroup as u32]);
            emit(&mut out, Op::Constant, &[word.operands[0], semantics, order.bits()]);
        }
        if !matches!(instruction.op(), Some(Op::Phi | Op::Line | Op::NoLine)) {
            if is_due {
                emit(&mut out, Op::ControlBarrier, &[scope, scope, semantics]);
            }
            is_due = label(&instruction).is_some_and(|label| places.contains(&label));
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
    /// It may hold literals too, which are no labels.
    successors: Vec<Id>,
    /// Where the `if` or loop that it starts comes to an end.
    merge: Option<Id>,
    uses_memory: bool,
    /// Whether it has a barrier before any use of workgroup memory.
    starts_in_step: bool,
    has_barrier: bool,
    returns: bool,
}

struct Flow {
    first: Option<Id>,
    blocks: HashMap<Id, Block>,
    /// The first block of the body of each uniform loop, by its header.
    uniform_loops: HashMap<Id, Id>,
}

impl Flow {
    fn new(index: &Index, function: &[Instruction]) -> Self {
        let shared =
            index.variables.iter().filter(|(_, v)| v.class == Some(StorageClass::Workgroup));
        let mut pointers: HashSet<Id> = shared.map(|(&id, _)| id).collect();
        let (mut blocks, mut current) = (HashMap::<Id, Block>::new(), None);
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
                    let is_for_all = index.integer(threads) == Some(Scope::Workgroup as u64);
                    block.starts_in_step |= is_for_all && !block.uses_memory;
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
        let uniform_loops =
            if pointers.is_empty() { HashMap::new() } else { uniform_loops(index, function) };
        Self { first: function.iter().find_map(label), blocks, uniform_loops }
    }

    /// The blocks to start with a barrier, in the code from `first` on. That is the body of the last
    /// of the `enclosing` loops, if there are any.
    fn places(&self, first: Option<Id>, enclosing: &[Id]) -> Vec<Id> {
        let (mut places, mut nested, mut unconfirmed) = (Vec::new(), Vec::new(), None);
        let (mut next, mut seen) = (first, enclosing.iter().copied().collect::<HashSet<_>>());
        while let Some(start) = next.filter(|&label| seen.insert(label))
            && let Some(block) = self.blocks.get(&start)
        {
            let region = self.region(start, block.merge);
            let uses_memory = region.iter().any(|block| block.uses_memory);
            if block.starts_in_step {
                unconfirmed = None;
            }
            if uses_memory {
                places.extend(std::mem::replace(&mut unconfirmed, block.merge));
            }
            // A thread that has returned, or gone on to the next round, would miss a barrier.
            let continues = |it: &Block| it.successors.iter().any(|to| enclosing.contains(to));
            if region.iter().any(|it| it.returns || (block.merge.is_some() && continues(it))) {
                unconfirmed = None;
                break;
            }
            // A loop that has barriers is one that the compiler has synchronized itself.
            if let Some(&body) = self.uniform_loops.get(&start)
                && enclosing.len() < MAX_LOOP_DEPTH
                && !region.iter().any(|block| block.has_barrier)
            {
                nested.extend(self.places(Some(body), &[enclosing, &[start]].concat()));
            }
            next = match block.successors[..] {
                [only] => block.merge.or(Some(only)),
                _ => block.merge,
            };
        }
        // The next round starts with the first of the regions again.
        if !enclosing.is_empty() && !places.is_empty() {
            places.extend(unconfirmed);
        }
        [places, nested].concat()
    }

    /// The blocks from `start` up to `end`, or the one block if it starts no `if` or loop.
    fn region(&self, start: Id, end: Option<Id>) -> Vec<&Block> {
        let mut seen: HashSet<_> = end.into_iter().chain([start]).collect();
        let (mut region, mut left) = (Vec::new(), vec![start]);
        while let Some(label) = left.pop() {
            let Some(block) = self.blocks.get(&label) else { continue };
            region.push(block);
            left.extend(block.successors.iter().filter(|&&to| end.is_some() && seen.insert(to)));
        }
        region
    }
}
