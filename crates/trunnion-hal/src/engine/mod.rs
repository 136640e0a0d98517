//! The state of one device: how work is issued and waited for, and what must outlive it.

mod ledger;
mod open;

use std::any::Any;
use std::sync::{Arc, Weak};
use std::time::Duration;

pub(crate) use ledger::Ledger;
pub(crate) use open::OpenEngine;

use crate::backend::{Address, Backend, Progress, Ticket};
use crate::code::ExecutableCache;
use crate::fork::{self, OwnedBox, Owner};
use crate::memory::Pools;
use crate::queue::Tickets;
use crate::sync::atomic::AtomicUsize;
use crate::sync::{InterruptibleGuard, InterruptibleMutex, Mutex};
use crate::trace::Tap;
use crate::{DeviceClass, Error, ErrorKind, Result, cancel, error};

/// A submitter this far ahead of the device waits for it, which bounds what is held for work that
/// nobody waits on.
const MAX_IN_FLIGHT: u64 = 1024;

/// The entries of a dense table that fit the scratch which every submission shares.
const SCRATCH_ENTRIES: usize = 4096;

// The fields drop in this order: whatever came from the backend goes before it.
pub(crate) struct Engine {
    /// Held while work is issued, and while the host starts to use a buffer.
    scratch: InterruptibleMutex<Box<[Address]>>,
    pub(crate) ledger: Arc<Ledger>,
    /// What its owner dropped while work that uses it was in flight.
    retired: Mutex<Vec<(Ticket, Box<dyn Any + Send>)>>,
    /// How many commands the last long recording for one submission had.
    pub(crate) recording_len: AtomicUsize,
    pub(crate) tap: Tap,
    pub(crate) tickets: Tickets,
    pub(crate) pools: Pools,
    pub(crate) executables: ExecutableCache,
    pub(crate) backend: Box<dyn Backend>,
}

/// The sole right to issue work, and so to decide who may touch a buffer.
pub(crate) struct Turn<'a> {
    engine: &'a Engine,
    scratch: InterruptibleGuard<'a, Box<[Address]>>,
    /// Dropped after the lock.
    _sweep: Sweep<'a>,
}

/// When dropped, drops what was retired for work that has been seen to end meanwhile. That runs the
/// destructors of callers' own memory, which may use the device, so no lock may be held then.
pub(crate) struct Sweep<'a> {
    engine: &'a Engine,
    completed_before: Ticket,
}

impl Drop for Sweep<'_> {
    fn drop(&mut self) {
        if self.engine.ledger.idle_up_to() > self.completed_before {
            self.engine.drop_retired();
        }
    }
}

impl Engine {
    fn new(backend: Box<dyn Backend>, itself: Weak<Self>) -> Self {
        let is_cpu = backend.info().class == DeviceClass::Cpu;
        let owner = if is_cpu { Owner::Any } else { Owner::Generation(fork::generation()) };
        Self {
            // Each submission fills the scratch anew, so it needs no repair after a fork.
            scratch: InterruptibleMutex::new(vec![0; SCRATCH_ENTRIES].into(), |_| ()),
            ledger: Arc::new(Ledger::new(itself, owner)),
            retired: Mutex::default(),
            recording_len: AtomicUsize::new(0),
            tap: Tap::default(),
            tickets: Tickets::default(),
            pools: Pools::default(),
            executables: ExecutableCache::default(),
            backend,
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.backend.info().name
    }

    /// Wraps a driver's object that may be dropped without the engine's help.
    pub(crate) fn own<T: ?Sized>(&self, object: Box<T>) -> OwnedBox<T> {
        OwnedBox::new(object, self.ledger.owner)
    }

    /// Refuses `what`, which belongs to `owner`, unless that is this device.
    #[inline]
    pub(crate) fn check_owns(&self, what: &str, owner: &Self) -> Result<()> {
        if std::ptr::eq(self, owner) { Ok(()) } else { Err(self.not_ours(what, owner)) }
    }

    #[cold]
    fn not_ours(&self, what: &str, owner: &Self) -> Error {
        let (ours, theirs) = (self.name(), owner.name());
        let apart = if ours == theirs { ", opened apart from this one" } else { "" };
        error!(
            InvalidArgument,
            "the {what} belongs to another device ({theirs}{apart}), and cannot be used on {ours}"
        )
    }

    /// Fails if the thread's [scope](cancel) is stopped, so that a stopped call starts nothing new.
    pub(crate) fn turn(&self) -> Result<Turn<'_>> {
        cancel::check()?;
        Ok(Turn { engine: self, scratch: self.scratch.lock()?, _sweep: self.sweep() })
    }

