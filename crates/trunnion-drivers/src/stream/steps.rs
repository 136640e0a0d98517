//! A program as graphs, and the commands between them that no graph can hold.

use std::sync::atomic::Ordering::Relaxed;

use trunnion_hal::backend::{Address, Command, Operand, Program};
use trunnion_hal::internal::DescribeDevice;
use trunnion_hal::{ErrorKind, Result};

use super::graph::Graph;
use super::published::Published;
use super::queue::Queue;
use super::resolve::{check_threads, counts_of, resolve, stands_alone};
use super::vendor::Vendor;

/// One graph, unless the program is too long for one, or has commands that none can hold.
pub(super) struct Steps<V: Vendor>(Vec<Step<V>>);

enum Step<V: Vendor> {
    Graph(Graph<V>),
    /// The index of a command that [`stands_alone`].
    Alone(usize),
}

impl<V: Vendor> Steps<V> {
    /// # Safety
    ///
    /// The program's kernels outlive the steps.
    pub(super) unsafe fn new(
        queue: &Queue<V>,
        program: &Program,
        table: &[Address],
    ) -> Result<Self> {
        let (mut steps, mut first) = (Vec::new(), 0);
        for run in program.commands().split(|command| stands_alone(&**queue.gpu, command)) {
            for part in run.chunks(V::GRAPHS.commands) {
                let commands = first..first + part.len();
                first = commands.end;
                if !part.iter().all(|command| matches!(command, Command::Barrier)) {
                    // SAFETY: the caller's promise is the same.
                    let graph = unsafe { Graph::build(queue, program, commands, table) }?;
                    steps.push(Step::Graph(graph));
                    tracing::debug!("built a graph of {} commands", part.len());
                    queue.graphs_built.fetch_add(1, Relaxed);
                }
            }
            if first < program.commands().len() {
                tracing::debug!(
                    "command {first} is issued on its own, because no graph can hold such a command"
                );
                steps.push(Step::Alone(first));
            }
            first += 1;
        }
        Ok(Self(steps))
    }

    /// Notes that the operations of these commands, given in order, have changed.
    pub(super) fn mark_stale(&mut self, commands: &[u32]) {
        self.graphs().for_each(|graph| graph.mark_stale(commands));
    }

    /// How many nodes the next run must update.
    pub(super) fn stale_nodes(&mut self) -> usize {
        self.graphs().map(|graph| graph.stale_nodes()).sum()
    }

    fn graphs(&mut self) -> impl Iterator<Item = &mut Graph<V>> {
        self.0.iter_mut().filter_map(|step| match step {
            Step::Graph(graph) => Some(graph),
            Step::Alone(_) => None,
        })
    }

    /// # Safety
    ///
    /// The steps were made from a program with the same kernels and barriers in the same places, and
    /// each command whose operation differs from its node's is stale. Each is as [`start`] needs it.
    /// `published` is this program's, and the stream has been given this table for it.
    pub(super) unsafe fn run(
        &mut self,
        queue: &Queue<V>,
        program: &Program,
        table: &[Address],
        published: Option<&Published<V>>,
    ) -> Result<()> {
        // SAFETY: the caller's promise is the same, and once refreshed, a graph's nodes are the
        // program's commands with this table.
        self.0.iter_mut().try_for_each(|step| unsafe {
            match step {
                Step::Graph(graph) => {
                    graph.refresh(queue, program, table, published)?;
                    graph.launch(queue)
                }
                Step::Alone(index) => start(queue, &program.commands()[*index], table),
            }
        })
    }
}

/// Puts one command on the stream.
///
/// # Safety
///
/// With this table the command is sound, and what it uses stays valid until it is over.
pub(super) unsafe fn start<V: Vendor>(
    queue: &Queue<V>,
    command: &Command,
    table: &[Address],
) -> Result<()> {
    // The stream runs in order, which is all that a barrier asks.
    if matches!(command, Command::Barrier) {
        return Ok(());
    }
    // A stream cannot take a grid from the device's memory, so the host fetches it.
    // SAFETY: the counts are an operand of the command.
    let read = |counts: Operand| unsafe { queue.read_counts(counts.address(table)) };
    let grid = counts_of(command).map(read).transpose()?;
    if let (Command::Dispatch(dispatch), Some(grid)) = (command, grid) {
        if grid.contains(&0) {
            return Ok(());
        }
        let checked = queue.gpu.info().check_grid(grid).and(check_threads::<V>(dispatch, grid));
        checked.map_err(|error| error.with_kind(ErrorKind::DeviceLost))?;
    }
    // SAFETY: the caller's promise is the same.
    resolve(command, table, grid, |operation| unsafe { queue.gpu.start(&queue.stream, operation) })
}
