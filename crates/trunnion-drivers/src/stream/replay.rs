//! Puts a command buffer on the stream.

use std::sync::Arc;

use trunnion_hal::Result;
use trunnion_hal::backend::{
    Address, BackendCommandBuffer, Command, Dispatch, Grid, Program, Progress, Ticket, Timer,
};

use super::gather::start_all;
use super::plan::{LazyTable, Plan};
use super::queue::Queue;
use super::recent::may_keep;
use super::resolve::check_threads;
use super::steps::start;
use super::timer::Events;
use super::vendor::Vendor;
use crate::host::lock;

// The fields drop in this order: the program keeps the graphs' kernels loaded.
pub(super) struct Replay<V: Vendor> {
    /// What a reusable program becomes at its first issue, when its addresses are known.
    plan: Option<Plan<V>>,
    /// Made when two tables take turns, as double buffers do, so that neither needs an update.
    twin: Option<Plan<V>>,
    published: LazyTable<V>,
    program: Arc<Program>,
    queue: Arc<Queue<V>>,
}

impl<V: Vendor> Replay<V> {
    pub(super) fn new(queue: Arc<Queue<V>>, program: Arc<Program>) -> Result<Self> {
        for command in program.commands() {
            if let Command::Dispatch(dispatch @ Dispatch { grid: Grid::Fixed(grid), .. }) = command
            {
                check_threads::<V>(dispatch, *grid)?;
            }
        }
        Ok(Self { plan: None, twin: None, published: None, program, queue })
    }
}

impl<V: Vendor> BackendCommandBuffer for Replay<V> {
    unsafe fn issue(&mut self, table: &[Address], ticket: Ticket) -> Result<Progress> {
        let Self { plan, twin, published, program, queue } = self;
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
                        plan.replay(queue, program, table, published)
                    }
                    None if program.is_reusable() => plan
                        .insert(Plan::new(queue, program, table)?)
                        .replay(queue, program, table, published),
                    None if may_keep(program) => {
                        lock(&queue.recent).run(queue, program, table, ticket)
                    }
                    None => start_all(queue, program, table),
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