    fn sweep(&self) -> Sweep<'_> {
        Sweep { engine: self, completed_before: self.completed() }
    }

    pub(crate) fn issued(&self) -> Ticket {
        self.ledger.issued()
    }

    pub(crate) fn completed(&self) -> Ticket {
        self.ledger.completed()
    }

    pub(crate) fn check_alive(&self) -> Result<()> {
        self.ledger.check_alive()
    }

    /// Waits for a ticket, and tells whether it completed in time. An interrupt ends the wait with
    /// an error while the work may still be running.
    pub(crate) fn wait(&self, ticket: Ticket, timeout: Option<Duration>) -> Result<bool> {
        let _sweep = self.sweep();
        self.wait_without_sweep(ticket, timeout)
    }

    pub(crate) fn wait_without_sweep(
        &self,
        ticket: Ticket,
        timeout: Option<Duration>,
    ) -> Result<bool> {
        // A refused submission leaves buffers marked with a ticket that was never issued.
        let ticket = ticket.min(self.issued());
        while self.completed() < ticket {
            self.check_alive()?;
            let _activity = (timeout != Some(Duration::ZERO)).then(|| self.activity("wait", None));
            let slice = timeout.or(cancel::is_interruptible().then_some(cancel::CHECK_INTERVAL));
            let completed = self.backend.wait(ticket, slice).map_err(|error| self.lose(error))?;
            // Another thread's ticket may complete before that thread has noted it as issued. A
            // child that is forked then uses the ticket again, so it must not count yet.
            self.ledger.note_completed(completed.min(self.issued()));
            if timeout.is_some() {
                break;
            }
            if completed < ticket {
                cancel::check()?;
            }
        }
        Ok(self.completed() >= ticket)
    }

    pub(crate) fn wait_idle(&self) -> Result<()> {
        let outcome = self.wait_without_sweep(Ticket::MAX, None);
        // Also what another thread has seen to end, and has yet to sweep.
        self.drop_retired();
        outcome.map(drop)
    }

    /// Polls for whether all issued work has completed, or never will.
    pub(crate) fn is_idle(&self) -> bool {
        self.wait(Ticket::MAX, Some(Duration::ZERO)).unwrap_or(true)
    }

    /// Drops `resource` once `ticket` has completed.
    pub(crate) fn retire(&self, ticket: Ticket, resource: impl Any + Send) {
        if self.ledger.is_inherited() {
            return std::mem::forget(resource);
        }
        let ticket = ticket.min(self.issued());
        let mut retired = self.retired.lock();
        if self.ledger.idle_up_to() < ticket {
            retired.push((ticket, Box::new(resource)));
        }
    }

    fn drop_retired(&self) {
        if self.ledger.is_inherited() {
            return;
        }
        let idle_up_to = self.ledger.idle_up_to();
        // Collected first, so that no destructor runs under the lock.
        let idle: Vec<_> =
            self.retired.lock().extract_if(.., |(ticket, _)| *ticket <= idle_up_to).collect();
        drop(idle);
    }

    /// Makes later work see what the host wrote to mapped bytes.
    pub(crate) fn flush(&self, at: Address, len: usize) -> Result<()> {
        self.ledger.check_not_inherited()?;
        let Some(memory) = self.backend.non_coherent_memory() else { return Ok(()) };
        memory.flush(at, len).map_err(|error| self.lose(error))
    }

    /// Makes the host see what earlier work wrote to mapped bytes.
    pub(crate) fn invalidate(&self, at: Address, len: usize) -> Result<()> {
        self.backend.non_coherent_memory().map_or(Ok(()), |memory| memory.invalidate(at, len))
    }

    fn lose(&self, fault: Error) -> Error {
        let lost = || {
            let message = format_args!("{} is lost, and runs nothing more: {fault}", self.name());
            fault.with_message(message).with_kind(ErrorKind::DeviceLost)
        };
        self.ledger.note_loss(lost)
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        crate::group::close(std::slice::from_mut(self));
    }
}

impl<'a> Turn<'a> {
    /// Releases the submit lock. Retired objects are dropped only when the result is dropped.
    pub(crate) fn unlock(self) -> Sweep<'a> {
        self._sweep
    }

    /// The ticket that the next work will get.
    pub(crate) fn next_ticket(&self) -> Ticket {
        self.engine.issued() + 1
    }

    /// Room for a dense table, in `overflow` if the shared scratch is too small.
    pub(crate) fn table<'t>(
        &'t mut self,
        len: usize,
        overflow: &'t mut Vec<Address>,
    ) -> &'t mut [Address] {
        self.scratch.get_mut(..len).unwrap_or_else(|| {
            overflow.resize(len, 0);
            overflow
        })
    }

    /// Waits for a ticket, and keeps the turn.
    pub(crate) fn wait(&self, ticket: Ticket) -> Result<()> {
        self.engine.wait_without_sweep(ticket, None).map(drop)
    }

    /// Waits until the device has room for more work.
    pub(crate) fn throttle(&self) -> Result<()> {
        let engine = self.engine;
        engine.check_alive()?;
        if engine.issued() >= engine.completed() + MAX_IN_FLIGHT {
            self.wait(engine.issued() - MAX_IN_FLIGHT / 2)?;
        }
        Ok(())
    }

    /// Takes note of how the backend answered the issue of the next ticket.
    pub(crate) fn account(&mut self, answer: Result<Progress>) -> Result<Ticket> {
        let (engine, ticket) = (self.engine, self.next_ticket());
        let progress = answer.map_err(|error| match error.kind() {
            ErrorKind::DeviceLost => engine.lose(error),
            _ => error,
        })?;
        engine.ledger.note_issued(ticket);
        if progress == Progress::Completed {
            engine.ledger.note_completed(ticket);
        }
        Ok(ticket)
    }
}
