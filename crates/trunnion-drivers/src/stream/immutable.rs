//! Replays a run of commands for a vendor whose graph nodes must not be updated.
//!
//! When a command changes, the graph that holds it is dropped, and its commands are launched
//! directly. New graphs are later built from the runs of commands that have not changed recently.
//! So a command costs at most one launch in a replay, and one new node in each [`REBUILD_PERIOD`].

use std::ops::Range;
use std::time::Duration;

use trunnion_hal::Result;
use trunnion_hal::backend::{Address, Command, Program, Ticket};

use super::graph::{Graph, indices_within};
use super::queue::Queue;
use super::resolve::resolve;
use super::vendor::Vendor;

/// Graphs are built only once in this many replays, because building a node costs about as much as
/// five direct launches.
const REBUILD_PERIOD: u64 = 8;

/// A command that has changed stays outside the graphs for this many replays.
const STABLE_REPLAYS: u64 = 64;

/// Launching a graph has a fixed cost of about this many direct launches, so a shorter part of the
/// run gets no graph.
const MIN_OPERATIONS: usize = 16;

pub(super) struct ImmutableGraphs<V: Vendor> {
    /// The range of the program's commands. None of them is standalone.
    commands: Range<usize>,
    /// Graphs for disjoint parts of that range, in order. None has a stale node.
    graphs: Vec<Graph<V>>,
    /// For each command, the first replay in which it may be in a graph.
    stable_from: Vec<u64>,
    /// The number of the next replay.
    replay: u64,
    /// How many commands have changed since the last replay.
    changed: usize,
    /// Graphs that are no longer launched, but may still be in flight.
    retired: Vec<Graph<V>>,
    /// The ticket after which `retired` may be dropped, or `None` if that is still to be noted.
    retired_until: Option<Ticket>,
}

impl<V: Vendor> ImmutableGraphs<V> {
    /// The first [`run`](Self::run) builds one graph of all the commands.
    pub(super) fn new(commands: Range<usize>) -> Self {
        Self {
            stable_from: vec![0; commands.len()],
            commands,
            graphs: Vec::new(),
            replay: 0,
            changed: 0,
            retired: Vec::new(),
            retired_until: None,
        }
    }

    /// Notes that these commands have changed. `commands` must be sorted.
    pub(super) fn mark_stale(&mut self, commands: &[u32]) {
        let stable_from = self.replay + STABLE_REPLAYS;
        for index in indices_within(commands, self.commands.clone()) {
            let old =
                std::mem::replace(&mut self.stable_from[index - self.commands.start], stable_from);
            self.changed += usize::from(old != stable_from);
            let at = self.graphs.partition_point(|graph| graph.commands().end <= index);
            if self.graphs.get(at).is_some_and(|graph| graph.commands().contains(&index)) {
                self.retired.push(self.graphs.remove(at));
                self.retired_until = None;
            }
        }
    }

    /// How many commands have changed since the last replay.
    pub(super) fn changed_commands(&self) -> usize {
        self.changed
    }

    /// # Safety
    ///
    /// As for [`Segments::run`](super::segments::Segments::run).
    pub(super) unsafe fn run(
        &mut self,
        queue: &Queue<V>,
        program: &Program,
        table: &[Address],
    ) -> Result<()> {
        if self.replay.is_multiple_of(REBUILD_PERIOD) && self.release_retired(queue)? {
            // SAFETY: the caller guarantees that the program's kernels outlive the graphs.
            unsafe { self.rebuild(queue, program, table) };
        }
        self.retired_until.get_or_insert_with(|| queue.issued());
        self.replay += 1;
        self.changed = 0;

        let launch_directly = |commands: Range<usize>| {
            operations(&program.commands()[commands]).try_for_each(|command| {
                // SAFETY: the caller guarantees that the command is sound and stays valid.
                resolve(command, table, None, |operation| unsafe {
                    queue.gpu.start_as_kernel(&queue.stream, operation)
                })
            })
        };
        let mut next = self.commands.start;
        for graph in &mut self.graphs {
            launch_directly(next..graph.commands().start)?;
            // SAFETY: no command of the graph has changed since the graph was built, and the caller
            // guarantees that the commands are sound and stay valid.
            unsafe { graph.launch(queue) }?;
            next = graph.commands().end;
        }
        launch_directly(next..self.commands.end)
    }

    /// Drops the retired graphs unless they are in flight, and returns whether none is left. No
    /// graph is built before then, so a command is in at most two graphs.
    fn release_retired(&mut self, queue: &Queue<V>) -> Result<bool> {
        if !self.retired.is_empty() {
            let ticket = *self.retired_until.get_or_insert_with(|| queue.issued());
            if queue.wait(ticket, Some(Duration::ZERO))? >= ticket {
                self.retired.clear();
            }
        }
        Ok(self.retired.is_empty())
    }

    /// Gives each run of stable commands one graph, in place of the graphs of its parts.
    ///
    /// # Safety
    ///
    /// The program's kernels must outlive `self`.
    unsafe fn rebuild(&mut self, queue: &Queue<V>, program: &Program, table: &[Address]) {
        let mut start = self.commands.start;
        for stable in self.stable_from.split(|&from| from > self.replay) {
            let commands = start..start + stable.len();
            start = commands.end + 1;
            let first = self.graphs.partition_point(|it| it.commands().start < commands.start);
            let end = self.graphs.partition_point(|it| it.commands().start < commands.end);
            let is_built = self.graphs.get(first).is_some_and(|it| it.commands() == commands);
            let is_long = || {
                operations(&program.commands()[commands.clone()]).nth(MIN_OPERATIONS - 1).is_some()
            };
            if is_built || !(commands == self.commands || is_long()) {
                continue;
            }
            // SAFETY: the caller guarantees that the kernels outlive the graph.
            match unsafe { Graph::build(queue, program, commands, table) } {
                Ok(graph) => {
                    self.retired.extend(self.graphs.splice(first..end, [graph]));
                    self.retired_until = None;
                    // Only a replay that builds a graph may allocate.
                    self.retired.reserve(self.graphs.len());
                }
                Err(error) => {
                    tracing::info!("commands are launched directly, for lack of a graph: {error}");
                }
            }
        }
    }
}

fn operations(commands: &[Command]) -> impl Iterator<Item = &Command> {
    commands.iter().filter(|command| !matches!(command, Command::Barrier))
}
