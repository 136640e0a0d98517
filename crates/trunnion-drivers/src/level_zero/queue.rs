//! A device's queue: submission and progress.
//!
//! Each ticket uses a fence from a ring. Every command list starts with a barrier, which waits for
//! all earlier work on the queue, so a signalled fence implies that every earlier ticket has
//! completed.

use std::collections::VecDeque;
use std::ptr::null_mut;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::{Mutex, PoisonError, RwLock};
use std::time::Duration;

use trunnion_hal::backend::{Address, Program, Ticket};
use trunnion_hal::{ErrorKind, Result};
use trunnion_sys::level_zero::*;

use super::calls::{NO_TIMEOUT, Owned, call, check_ready, create, ze_struct};
use super::context::Member;
use super::lock;
use super::queue_cache::QueueLease;
use super::recording::Recording;

/// The most submissions in flight; a further submitter waits. The limit is low because each
/// submission holds a command list, which is large.
const FENCES: Ticket = 32;

pub(super) struct Queue {
    /// A waiter holds its fence's read lock, so that the fence is not reset during the wait.
    fences: Vec<RwLock<Owned<_ze_fence_handle_t>>>,
    /// The recordings of one-shot programs, each with the ticket of its last use, oldest first.
    one_shots: Mutex<VecDeque<(Ticket, Recording)>>,
    issued: AtomicU64,
    completed: AtomicU64,
    pub(super) programs_recorded: AtomicU64,
    pub(super) commands_updated: AtomicU64,
    pub(super) lease: QueueLease,
    pub(super) member: Member,
}

impl Queue {
    pub(super) fn new(member: Member) -> Result<Self> {
        let lease = member.queues.take(&member.gpu)?;
        let desc = ze_struct!(ze_fence_desc_t, ZE_STRUCTURE_TYPE_FENCE_DESC);
        // SAFETY: the queue is alive, and the fences are dropped while idle, before the queue.
        let fence = |_| unsafe {
            create!(member.native, zeFenceCreate(lease.raw(), &desc), zeFenceDestroy)
        };
        let fences = (0..FENCES).map(fence).map(|it| it.map(RwLock::new)).collect::<Result<_>>()?;
        let one_shots = Mutex::new(VecDeque::with_capacity(FENCES as usize));
        let (issued, completed, programs_recorded, commands_updated) = Default::default();
        Ok(Self {
            fences,
            one_shots,
            issued,
            completed,
            programs_recorded,
            commands_updated,
            lease,
            member,
        })
    }

    /// Returns the latest ticket that is known to have completed, without querying the device.
    pub(super) fn completed(&self) -> Ticket {
        self.completed.load(Acquire)
    }

    /// Waits until a ticket's fence is free.
    fn wait_for_free_fence(&self, ticket: Ticket) -> Result<()> {
        self.wait(ticket.saturating_sub(FENCES), None).map(drop)
    }

    /// Submits the work of the next ticket. On failure, none of that work is left running.
    ///
    /// # Safety
    ///
    /// The recording must be complete and idle. The recording and everything that it uses must stay
    /// unchanged until the ticket has completed. Calls must not overlap.
    pub(super) unsafe fn submit(&self, recording: &Recording, ticket: Ticket) -> Result<()> {
        self.wait_for_free_fence(ticket)?;
        let api = self.member.api();
        let queue = self.lease.raw();
        let fence = self.fence(ticket).write().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the fence's previous work has completed, and the write lock excludes waiters.
        unsafe { call!(api, zeFenceReset(fence.raw())) }?;
        let mut lists = recording.lists();
        while let Some(mut list) = lists.next() {
            let fence = if lists.len() == 0 { fence.raw() } else { null_mut() };
            // SAFETY: the caller guarantees that the list is closed and idle, and the fence belongs
            // to this queue.
            let started = unsafe {
                call!(api, zeCommandQueueExecuteCommandLists(queue, 1, &mut list, fence))
            };
            if let Err(error) = started {
                self.drain()?;
                return Err(error);
            }
        }
        self.issued.store(ticket, Release);
        Ok(())
    }

    /// Records a one-shot program and submits it, reusing the lists of a completed one if possible.
    ///
    /// # Safety
    ///
    /// As for [`issue`](trunnion_hal::backend::BackendCommandBuffer::issue).
    pub(super) unsafe fn submit_once(
        &self,
        program: &Program,
        table: &[Address],
        ticket: Ticket,
    ) -> Result<()> {
        self.wait_for_free_fence(ticket)?;
        let mut one_shots = lock(&self.one_shots);
        let idle = one_shots.pop_front_if(|(last_use, _)| *last_use <= self.completed());
        let mut recording = idle.map_or_else(|| Recording::new(false), |(_, recording)| recording);
        // SAFETY: the recording is idle, and `one_shots` keeps it until its ticket has completed.
        // The caller guarantees that the operands are valid.
        unsafe {
            recording.record(&self.member, program, table, &[])?;
            self.submit(&recording, ticket)?;
        }
        one_shots.push_back((ticket, recording));
        Ok(())
    }

    /// As [`Backend::wait`](trunnion_hal::backend::Backend::wait).
    pub(super) fn wait(&self, ticket: Ticket, timeout: Option<Duration>) -> Result<Ticket> {
        let fence = self.fence(ticket).read().unwrap_or_else(PoisonError::into_inner);
        // A fence is reused only after its ticket is known to have completed, so if `ticket` is
        // still pending, the fence belongs to it.
        if self.completed() < ticket {
            let nanos =
                timeout.and_then(|time| time.as_nanos().try_into().ok()).unwrap_or(NO_TIMEOUT);
            // SAFETY: the fence is alive, and any number of threads may wait for it.
            let result = unsafe { (fence.api().zeFenceHostSynchronize)(fence.raw(), nanos) };
            match check_ready("zeFenceHostSynchronize", result) {
                Ok(false) => {}
                Ok(true) => drop(self.completed.fetch_max(ticket, AcqRel)),
                Err(error) if error.kind() == ErrorKind::DeviceLost => return Err(error),
                // The HAL frees memory after a failed wait, so nothing may be left running.
                Err(_) => self.drain()?,
            }
        }
        Ok(self.completed())
    }

    /// Waits for all the work on the queue. Any failure counts as device loss.
    fn drain(&self) -> Result<()> {
        let issued = self.issued.load(Acquire);
        // SAFETY: the queue is alive, and any thread may wait for it.
        unsafe {
            call!(self.member.api(), zeCommandQueueSynchronize(self.lease.raw(), NO_TIMEOUT))
        }
        .map_err(|error| error.with_kind(ErrorKind::DeviceLost))?;
        self.completed.fetch_max(issued, AcqRel);
        Ok(())
    }

    fn fence(&self, ticket: Ticket) -> &RwLock<Owned<_ze_fence_handle_t>> {
        &self.fences[(ticket % FENCES) as usize]
    }
}
