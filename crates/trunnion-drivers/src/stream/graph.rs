//! A run of commands as one graph, which is patched where they change.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use trunnion_hal::Result;
use trunnion_hal::backend::{Address, Command, Program, Ticket};

use super::gpu::{Handle, Owned};
use super::operation::Operation;
use super::published::Published;
use super::queue::Queue;
use super::resolve::resolve;
use super::vendor::Vendor;

pub(super) struct Graph<V: Vendor> {
    /// Its part of the program's commands, none of which stands alone.
    commands: Range<usize>,
    /// The node of each of those that is no barrier.
    nodes: Vec<Option<Node<V>>>,
    /// The places in `nodes` that are stale. It has room for all.
    stale: Vec<usize>,
    instance: Owned<V, V::Instance>,
    /// How many updates it has had.
    updates: usize,
    /// The instance that it replaced, until this ticket has completed.
    retired: Option<(Ticket, Owned<V, V::Instance>)>,
    /// An update names a node of the graph that the instance was made from.
    graph: Owned<V, V::Graph>,
}

struct Node<V: Vendor> {
    native: Handle<V::Node>,
    is_stale: bool,
    /// Whether it has ever had another operation than the one in the graph.
    has_moved: bool,
}

impl<V: Vendor> Graph<V> {
    /// Commands between two barriers become parallel branches.
    ///
    /// # Safety
    ///
    /// The program's kernels outlive the graph.
    pub(super) unsafe fn build(
        queue: &Queue<V>,
        program: &Program,
        commands: Range<usize>,
        table: &[Address],
    ) -> Result<Self> {
        let gpu = &queue.gpu;
        let mut graph = gpu.create_graph()?;
        // `is_chained` says that `after` is one kernel's node, which no other will follow.
        let mut add = |after: &[Handle<V::Node>], command: Option<&Command>, is_chained: bool| {
            // SAFETY: `after` came from earlier calls here, and the kernels stay loaded.
            let mut add = |operation: Option<Operation<'_, V>>| unsafe {
                match (after, &operation) {
                    (&[from], Some(Operation::Launch(it)))
                        if is_chained && it.kernel.starts_early(it.grid) =>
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
            // Where both stages are wide, a join takes fewer edges than linking all to all.
            if before.len() * width > before.len() + width {
                before = vec![add(&before, None, false)?];
            }
            // The commands are dealt out to the branches in turn.
            let mut added = Vec::with_capacity(stage.len());
            for (index, command) in stage.iter().enumerate() {
                let after =
                    index.checked_sub(width).map_or(&before[..], |last| &added[last..=last]);
                added.push(add(after, Some(command), width == 1 || index >= width)?);
            }
            let fresh = |&native| Some(Node { native, is_stale: false, has_moved: false });
            nodes.extend(added.iter().map(fresh));
            nodes.push(None);
            if width > 0 {
                before = added.split_off(stage.len() - width);
            }
        }
        let (instance, stale) = (gpu.instantiate(&graph)?, Vec::with_capacity(nodes.len()));
        Ok(Self { commands, nodes, stale, instance, updates: 0, retired: None, graph })
    }

    /// Notes that the operations of these commands, given in order, have changed.
    pub(super) fn mark_stale(&mut self, commands: &[u32]) {
        let first = commands.partition_point(|&index| (index as usize) < self.commands.start);
        for &index in commands[first..].iter().take_while(|&&i| (i as usize) < self.commands.end) {
            let place = index as usize - self.commands.start;
            if let Some(node) = &mut self.nodes[place]
                && !node.is_stale
            {
                (node.is_stale, node.has_moved) = (true, true);
                self.stale.push(place);
            }
        }
    }

    pub(super) fn stale_nodes(&self) -> usize {
        self.stale.len()
    }

    /// Gives the stale nodes their operations. After a failure, those that were not reached are still
    /// stale.
    ///
    /// # Safety
    ///
    /// As for [`Steps::run`](super::steps::Steps::run).
    pub(super) unsafe fn refresh(
        &mut self,
        queue: &Queue<V>,
        program: &Program,
        table: &[Address],
        published: Option<&Published<V>>,
    ) -> Result<()> {
        self.release_retired(queue, Some(Duration::ZERO))?;
        if self.updates + self.stale.len() > V::GRAPHS.updates {
            self.renew(queue)?;
        }
        while let Some(&place) = self.stale.last() {
            if let Some(node) = &mut self.nodes[place] {
                let index = self.commands.start + place;
                let command = &program.commands()[index];
                self.updates += 1;
                // SAFETY: the node was made from a command like this, for the graph of this instance.
                let update = |operation: Operation<'_, V>| unsafe {
                    queue.gpu.update_node(&mut self.instance, node.native, operation)
                };
                match published.and_then(|published| published.reader_of(index, command)) {
                    Some(reader) => reader.resolve(update),
                    None => resolve(command, table, None, update),
                }?;
                node.is_stale = false;
                queue.nodes_updated.fetch_add(1, Relaxed);
            }
            self.stale.pop();
        }
        Ok(())
    }

    /// Replaces the instance, to free what its updates hold. The new one has the graph's operations.
    fn renew(&mut self, queue: &Queue<V>) -> Result<()> {
        // A submitter that is a whole instance ahead waits, so there are never more than two.
        self.release_retired(queue, None)?;
        tracing::debug!(
            "instantiating a graph again, to free the memory that its {} updates hold",
            self.updates
        );
        let old = std::mem::replace(&mut self.instance, queue.gpu.instantiate(&self.graph)?);
        (self.retired, self.updates) = (Some((queue.issued(), old)), 0);
        for (place, node) in self.nodes.iter_mut().enumerate() {
            if let Some(node @ Node { is_stale: false, has_moved: true, .. }) = node {
                node.is_stale = true;
                self.stale.push(place);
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
        // SAFETY: the caller's promise is the same.
        unsafe { queue.gpu.launch(&queue.stream, &mut self.instance) }
    }
}
