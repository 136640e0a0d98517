//! Enqueues a command buffer on the stream.

use std::sync::Arc;

use trunnion_hal::Result;
use trunnion_hal::backend::{
    Address, BackendCommandBuffer, Command, Dispatch, Grid, Program, Progress, Ticket, Timer,
};

use super::gather::start_all;
use super::graph_cache::is_cacheable;
use super::plan::{LazyTable, Plan};
use super::queue::Queue;
use super::resolve::check_threads;
use super::segments::start;
use super::timer::Events;
use super::vendor::Vendor;
use crate::host::lock;

// The fields drop in this order, because the program keeps the graphs' kernels loaded.
pub(super) struct Replay<V: Vendor> {
    /// The graphs of a reusable program. They are built at the first issue, when addresses are
    /// known.
    plan: Option<Plan<V>>,
    /// A second plan, built when two tables alternate, as with double buffering, so that neither
    /// table needs node updates.
    alternate: Option<Plan<V>>,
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
        Ok(Self { plan: None, alternate: None, published: None, program, queue })
    }
}

impl<V: Vendor> BackendCommandBuffer for Replay<V> {
    unsafe fn issue(&mut self, table: &[Address], ticket: Ticket) -> Result<Progress> {
        let Self { plan, alternate, published, program, queue } = self;
        queue.issue(ticket, || {
            // SAFETY: the HAL has checked the commands against the table, and keeps their memory
            // and `self` alive until they complete. The plans belong to `program`, and are dropped
            // first.
            unsafe {
                match plan {
                    Some(plan) => {
                        if plan.should_use_alternate(alternate.as_ref(), table) {
                            let alternate = match alternate {
                                Some(alternate) => alternate,
                                None => alternate.insert(Plan::new(queue, program, table)?),
                            };
                            std::mem::swap(plan, alternate);
                        }
                        plan.replay(queue, program, table, published)
                    }
                    None if program.is_reusable() => plan
                        .insert(Plan::new(queue, program, table)?)
                        .replay(queue, program, table, published),
                    None if is_cacheable(program) => {
                        lock(&queue.graph_cache).run(queue, program, table, ticket)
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
                // SAFETY: the HAL has checked the command, and keeps its memory alive until it
                // completes.
                unsafe { start(queue, command, table) }?;
                pair.map_or(Ok(()), |[_, after]| mark(after))
            })
        })?;
        Ok(Box::new(events))
    }
}
