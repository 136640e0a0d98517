//! A run of commands as one graph, whose nodes are updated when their commands change.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use trunnion_hal::Result;
use trunnion_hal::backend::{Address, Command, Program, Ticket};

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
    /// How many node updates `instance` has received.
    updates: usize,
    /// The previous instance, which is kept until this ticket has completed.
    retired: Option<(Ticket, Owned<V, V::Instance>)>,
    /// Kept because an update names a node of the graph that the instance was made from.
    graph: Owned<V, V::Graph>,
}

struct Node<V: Vendor> {
    native: Handle<V::Node>,
    is_stale: bool,
    /// Whether the node's operation has ever differed from its original in `graph`.
    was_updated: bool,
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
            let fresh = |&native| Some(Node { native, is_stale: false, was_updated: false });
            nodes.extend(added.iter().map(fresh));
            nodes.push(None);
            if width > 0 {
                before = added.split_off(stage.len() - width);
            }
        }
        let instance = gpu.instantiate(&graph)?;
        let stale = Vec::with_capacity(nodes.len());
        Ok(Self { commands, nodes, stale, instance, updates: 0, retired: None, graph })
    }

    /// Marks the nodes of these commands as needing an update. `commands` must be sorted.
    pub(super) fn mark_stale(&mut self, commands: &[u32]) {
        let first = commands.partition_point(|&index| (index as usize) < self.commands.start);
        for &index in commands[first..].iter().take_while(|&&i| (i as usize) < self.commands.end) {
            let position = index as usize - self.commands.start;
            if let Some(node) = &mut self.nodes[position]
                && !node.is_stale
            {
                (node.is_stale, node.was_updated) = (true, true);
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
        self.release_retired(queue, Some(Duration::ZERO))?;
        if self.updates + self.stale.len() > V::GRAPHS.updates {
            self.reinstantiate(queue)?;
        }
        while let Some(&position) = self.stale.last() {
            if let Some(node) = &mut self.nodes[position] {
                let index = self.commands.start + position;
                let command = &program.commands()[index];
                self.updates += 1;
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

    /// Replaces the instance, to free the memory that its updates hold. The new instance has the
    /// graph's original operations, so every node that was ever updated becomes stale.
    fn reinstantiate(&mut self, queue: &Queue<V>) -> Result<()> {
        // Wait for the previous retired instance, so that there are never more than two.
        self.release_retired(queue, None)?;
        tracing::debug!(
            "instantiating a graph again, to free the memory that its {} updates hold",
            self.updates
        );
        let old = std::mem::replace(&mut self.instance, queue.gpu.instantiate(&self.graph)?);
        (self.retired, self.updates) = (Some((queue.issued(), old)), 0);
        for (position, node) in self.nodes.iter_mut().enumerate() {
            if let Some(node @ Node { is_stale: false, was_updated: true, .. }) = node {
                node.is_stale = true;
                self.stale.push(position);
            }
        }
        Ok(())
    }

    fn release_retired(&mut self, queue: &Queue<V>, timeout: Option<Duration>) -> Result<()> {
        if let Some((ticket, _)) = self.retired
            && queue.wait(ticket, timeout)? >= ticket
        {
            self.retired = None;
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
