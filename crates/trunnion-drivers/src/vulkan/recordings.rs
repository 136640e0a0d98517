//! Replays a program whose commands name their buffers, from a few recordings of it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ash::vk;
use trunnion_hal::Result;
use trunnion_hal::backend::{Address, Ticket};

use super::descriptors::Pool;
use super::encode::{Setting, record};
use super::plan::Plan;
use super::queue::{Commands, Queue};

const MAX_RECORDINGS: usize = 8;

/// A plan, recorded for one table.
pub(super) struct Recording {
    pub(super) commands: Commands,
    descriptors: Option<Pool>,
}

impl Recording {
    pub(super) fn new(queue: &Arc<Queue>, plan: &Plan) -> Result<Self> {
        Ok(Self { commands: queue.commands()?, descriptors: Pool::new(queue, plan)? })
    }

    /// # Safety
    ///
    /// It is idle, and was made for this plan.
    pub(super) unsafe fn record(
        &mut self,
        plan: &mut Plan,
        table: &[Address],
        is_reusable: bool,
        timestamps: Option<(vk::QueryPool, u32)>,
    ) -> Result<()> {
        plan.resolve(table);
        // SAFETY: it is idle.
        unsafe {
            self.descriptors.as_mut().map(|pool| pool.empty()).transpose()?;
            let descriptors = self.descriptors.as_ref();
            record(&self.commands, is_reusable, |to| {
                to.upload(plan.upload())?;
                to.submission(plan, Setting { table, descriptors, timestamps })
            })
        }
    }
}

#[derive(Default)]
pub(super) struct Recordings(Vec<Kept>);

struct Kept {
    recording: Recording,
    table: Vec<Address>,
    /// What the table's addresses meant, or `None` if it is not recorded.
    generation: Option<u64>,
    last_use: Ticket,
}

impl Recordings {
    /// # Safety
    ///
    /// As for [`issue`](trunnion_hal::backend::BackendCommandBuffer::issue). The plan is always the
    /// same, and stays too.
    pub(super) unsafe fn issue(
        &mut self,
        queue: &Arc<Queue>,
        plan: &mut Plan,
        table: &[Address],
        ticket: Ticket,
    ) -> Result<()> {
        let generation = Some(queue.gpu.space.generation.load(Relaxed));
        let is_first = self.0.is_empty();
        let found =
            self.0.iter().position(|kept| kept.generation == generation && kept.table == table);
        let index = found.map_or_else(|| self.idle(queue, plan, table.len()), Ok)?;
        let kept = &mut self.0[index];
        if found.is_none() {
            kept.generation = None;
            // SAFETY: it is idle.
            unsafe { kept.recording.record(plan, table, true, None) }?;
            table.clone_into(&mut kept.table);
            kept.generation = generation;
            if !is_first {
                tracing::trace!("recorded a command buffer again, as its buffers changed");
                queue.steps_recorded_again.fetch_add(plan.steps.len() as u64, Relaxed);
            }
        }
        // SAFETY: it was recorded with this table, whose addresses still mean the same buffers.
        unsafe { queue.submit(&[kept.recording.commands.raw], ticket) }?;
        kept.last_use = ticket;
        Ok(())
    }

    /// The recording that was used longest ago, once that use is over.
    fn idle(&mut self, queue: &Arc<Queue>, plan: &Plan, table_len: usize) -> Result<usize> {
        // The second table brings all the rest, so that no later one allocates.
        let wanted = if self.0.is_empty() { 1 } else { MAX_RECORDINGS };
        while self.0.len() < wanted {
            let (recording, table) = (Recording::new(queue, plan)?, Vec::with_capacity(table_len));
            self.0.push(Kept { recording, table, generation: None, last_use: 0 });
        }
        let uses = self.0.iter().map(|kept| kept.last_use);
        let (last_use, index) = uses.zip(0..).min().unwrap_or_default();
        queue.wait(last_use, None).map(|_| index)
    }
}
