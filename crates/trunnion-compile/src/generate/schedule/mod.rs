//! Decides which nodes are stored in memory, and so divides the graph into kernels.
//!
//! Each kernel stores one node, its *root*, and computes the nodes below the root down to other
//! stored nodes. The nodes are visited from the outputs back, so that all the uses of a node are
//! known when it is placed.

mod epilogue;
mod launches;
mod uses;

use std::collections::{BTreeSet, HashMap, HashSet};

pub use epilogue::Epilogue;
use epilogue::Epilogues;
use uses::{Reuse, Use, source_uses};

use super::graph::{Graph, MAX_UNSPLIT_LENGTH, NodeId, Op};
use super::index::{Index, axes_of, expand_all, select};
use crate::mlir::{Instruction, Operator, visit_instructions};

/// The most stored nodes that a kernel reads, which keeps its bindings within every API's limit.
const MAX_INPUTS: usize = 14;
/// Bounds the size of a kernel, and the depth of the recursion that emits it.
const MAX_FUSED_NODES: usize = 400;
const MAX_FUSED_REDUCTIONS: usize = 6;
/// The most times that one kernel computes a costly node, at different indices.
const MAX_DISTINCT_USES: usize = 4;
/// A node that costs at most this much is computed again wherever it is needed.
const CHEAP: u64 = 6;
/// The same for a node that is only broadcast, which the kernel can mostly hoist from its loops.
const CHEAP_TO_BROADCAST: u64 = 48;
/// A GPU repeats a reduction to one value in each kernel that needs it, up to this length. That is
/// quicker than another launch.
const MAX_REPEATED_REDUCTION: i64 = 4096;
const MINOR_REDUCTION_RATIO: i64 = 64;
/// A larger constant is not computed ahead of time from smaller ones.
const MAX_PRECOMPUTED_EXPANSION: i64 = 1 << 22;

/// The nodes that are computed together, without passing through memory.
pub struct Group {
    pub root: NodeId,
    pub work: Work,
    /// The nodes that the kernel reads, and that are not placed yet or are stored.
    inputs: BTreeSet<NodeId>,
    node_count: usize,
}

pub enum Work {
    /// Elementwise work, with reductions along each row.
    Loops(Loops),
    /// A product or attention, with the root as its epilogue.
    Tiled(Epilogue),
}

#[derive(Default)]
pub struct Loops {
    /// Each reduction with its index in the root's coordinates. Sources come first.
    pub reductions: Vec<(NodeId, Vec<Index>)>,
    /// The root's axes that the reductions depend on. `None` if there are no reductions.
    pub rows: Option<BTreeSet<usize>>,
}

/// What it costs to compute one element of a node from stored nodes.
#[derive(Clone, Copy)]
struct Cost {
    total: u64,
    without_reductions: u64,
}

struct Scheduler<'g> {
    graph: &'g Graph,
    epilogues: &'g Epilogues,
    /// The nodes that are stored in any case.
    stored: &'g HashSet<NodeId>,
    costs: HashMap<NodeId, Cost>,
    uses: HashMap<NodeId, Vec<Use>>,
    groups: Vec<Group>,
}

/// Returns the groups of each launch that helps to store `results`, in an order in which they can
/// run.
pub fn schedule(graph: &Graph, results: &HashSet<NodeId>) -> Vec<Vec<Group>> {
    let order = graph.sorted(results.iter().copied().collect::<BTreeSet<_>>());
    let epilogues = Epilogues::find(graph, &order, results);
    let mut stored: HashSet<_> = results.iter().chain(epilogues.by_root.keys()).copied().collect();
    let run = |stored: &HashSet<NodeId>| {
        let (costs, uses, groups) = Default::default();
        let mut scheduler = Scheduler { graph, epilogues: &epilogues, stored, costs, uses, groups };
        order.iter().for_each(|&id| scheduler.add_cost(id));
        order.iter().rev().for_each(|&id| scheduler.place(id));
        scheduler.groups.reverse();
        scheduler.groups
    };
    // What reads a reduction is cheap once the reduction is known to be stored.
    let reduces_rows = |group: &Group| match &group.work {
        Work::Loops(loops) => {
            loops.reductions.iter().any(|&(id, _)| id == group.root || !is_repeatable(graph, id))
        }
        Work::Tiled(_) => false,
    };
    let roots: Vec<_> =
        run(&stored).into_iter().filter(reduces_rows).map(|group| group.root).collect();
    stored.extend(roots);
    launches::combine(graph, run(&stored))
}

