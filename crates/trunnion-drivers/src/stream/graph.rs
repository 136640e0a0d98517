//! A run of commands as one graph, whose nodes are updated when their commands change.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use trunnion_hal::Result;
use trunnion_hal::backend::{Address, Command, Program};

use super::gpu::{Handle, Owned};
use super::operation::Operation;
use super::published::PublishedTable;
use super::queue::Queue;
use super::resolve::resolve;
use super::vendor::Vendor;

pub(super) struct Graph<V: Vendor> {
    /// The graph's range of the program's commands. None of them is standalone.
    commands: Range<usize>,
    /// The node of each command in that range, or `None` for a barrier.
    nodes: Vec<Option<Node<V>>>,
    /// The indices in `nodes` that need an update. The capacity suffices for every node.
    stale: Vec<usize>,
    instance: Owned<V, V::Instance>,
    /// Kept because an update names a node of the graph that the instance was made from.
    _graph: Owned<V, V::Graph>,
}

struct Node<V: Vendor> {
    native: Handle<V::Node>,
    is_stale: bool,
}

impl<V: Vendor> Graph<V> {
    /// Builds and instantiates a graph. Commands between two barriers become parallel branches.
    ///
    /// # Safety
    ///
    /// The program's kernels must outlive the graph.
    pub(super) unsafe fn build(
        queue: &Queue<V>,
        program: &Program,
        commands: Range<usize>,
        table: &[Address],
    ) -> Result<Self> {
        let gpu = &queue.gpu;
        let mut graph = gpu.create_graph()?;
        // Whether the node that was added last keeps shared memory from most multiprocessors.
        let mut follows_wide_kernel = false;
        // `is_chained` means that `after` is one kernel node, which has no other successor.
        let mut add = |after: &[Handle<V::Node>], command: Option<&Command>, is_chained: bool| {
            // SAFETY: `after` holds nodes of this graph, and the caller keeps the kernels loaded.
            let mut add = |operation: Option<Operation<'_, V>>| unsafe {
                let launch =
                    if let Some(Operation::Launch(it)) = &operation { Some(it) } else { None };
                let would_gather =
                    follows_wide_kernel && launch.is_some_and(|it| it.kernel.has_large_tiles());
                follows_wide_kernel = launch.is_some_and(|it| it.is_wide_without_tiles());
                match (after, &operation) {
                    (&[from], Some(Operation::Launch(it)))
                        if is_chained && it.kernel.starts_early(it.grid) && !would_gather =>
                    {
                        let node = gpu.add_node(&mut graph, &[], operation)?;
                        gpu.add_programmatic_edge(graph.raw(), [from.0, node.0])?;
                        queue.programmatic_edges.fetch_add(1, Relaxed);
                        Ok(node)
                    }
                    _ => gpu.add_node(&mut graph, after, operation),
                }
            };
            match command {
                Some(command) => resolve(command, table, None, |operation| add(Some(operation))),
                None => add(None),
            }
        };
        let mut nodes = Vec::with_capacity(commands.len() + 1);
        let mut before = Vec::new();
        for stage in program.commands()[commands.clone()].split(|c| matches!(c, Command::Barrier)) {
            let width = stage.len().min(V::GRAPHS.branches);
            // If both stages are wide, a join node needs fewer edges than linking all to all.
            if before.len() * width > before.len() + width {
                before = vec![add(&before, None, false)?];
            }
            // The commands are assigned to the branches round-robin.
            let mut added = Vec::with_capacity(stage.len());
            for (index, command) in stage.iter().enumerate() {
                let after =
                    index.checked_sub(width).map_or(&before[..], |last| &added[last..=last]);
                added.push(add(after, Some(command), width == 1 || index >= width)?);
            }
            let fresh = |&native| Some(Node { native, is_stale: false });
            nodes.extend(added.iter().map(fresh));
            nodes.push(None);
            if width > 0 {
                before = added.split_off(stage.len() - width);
            }
        }
        let instance = gpu.instantiate(&graph)?;
        let stale = Vec::with_capacity(nodes.len());
        tracing::debug!("built a graph of {} commands", commands.len());
        queue.graphs_built.fetch_add(1, Relaxed);
        Ok(Self { commands, nodes, stale, instance, _graph: graph })
    }

    pub(super) fn commands(&self) -> Range<usize> {
        self.commands.clone()
    }

    /// Marks the nodes of these commands as needing an update. `commands` must be sorted.
    pub(super) fn mark_stale(&mut self, commands: &[u32]) {
        for index in indices_within(commands, self.commands()) {
            let position = index - self.commands.start;
            if let Some(node) = &mut self.nodes[position]
                && !node.is_stale
            {
                node.is_stale = true;
                self.stale.push(position);
            }
        }
    }

    pub(super) fn stale_nodes(&self) -> usize {
        self.stale.len()
    }

    /// Updates the stale nodes. After a failure, the nodes that were not updated are still stale.
    ///
    /// # Safety
    ///
    /// As for [`Segments::run`](super::segments::Segments::run).
    pub(super) unsafe fn refresh(
        &mut self,
        queue: &Queue<V>,
        program: &Program,
        table: &[Address],
        published: Option<&PublishedTable<V>>,
    ) -> Result<()> {
        while let Some(&position) = self.stale.last() {
            if let Some(node) = &mut self.nodes[position] {
                let index = self.commands.start + position;
                let command = &program.commands()[index];
                // SAFETY: the node was made from a command of the same kind and kernel, in the
                // graph that this instance was made from.
                let update = |operation: Operation<'_, V>| unsafe {
                    queue.gpu.update_node(&mut self.instance, node.native, operation)
                };
                match published.and_then(|published| published.table_dispatch(index, command)) {
                    Some(table_kernel) => table_kernel.resolve(update),
                    None => resolve(command, table, None, update),
                }?;
                node.is_stale = false;
                queue.nodes_updated.fetch_add(1, Relaxed);
            }
            self.stale.pop();
        }
        Ok(())
    }

    /// # Safety
    ///
    /// As for [`Gpu::launch`](super::gpu::Gpu::launch).
    pub(super) unsafe fn launch(&mut self, queue: &Queue<V>) -> Result<()> {
        // SAFETY: the caller guarantees that each node's operation is sound and stays valid.
        unsafe { queue.gpu.launch(&queue.stream, &mut self.instance) }
    }
}

/// Returns those of the sorted `indices` that are in `range`.
pub(super) fn indices_within(indices: &[u32], range: Range<usize>) -> impl Iterator<Item = usize> {
    let first = indices.partition_point(|&index| (index as usize) < range.start);
    indices[first..].iter().map(|&index| index as usize).take_while(move |&it| it < range.end)
}
