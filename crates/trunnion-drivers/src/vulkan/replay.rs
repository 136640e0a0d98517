//! Chooses how a command buffer is put on the queue.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use trunnion_hal::backend::{
    Address, BackendCommandBuffer, Command, Dispatch, Grid, Program, Progress, Ticket, Timer,
};
use trunnion_hal::{ErrorKind, Result};

use super::features::{ADDRESSES, BYTE_ACCESS};
use super::pipeline::{Convention, Pipeline};
use super::plan::{Plan, Transfers, kernel_of, needs_folding};
use super::queue::Queue;
use super::recordings::{Recording, Recordings};
use super::tables::Tables;
use super::timer::Timed;

pub(super) struct Replay {
    route: Route,
    has_run: bool,
    plan: Plan,
    program: Arc<Program>,
    queue: Arc<Queue>,
}

/// Each is recorded at its first issue, when its addresses are known.
enum Route {
    Once(Recording),
    Tables(Option<Box<Tables>>),
    Recordings(Recordings),
}

impl Replay {
    pub(super) fn new(queue: &Arc<Queue>, program: Arc<Program>) -> Result<Self> {
        let by_table = program.is_reusable() && needs_only_addresses(queue, &program);
        let transfers = if by_table { Transfers::Kernels } else { Transfers::Native };
        let plan = Plan::new(queue, &program, transfers)?;
        let route = match program.is_reusable() {
            true if by_table => Route::Tables(None),
            true => Route::Recordings(Recordings::default()),
            false => Route::Once(Recording::new(queue, &plan)?),
        };
        Ok(Self { route, has_run: false, plan, program, queue: queue.clone() })
    }

    /// # Safety
    ///
    /// As for [`BackendCommandBuffer::issue`].
    unsafe fn start(&mut self, table: &[Address], ticket: Ticket) -> Result<()> {
        let Self { route, has_run, plan, queue, .. } = self;
        // SAFETY: the HAL has checked the commands against the table, keeps their memory and `self`
        // until they are over, and issues a program for one submission only until that succeeds.
        unsafe {
            match route {
                Route::Once(recording) => {
                    recording.record(plan, table, false, None)?;
                    return queue.submit(&[recording.commands.raw], ticket);
                }
                Route::Tables(Some(tables)) if *has_run => tables.issue(table, ticket)?,
                Route::Tables(place) => {
                    place.insert(Tables::new(queue, plan, table)?.into()).issue(table, ticket)?;
                }
                Route::Recordings(recordings) => recordings.issue(queue, plan, table, ticket)?,
            }
        }
        if !std::mem::replace(has_run, true) {
            queue.programs_recorded.fetch_add(1, Relaxed);
        }
        Ok(())
    }

    /// Whichever call reports a loss, the HAL must not hear of it while work still runs.
    fn settle<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.map_err(|error| match error.kind() {
            ErrorKind::DeviceLost => self.queue.lose(error),
            _ => error,
        })
    }
}

impl BackendCommandBuffer for Replay {
    unsafe fn issue(&mut self, table: &[Address], ticket: Ticket) -> Result<Progress> {
        // SAFETY: the caller's promise is the same.
        let started = unsafe { self.start(table, ticket) };
        self.settle(started).map(|()| Progress::Running)
    }

    unsafe fn issue_timed(&mut self, table: &[Address], ticket: Ticket) -> Result<Box<dyn Timer>> {
        // SAFETY: the caller's promise is the same.
        let timed = unsafe { Timed::issue(&self.queue, &self.program, table, ticket) };
        Ok(Box::new(self.settle(timed)?))
    }
}

/// Whether every command can be a kernel that takes addresses.
fn needs_only_addresses(queue: &Queue, program: &Program) -> bool {
    let features = &queue.gpu.chip.features;
    let can_transfer = features.has(BYTE_ACCESS);
    features.has(ADDRESSES)
        && program.commands().iter().all(|command| match command {
            Command::Barrier => true,
            Command::Copy { .. } | Command::Fill { .. } => can_transfer,
            Command::Dispatch(dispatch) => {
                (can_transfer || matches!(dispatch.grid, Grid::Fixed(_)))
                    && pipeline_of(queue, dispatch)
                        .is_ok_and(|one| !matches!(one.convention, Convention::Descriptors { .. }))
            }
        })
}

fn pipeline_of(queue: &Queue, dispatch: &Dispatch) -> Result<Arc<Pipeline>> {
    let pipeline = kernel_of(dispatch)?.shaped(dispatch.launch_config())?;
    if needs_folding(queue, dispatch.grid) { pipeline.folded() } else { Ok(pipeline) }
}
