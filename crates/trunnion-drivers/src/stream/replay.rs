//! Puts a command buffer on the stream.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use trunnion_hal::backend::{
    Address, Command, Dispatch, Grid, Operand, Prepared, Program, Progress, Ticket, Timer,
};
use trunnion_hal::internal::DescribeDevice;
use trunnion_hal::{Error, ErrorKind, Result};

use super::graph::Graph;
use super::queue::Queue;
use super::resolve::{check_threads, resolve};
use super::timer::Events;
use super::vendor::Vendor;

/// A change of fewer nodes than this costs too little to be worth a second graph.
const MIN_NODES_FOR_A_TWIN: usize = 16;

// The fields drop in this order: the program keeps the graphs' kernels loaded.
pub(super) struct Replay<V: Vendor> {
    /// What a reusable program becomes at its first issue, when its addresses are known.
    plan: Option<Plan<V>>,
    /// Made when two tables take turns, as double buffers do, so that neither needs an update.
    twin: Option<Plan<V>>,
    program: Arc<Program>,
    queue: Arc<Queue<V>>,
}

struct Plan<V: Vendor> {
    /// One graph, unless the program is too long for one, or has commands that none can hold.
    steps: Vec<Step<V>>,
    /// The addresses that the nodes have, but for the stale ones.
    table: Vec<Address>,
    /// Those that they had before, and how many nodes were updated for the change.
    previous: Vec<Address>,
    nodes_changed: usize,
}

enum Step<V: Vendor> {
    Graph(Graph<V>),
    /// The index of a command that [`stands_alone`].
    Alone(usize),
}

impl<V: Vendor> Replay<V> {
    pub(super) fn new(queue: Arc<Queue<V>>, program: Arc<Program>) -> Result<Self> {
        for command in program.commands() {
            if let Command::Dispatch(dispatch @ Dispatch { grid: Grid::Fixed(grid), .. }) = command
            {
                check_threads::<V>(dispatch, *grid)?;
            }
        }
        Ok(Self { plan: None, twin: None, program, queue })
    }
}

impl<V: Vendor> Prepared for Replay<V> {
    unsafe fn issue(&mut self, table: &[Address], ticket: Ticket) -> Result<Progress> {
        let Self { plan, twin, program, queue } = self;
        queue.issue(ticket, || {
            // SAFETY: the HAL has checked the commands against the table, and keeps their memory and
            // `self` until they are over. The plans are this program's, and are dropped before it.
            unsafe {
                match plan {
                    Some(plan) => {
                        if plan.should_yield(twin.as_ref(), table) {
                            let twin = match twin {
                                Some(twin) => twin,
                                None => twin.insert(Plan::new(queue, program, table)?),
                            };
                            std::mem::swap(plan, twin);
                        }
                        plan.replay(queue, program, table)
                    }
                    None if program.is_reusable() => {
                        plan.insert(Plan::new(queue, program, table)?).replay(queue, program, table)
                    }
                    None => program.commands().iter().try_for_each(|c| start(queue, c, table)),
                }
            }
        })?;
        Ok(Progress::Running)
    }

    /// Launches the commands one by one, so that no two dispatches overlap.
    unsafe fn issue_timed(&mut self, table: &[Address], ticket: Ticket) -> Result<Box<dyn Timer>> {
        let Self { program, queue, .. } = self;
        let is_timed = |command: &&Command| matches!(command, Command::Dispatch(_));
        let events = Events::new(queue, program.commands().iter().filter(is_timed).count())?;
        let mut pairs = events.pairs.iter();
        let mark = |event| queue.gpu.record(event, &queue.stream);
        queue.issue(ticket, || {
            program.commands().iter().try_for_each(|command| {
                let pair = if is_timed(&command) { pairs.next() } else { None };
                pair.map_or(Ok(()), |[before, _]| mark(before))?;
                // SAFETY: as in `issue`.
                unsafe { start(queue, command, table) }?;
                pair.map_or(Ok(()), |[_, after]| mark(after))
            })
        })?;
        Ok(Box::new(events))
    }
}

impl<V: Vendor> Plan<V> {
    /// # Safety
    ///
    /// The program outlives the plan.
    unsafe fn new(queue: &Queue<V>, program: &Program, table: &[Address]) -> Result<Self> {
        let (mut steps, mut first) = (Vec::new(), 0);
        for run in program.commands().split(|command| stands_alone(&**queue.gpu, command)) {
            for part in run.chunks(V::GRAPHS.commands) {
                let commands = first..first + part.len();
                first = commands.end;
                if !part.iter().all(|command| matches!(command, Command::Barrier)) {
                    // SAFETY: the caller's promise is the same.
                    let graph = unsafe { Graph::build(&queue.gpu, program, commands, table) }?;
                    steps.push(Step::Graph(graph));
                    queue.graphs_built.fetch_add(1, Relaxed);
                }
            }
            if first < program.commands().len() {
                steps.push(Step::Alone(first));
            }
            first += 1;
        }
        Ok(Self { steps, table: table.into(), previous: table.into(), nodes_changed: 0 })
    }

    /// Whether a table is better left to the twin: it has it, or this one would go back to it.
    fn should_yield(&self, twin: Option<&Self>, table: &[Address]) -> bool {
        let goes_back = || self.nodes_changed >= MIN_NODES_FOR_A_TWIN && self.previous == table;
        (twin.is_some_and(|twin| twin.table == table) || goes_back()) && self.table != table
    }

    fn change_table(&mut self, program: &Program, table: &[Address]) {
        std::mem::swap(&mut self.table, &mut self.previous);
        self.table.copy_from_slice(table);
        self.nodes_changed = 0;
        for entry in (0..table.len()).filter(|&entry| self.previous[entry] != table[entry]) {
            for step in &mut self.steps {
                if let Step::Graph(graph) = step {
                    graph.mark_stale(program.users(entry));
                }
            }
        }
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
        if self.table != table {
            self.change_table(program, table);
        }
        // SAFETY: the caller's promise is the same, and once refreshed, a graph's nodes are the
        // program's commands with this table.
        self.steps.iter_mut().try_for_each(|step| unsafe {
            match step {
                Step::Graph(graph) => {
                    let updated = graph.refresh(queue, program, table)?;
                    self.nodes_changed += updated;
                    queue.nodes_updated.fetch_add(updated as u64, Relaxed);
                    graph.launch(queue)
                }
                Step::Alone(index) => start(queue, &program.commands()[*index], table),
            }
        })
    }
}

/// No graph holds an indirect or a cooperative dispatch, nor a transfer that has no kernel of ours.
fn stands_alone<V: Vendor>(vendor: &V, command: &Command) -> bool {
    match command {
        Command::Barrier => false,
        Command::Copy { .. } | Command::Fill { .. } => vendor.transfer_code().is_none(),
        Command::Dispatch(dispatch) => {
            counts_of(command).is_some() || dispatch.shape().is_some_and(|it| it.is_cooperative)
        }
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
    if let (Command::Dispatch(dispatch), Some(grid)) = (command, grid) {
        if grid.contains(&0) {
            return Ok(());
        }
        let checked = queue.gpu.info().check_grid(grid).and(check_threads::<V>(dispatch, grid));
        checked.map_err(|error| Error::new(ErrorKind::DeviceLost, error))?;
    }
    // SAFETY: the caller's promise is the same.
    resolve(command, table, grid, |operation| unsafe { queue.gpu.start(&queue.stream, operation) })
}
