//! A device's queue, and how far its work has come.
//!
//! Each ticket has a fence from a ring. Every command list starts with a barrier, which waits for
//! all that is before it on the queue, so a fence also stands for every earlier ticket.

use std::collections::VecDeque;
use std::ptr::null_mut;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::{Mutex, PoisonError, RwLock};
use std::time::Duration;

use trunnion_hal::backend::{Address, Program, Ticket};
use trunnion_hal::{ErrorKind, Result};
use trunnion_sys::level_zero::*;

use super::calls::{FOR_EVER, Owned, call, check_ready, create, typed};
use super::context::Member;
use super::lock;
use super::queue_cache::QueueLease;
use super::recording::Recording;

/// A submitter this far ahead waits. Each submission in flight holds a command list, which is large.
const FENCES: Ticket = 32;

pub(super) struct Queue {
    /// A waiter holds one to read, so that it is not reset under them.
    fences: Vec<RwLock<Owned<_ze_fence_handle_t>>>,
    /// The lists of one-shot programs, with the ticket of the last use, oldest first.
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
        let desc = typed!(ze_fence_desc_t, ZE_STRUCTURE_TYPE_FENCE_DESC);
        // SAFETY: the queue is alive, and its fences are dropped idle, before it.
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

    /// The latest ticket known to have completed, without asking the device.
    pub(super) fn completed(&self) -> Ticket {
        self.completed.load(Acquire)
    }

    /// Waits until a ticket's fence is free.
    fn make_room(&self, ticket: Ticket) -> Result<()> {
        self.wait(ticket.saturating_sub(FENCES), None).map(drop)
    }

    /// Starts the next ticket's work. If that fails, none of it is left running.
    ///
    /// # Safety
    ///
    /// The recording is whole and idle. It, and all that it uses, stays as it is until the ticket
    /// has completed. Calls do not overlap.
    pub(super) unsafe fn submit(&self, recording: &Recording, ticket: Ticket) -> Result<()> {
        self.make_room(ticket)?;
        let (api, queue) = (self.member.api(), self.lease.raw());
        let fence = self.fence(ticket).write().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the fence's last work is over, and nobody waits for it.
        unsafe { call!(api, zeFenceReset(fence.raw())) }?;
        let mut lists = recording.lists();
        while let Some(mut list) = lists.next() {
            let fence = if lists.len() == 0 { fence.raw() } else { null_mut() };
            // SAFETY: the caller vouches for the list, and the fence is this queue's.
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

    /// Records a program in lists that earlier ones have finished with, and submits it.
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
        self.make_room(ticket)?;
        let mut one_shots = lock(&self.one_shots);
        let idle = one_shots.pop_front_if(|(last_use, _)| *last_use <= self.completed());
        let mut recording = idle.map_or_else(|| Recording::new(false), |(_, recording)| recording);
        // SAFETY: the recording is idle, and is kept with its ticket. The caller vouches for the rest.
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
        // The fence goes to a later ticket only once this one is known to have completed.
        if self.completed() < ticket {
            let nanos =
                timeout.and_then(|time| time.as_nanos().try_into().ok()).unwrap_or(FOR_EVER);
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

    /// Waits for all the work on the queue, which fails only if the device is lost.
    fn drain(&self) -> Result<()> {
        let issued = self.issued.load(Acquire);
        // SAFETY: the queue is alive, and any thread may wait for it.
        unsafe { call!(self.member.api(), zeCommandQueueSynchronize(self.lease.raw(), FOR_EVER)) }
            .map_err(|error| error.with_kind(ErrorKind::DeviceLost))?;
        self.completed.fetch_max(issued, AcqRel);
        Ok(())
    }

    fn fence(&self, ticket: Ticket) -> &RwLock<Owned<_ze_fence_handle_t>> {
        &self.fences[(ticket % FENCES) as usize]
    }
}
