//! A run of commands as one graph, which is patched where the buffers change.

use std::ops::Range;

use trunnion_hal::Result;
use trunnion_hal::backend::{Address, Command, Program};

use super::resolve::resolve;
use super::vendor::{Operation, Vendor};

/// Each branch makes a launch dearer. On an H100, 64 small independent kernels take 74 µs in one
/// branch, 34 in four, 28 in eight, 31 in sixteen, and 71 with a branch each.
const MAX_BRANCHES: usize = 8;

pub(super) struct Graph<V: Vendor> {
    /// Its part of the program's commands, with no indirect or cooperative dispatch.
    commands: Range<usize>,
    /// The node of each of those that is no barrier.
    nodes: Vec<Option<Node<V>>>,
    /// The places in `nodes` that are stale. It has room for all.
    stale: Vec<usize>,
    instance: V::Instance,
    /// An update names a node of the graph that the instance was made from.
    _graph: V::Graph,
}

struct Node<V: Vendor> {
    native: V::Node,
    is_stale: bool,
}

impl<V: Vendor> Graph<V> {
    /// Commands between two barriers become parallel branches.
    ///
    /// # Safety
    ///
    /// The program outlives the graph.
    pub(super) unsafe fn build(
        vendor: &V,
        program: &Program,
        commands: Range<usize>,
        table: &[Address],
    ) -> Result<Self> {
        let mut graph = vendor.create_graph()?;
        let mut add = |after: &[V::Node], command: Option<&Command>| {
            // SAFETY: `after` came from earlier calls here, and the program keeps its kernels loaded.
            let mut add = |operation: Option<Operation<'_, V>>| unsafe {
                vendor.add_node(&mut graph, after, operation)
            };
            match command {
                Some(command) => resolve(command, table, None, |operation| add(Some(operation))),
                None => add(None),
            }
        };
        let mut nodes = Vec::with_capacity(commands.len() + 1);
        let mut before = Vec::new();
        for stage in program.commands()[commands.clone()].split(|c| matches!(c, Command::Barrier)) {
            let width = stage.len().min(MAX_BRANCHES);
            // Where both stages are wide, a join takes fewer edges than linking all to all.
            if before.len() * width > before.len() + width {
                before = vec![add(&before, None)?];
            }
            // The commands are dealt out to the branches in turn.
            let mut added = Vec::with_capacity(stage.len());
            for (index, command) in stage.iter().enumerate() {
                let after =
                    index.checked_sub(width).map_or(&before[..], |last| &added[last..=last]);
                added.push(add(after, Some(command))?);
            }
            nodes.extend(added.iter().map(|&native| Some(Node { native, is_stale: false })));
            nodes.push(None);
            if width > 0 {
                before = added.split_off(stage.len() - width);
            }
        }
        let (instance, stale) = (vendor.instantiate(&graph)?, Vec::with_capacity(nodes.len()));
        Ok(Self { commands, nodes, stale, instance, _graph: graph })
    }

    /// Notes that an address of these commands, given in order, has changed.
    pub(super) fn mark_stale(&mut self, commands: &[u32]) {
        let first = commands.partition_point(|&index| (index as usize) < self.commands.start);
        for &index in commands[first..].iter().take_while(|&&i| (i as usize) < self.commands.end) {
            let place = index as usize - self.commands.start;
            if let Some(node) = &mut self.nodes[place]
                && !node.is_stale
            {
                node.is_stale = true;
                self.stale.push(place);
            }
        }
    }

    /// Gives the stale nodes their addresses from `table`, and tells how many there were. After a
    /// failure, those that were not reached are still stale.
    ///
    /// # Safety
    ///
    /// The graph was built from this program.
    pub(super) unsafe fn refresh(
        &mut self,
        vendor: &V,
        program: &Program,
        table: &[Address],
    ) -> Result<usize> {
        let count = self.stale.len();
        while let Some(&place) = self.stale.last() {
            if let Some(node) = &mut self.nodes[place] {
                let command = &program.commands()[self.commands.start + place];
                // SAFETY: the node was made from this command, for the graph of this instance.
                resolve(command, table, None, |operation| unsafe {
                    vendor.update_node(&mut self.instance, node.native, operation)
                })?;
                node.is_stale = false;
            }
            self.stale.pop();
        }
        Ok(count)
    }

    /// # Safety
    ///
    /// As for [`Vendor::launch`].
    pub(super) unsafe fn launch(&mut self, vendor: &V, stream: &V::Stream) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { vendor.launch(stream, &mut self.instance) }
    }
}