/// The cost of a node's own arithmetic.
fn own_cost(op: &Op) -> u64 {
    let Op::Map(map) = op else { return u64::from(!op.is_view() && !matches!(op, Op::Fill(_))) };
    let mut cost = 0;
    visit_instructions(&map.body.instructions, &mut |instruction| {
        cost += match instruction {
            // Neither AVX2 nor a GPU converts 64-bit integers at full speed.
            Instruction::Compute {
                operator: Operator::Convert("sitofp" | "uitofp"),
                operands,
                ..
            } if operands[0].element.bits() == 64 => 8,
            Instruction::Counter { .. }
            | Instruction::Compute { operator: Operator::Convert(_), .. } => 0,
            Instruction::Compute { operator: Operator::Plain(name), .. }
                if name.contains("math.") || name.contains("div") || name.contains("rem") =>
            {
                8
            }
            Instruction::Compute { .. } | Instruction::Extract { .. } => 1,
            Instruction::Loop(_) => 100,
        }
    });
    cost
}

fn is_repeatable(graph: &Graph, reduction: NodeId) -> bool {
    let Op::Reduce { terms, .. } = graph[reduction].op else { return false };
    graph.machine.is_gpu()
        && graph[reduction].size().is(1)
        && graph[terms].size().known().is_some_and(|length| length <= MAX_REPEATED_REDUCTION)
}

