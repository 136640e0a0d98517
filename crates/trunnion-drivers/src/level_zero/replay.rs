//! Issues a program, again and again.
//!
//! A command list can be neither submitted nor changed while it runs, so a reusable program has a
//! few copies, each holding the addresses of its last submission. A replay takes an idle copy that
//! has the right ones, or else updates the arguments that differ, or else records a copy anew.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use trunnion_hal::backend::{Address, BackendCommandBuffer, Program, Progress, Ticket, Timer};
use trunnion_hal::{ErrorKind, Result};

use super::context::MemoryState;
use super::queue::Queue;
use super::recording::{Recording, is_updatable};
use super::timer::Timed;

/// With this many replays of one program in flight, the next waits for the oldest.
const MAX_COPIES: usize = 4;

pub(super) struct Replay {
    copies: Vec<Instance>,
    program: Arc<Program>,
    queue: Arc<Queue>,
}

struct Instance {
    recording: Recording,
    table: Box<[Address]>,
    /// `None` unless the recording is whole. The driver's lists point at its own records of
    /// allocations, so an equal address is not enough once any has been freed.
    recorded_in: Option<MemoryState>,
    last_use: Ticket,
}

/// What it takes to make a copy ready, from the cheapest on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Work {
    Nothing,
    Update,
    /// The copy is of no use as it is.
    Refresh,
    /// The copy might serve another submission as it is.
    Replace,
}

impl Instance {
    fn changed_entries<'a>(&'a self, table: &'a [Address]) -> impl Iterator<Item = usize> + 'a {
        (0..table.len()).filter(|&entry| self.table[entry] != table[entry])
    }

    fn work(&self, program: &Program, table: &[Address], memory: MemoryState) -> Work {
        let mut users = self.changed_entries(table).flat_map(|entry| program.users(entry));
        if self.recorded_in != Some(memory) {
            Work::Refresh
        } else if *self.table == *table {
            Work::Nothing
        } else if users.all(|&command| self.recording.can_update(command)) {
            Work::Update
        } else {
            Work::Replace
        }
    }

    /// Gives the number of commands that it changed.
    ///
    /// # Safety
    ///
    /// The copy is idle, and the table resolves to memory of its context.
    unsafe fn update(&mut self, program: &Program, table: &[Address]) -> Result<usize> {
        let mut count = 0;
        for entry in (0..table.len()).filter(|&entry| self.table[entry] != table[entry]) {
            for &command in program.users(entry) {
                // SAFETY: the caller's promise is the same.
                unsafe { self.recording.update(program, command, entry, table) }?;
                count += 1;
            }
        }
        self.recording.close().map(|()| count)
    }
}

impl Replay {
    pub(super) fn new(queue: Arc<Queue>, program: Arc<Program>) -> Self {
        queue.programs_recorded.fetch_add(program.is_reusable().into(), Relaxed);
        Self { copies: Vec::new(), program, queue }
    }

    /// The place of an idle copy.
    fn choose(&mut self, table: &[Address], memory: MemoryState) -> Result<usize> {
        let Self { copies, program, queue } = self;
        let idle = copies.iter().enumerate().filter(|(_, it)| it.last_use <= queue.completed());
        let cheapest = idle.map(|(place, it)| (it.work(program, table, memory), place)).min();
        if let Some((_, place)) = cheapest.filter(|&(work, _)| work != Work::Replace) {
            return Ok(place);
        }
        if copies.len() < MAX_COPIES {
            let can_update = queue.member.gpu.can_update_arguments;
            let recording =
                Recording::new(can_update && program.commands().iter().any(is_updatable));
            copies.push(Instance {
                recording,
                table: table.into(),
                recorded_in: None,
                last_use: 0,
            });
            return Ok(copies.len() - 1);
        }
        let oldest = (0..copies.len()).min_by_key(|&place| copies[place].last_use).unwrap_or(0);
        queue.wait(copies[oldest].last_use, None)?;
        Ok(oldest)
    }
}

impl BackendCommandBuffer for Replay {
    unsafe fn issue(&mut self, table: &[Address], ticket: Ticket) -> Result<Progress> {
        if !self.program.is_reusable() {
            // SAFETY: the caller's promise is the same.
            unsafe { self.queue.submit_once(&self.program, table, ticket) }?;
            return Ok(Progress::Running);
        }
        let memory = self.queue.member.memory_state();
        let place = self.choose(table, memory)?;
        let (program, queue, copy) = (&*self.program, &*self.queue, &mut self.copies[place]);
        let work = copy.work(program, table, memory);
        copy.recorded_in = None;
        let updated = match work {
            Work::Nothing => Some(0),
            // SAFETY: the copy is idle, and the caller vouches for the table.
            Work::Update => match unsafe { copy.update(program, table) } {
                Err(error) if error.kind() == ErrorKind::DeviceLost => return Err(error),
                // Intel's driver refuses to update an argument that its compiler found no use for.
                Err(error) => {
                    tracing::trace!("recording a command list again, as an update failed: {error}");
                    None
                }
                Ok(count) => Some(count),
            },
            Work::Refresh | Work::Replace => {
                tracing::trace!("recording a command list, as none matches the buffers in use");
                None
            }
        };
        if updated.is_none() {
            // SAFETY: as above.
            unsafe { copy.recording.record(&queue.member, program, table, &[]) }?;
        }
        if copy.last_use != 0 {
            let count = updated.unwrap_or(program.commands().len());
            queue.commands_updated.fetch_add(count as u64, Relaxed);
        }
        copy.table.copy_from_slice(table);
        // SAFETY: the copy is whole and idle, and is left alone until its ticket has completed.
        unsafe { queue.submit(&copy.recording, ticket) }?;
        (copy.recorded_in, copy.last_use) = (Some(memory), ticket);
        Ok(Progress::Running)
    }

    unsafe fn issue_timed(&mut self, table: &[Address], ticket: Ticket) -> Result<Box<dyn Timer>> {
        // SAFETY: the caller's promise is the same.
        Ok(Box::new(unsafe { Timed::issue(&self.queue, &self.program, table, ticket) }?))
    }
}
