//! Puts a command buffer on the stream.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use trunnion_hal::backend::{
    Address, Command, Dispatch, Grid, Operand, Prepared, Program, Progress, Ticket,
};
use trunnion_hal::{Error, ErrorKind, Result};

use super::executable::resolve;
use super::graph::Graph;
use super::queue::Queue;
use super::vendor::Vendor;

// The fields drop in this order: the program keeps the graphs' kernels loaded.
pub(super) struct Replay<V: Vendor> {
    /// What a reusable program becomes at its first issue, when its addresses are known.
    plan: Option<Plan<V>>,
    program: Arc<Program>,
    queue: Arc<Queue<V>>,
}

struct Plan<V: Vendor> {
    /// One graph, unless indirect dispatches cut the program.
    steps: Vec<Step<V>>,
    /// The addresses that the nodes have, but for the stale ones.
    table: Vec<Address>,
}

enum Step<V: Vendor> {
    Graph(Graph<V>),
    /// The index of an indirect dispatch.
    Indirect(usize),
}

impl<V: Vendor> Replay<V> {
    pub(super) fn new(queue: Arc<Queue<V>>, program: Arc<Program>) -> Self {
        Self { plan: None, program, queue }
    }
}

impl<V: Vendor> Prepared for Replay<V> {
    unsafe fn issue(&mut self, table: &[Address], ticket: Ticket) -> Result<Progress> {
        let Self { plan, program, queue } = self;
        queue.issue(ticket, || {
            // SAFETY: the HAL has checked the commands against the table, and keeps their memory and
            // `self` until they are over. The plan is this program's, and is dropped before it.
            unsafe {
                match plan {
                    Some(plan) => plan.replay(queue, program, table),
                    None if program.is_reusable() => {
                        plan.insert(Plan::new(queue, program, table)?).replay(queue, program, table)
                    }
                    None => program.commands().iter().try_for_each(|c| start(queue, c, table)),
                }
            }
        })?;
        Ok(Progress::Running)
    }
}

impl<V: Vendor> Plan<V> {
    /// # Safety
    ///
    /// The program outlives the plan.
    unsafe fn new(queue: &Queue<V>, program: &Program, table: &[Address]) -> Result<Self> {
        let (mut steps, mut first) = (Vec::new(), 0);
        for run in program.commands().split(|command| counts_of(command).is_some()) {
            let end = first + run.len();
            if !run.iter().all(|command| matches!(command, Command::Barrier)) {
                // SAFETY: the caller's promise is the same.
                let graph = unsafe { Graph::build(&queue.vendor, program, first..end, table) }?;
                steps.push(Step::Graph(graph));
                queue.graphs_built.fetch_add(1, Relaxed);
            }
            if end < program.commands().len() {
                steps.push(Step::Indirect(end));
            }
            first = end + 1;
        }
        Ok(Self { steps, table: table.into() })
    }

    /// # Safety
    ///
    /// The plan was made from this program, each of whose commands is as [`start`] needs it.
    unsafe fn replay(
        &mut self,
        queue: &Queue<V>,
        program: &Program,
        table: &[Address],
    ) -> Result<()> {
        for (entry, (old, &new)) in self.table.iter_mut().zip(table).enumerate() {
            if std::mem::replace(old, new) != new {
                for step in &mut self.steps {
                    if let Step::Graph(graph) = step {
                        graph.mark_stale(program.users(entry));
                    }
                }
            }
        }
        // SAFETY: the caller's promise is the same, and once refreshed, a graph's nodes are the
        // program's commands with this table.
        self.steps.iter_mut().try_for_each(|step| unsafe {
            match step {
                Step::Graph(graph) => {
                    let updated = graph.refresh(&queue.vendor, program, table)?;
                    queue.nodes_updated.fetch_add(updated as u64, Relaxed);
                    graph.launch(&queue.vendor, &queue.stream)
                }
                Step::Indirect(index) => start(queue, &program.commands()[*index], table),
            }
        })
    }
}

fn counts_of(command: &Command) -> Option<Operand> {
    match command {
        Command::Dispatch(Dispatch { grid: Grid::Indirect(counts), .. }) => Some(*counts),
        _ => None,
    }
}

/// Puts one command on the stream.
///
/// # Safety
///
/// With this table the command is sound, and what it uses stays valid until it is over.
unsafe fn start<V: Vendor>(queue: &Queue<V>, command: &Command, table: &[Address]) -> Result<()> {
    // The stream runs in order, which is all that a barrier asks.
    if matches!(command, Command::Barrier) {
        return Ok(());
    }
    // A stream cannot take a grid from the device's memory, so the host fetches it.
    // SAFETY: the counts are an operand of the command.
    let read = |counts: Operand| unsafe { queue.read_counts(counts.address(table)) };
    let grid = counts_of(command).map(read).transpose()?;
    if let Some(grid) = grid {
        if grid.contains(&0) {
            return Ok(());
        }
        let checked = queue.vendor.info().check_grid(grid);
        checked.map_err(|error| Error::new(ErrorKind::DeviceLost, error))?;
    }
    // SAFETY: the caller's promise is the same.
    resolve(command, table, grid, |operation| unsafe {
        queue.vendor.start(&queue.stream, operation)
    })
}