impl Scheduler<'_> {
    fn add_cost(&mut self, id: NodeId) {
        const LOAD: Cost = Cost { total: 1, without_reductions: 1 };
        let node = &self.graph[id];
        let own = own_cost(&node.op);
        let mut cost = Cost { total: own, without_reductions: own };
        for source in node.op.sources().into_iter().collect::<BTreeSet<_>>() {
            let is_precomputed = self.graph[source].is_constant && !node.is_constant;
            let mut part = if self.stored.contains(&source) || is_precomputed {
                LOAD
            } else {
                self.costs[&source]
            };
            // A kernel computes a single value once, outside its loops.
            if self.graph[source].size().is(1) && part.total < u64::MAX && !node.size().is(1) {
                part.total = 0;
            }
            cost.total = cost.total.saturating_add(part.total);
            cost.without_reductions =
                cost.without_reductions.saturating_add(part.without_reductions);
        }
        if matches!(node.op, Op::Reduce { .. }) {
            let total = if is_repeatable(self.graph, id) { cost.total } else { u64::MAX };
            cost = Cost { total, without_reductions: 1 };
        }
        self.costs.insert(id, cost);
    }

    fn place(&mut self, id: NodeId) {
        let graph = self.graph;
        let node = &graph[id];
        let uses = self.uses.remove(&id).unwrap_or_default();
        if matches!(node.op, Op::Input(_) | Op::Constant(_)) {
            return;
        }
        let is_fused = node.is_transient || self.epilogues.members.contains(&id);
        let is_inlined = !self.stored.contains(&id) && (is_fused || self.inlines(id, &uses));
        let uses = if is_inlined { uses } else { vec![self.start_group(id)] };
        for own in uses {
            let group = &mut self.groups[own.group];
            group.inputs.remove(&id);
            group.node_count += 1;
            if let (Work::Loops(loops), Op::Reduce { .. }, Some(index)) =
                (&mut group.work, &node.op, &own.index)
            {
                loops.reductions.insert(0, (id, index.clone()));
                loops.rows = loops.rows.take().or_else(|| axes_of(index));
            }
            for (source, inner) in source_uses(graph, id, &own) {
                group.inputs.extend((!matches!(graph[source].op, Op::Fill(_))).then_some(source));
                inner.add_to(self.uses.entry(source).or_default());
            }
        }
    }

    fn start_group(&mut self, root: NodeId) -> Use {
        let epilogue = self.epilogues.by_root.get(&root).cloned();
        let work = epilogue.map_or_else(|| Work::Loops(Loops::default()), Work::Tiled);
        self.groups.push(Group { root, work, inputs: BTreeSet::new(), node_count: 0 });
        Use::of_root(self.groups.len() - 1, self.graph[root].coordinates())
    }

    /// Whether the kernels that use a node compute it themselves.
    fn inlines(&self, id: NodeId, uses: &[Use]) -> bool {
        let graph = self.graph;
        let node = &graph[id];
        let groups: BTreeSet<_> = uses.iter().map(|it| it.group).collect();
        let groups = || groups.iter().map(|&group| &self.groups[group]);
        if matches!(node.op, Op::Fill(_)) {
            return true;
        }
        let has_room = groups().all(|group| group.node_count < MAX_FUSED_NODES);
        if node.op.is_view() || matches!(node.op, Op::Extend { .. }) {
            return has_room || node.is_constant;
        }
        let sources = node.op.sources();
        let distinct = sources.iter().map(|&it| graph.below_views(it, &graph[it].coordinates()).0);
        let added = distinct.collect::<BTreeSet<_>>().len().saturating_sub(1);
        let fits = |group: &Group| {
            (added == 0 || group.inputs.len() + added <= MAX_INPUTS)
                && graph[group.root].origin.section == node.origin.section
        };
        if !has_room || !groups().all(fits) {
            return false;
        }
        if node.is_constant && groups().any(|group| !graph[group.root].is_constant) {
            let largest = sources.iter().map(|&it| graph[it].size().estimate()).max();
            if largest.is_some_and(|largest| {
                node.size().estimate() <= largest.max(MAX_PRECOMPUTED_EXPANSION)
            }) {
                return false;
            }
        }
        if matches!(node.op, Op::Reduce { .. }) {
            let is_shared = groups().count() > 1;
            return uses.len() == groups().count()
                && (!is_shared || is_repeatable(self.graph, id))
                && uses.iter().all(|it| self.fuses_reduction(id, it));
        }
        let cost = self.costs[&id];
        // Padding and concatenation only choose between their sources, which are placed later.
        let total = match &node.op {
            Op::Pieces { parts, .. } if parts.len() == 1 => 0,
            _ => cost.total,
        };
        let reuse = uses.iter().map(Use::reuse).max().unwrap_or(Reuse::Once);
        let is_local = groups().count() == 1 && uses.len() <= MAX_DISTINCT_USES;
        total <= CHEAP
            || match reuse {
                Reuse::Once => is_local,
                Reuse::Broadcast if node.size().is(1) && total < u64::MAX => {
                    cost.without_reductions <= CHEAP_TO_BROADCAST
                }
                // On a CPU, a small kernel costs less than work that may stay in the inner loop.
                Reuse::Broadcast if !graph.machine.is_gpu() && total < u64::MAX => false,
                Reuse::Broadcast => is_local && cost.without_reductions <= CHEAP_TO_BROADCAST,
                Reuse::Heavy => false,
            }
    }

    /// Whether a kernel can compute a reduction once for each of its rows.
    fn fuses_reduction(&self, id: NodeId, own: &Use) -> bool {
        let group = &self.groups[own.group];
        let (Work::Loops(loops), Some(index), false) = (&group.work, &own.index, own.is_guarded)
        else {
            return false;
        };
        let (Some(axes), Op::Reduce { terms, .. }) =
            (axes_of(&expand_all(index)), &self.graph[id].op)
        else {
            return false;
        };
        if loops.reductions.len() >= MAX_FUSED_REDUCTIONS {
            return false;
        }
        let root = &self.graph[group.root];
        let rows = Index::product(&select(&root.shape, &axes.iter().copied().collect::<Vec<_>>()));
        let has_same_rows = loops.rows.as_ref().is_none_or(|rows| *rows == axes);
        if !has_same_rows {
            return is_repeatable(self.graph, id);
        }
        // With few rows and much work in each, one workgroup for each row would be too few.
        let work = root.size().estimate().max(self.graph[*terms].size().estimate());
        let is_serial = rows.known().is_some_and(|rows| match root.size().known() {
            Some(size) => size > rows && rows < 32 && work / rows.max(1) > MAX_UNSPLIT_LENGTH,
            None => rows == 1,
        });
        // A short reduction saves too little to tie the kernel's work to its rows.
        let is_minor = !is_repeatable(self.graph, id)
            && self.graph[*terms].size().estimate()
                < root.size().estimate() / MINOR_REDUCTION_RATIO;
        rows == self.graph[id].size() && !is_serial && !is_minor
    }
}
