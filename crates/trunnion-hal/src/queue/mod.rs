//! Work that is ordered by timeline semaphores.
//!
//! Work whose waits are reached, or are promised by work issued earlier to the same in-order queue,
//! is issued at once on the caller's thread. Other work is parked on the host, and issued by the
//! thread that makes its last wait so.

mod callbacks;
mod parked;
mod semaphore;
mod timeline;

use std::sync::Arc;

pub(crate) use callbacks::Callbacks;
use parked::{Action, Operation, Ready};
pub(crate) use semaphore::Tickets;
pub use semaphore::{Semaphore, Timepoint};

use crate::backend::Ticket;
use crate::engine::OpenEngine;
use crate::{BindingTable, Buffer, CommandBuffer, ErrorKind, MemoryKind, Result, cancel};

/// One operation on a device, with what it waits for and what it signals.
///
/// A wait may be for a value that nothing has been queued to signal yet. If a wait fails, or the
/// operation fails after this call has returned, the signals fail with that error. If the call
/// itself returns an error, nothing was queued and the signals are untouched, unless the device is
/// lost, which fails them too.
#[must_use = "nothing is queued until an operation is chosen"]
pub struct Queue<'a> {
    engine: &'a Arc<OpenEngine>,
    waits: &'a [Timepoint],
    signals: &'a [Timepoint],
}

impl<'a> Queue<'a> {
    pub(crate) fn new(
        engine: &'a Arc<OpenEngine>,
        waits: &'a [Timepoint],
        signals: &'a [Timepoint],
    ) -> Self {
        Self { engine, waits, signals }
    }

    /// Runs a command buffer with `bindings` in its slots.
    pub fn submit(
        self,
        commands: &CommandBuffer,
        bindings: &(impl BindingTable + ?Sized),
    ) -> Result<()> {
        self.enqueue(
            |_| commands.issue(self.engine, |_, slot| bindings.binding(slot)),
            || Ok(Action::Submit(commands.clone(), commands.capture(self.engine, bindings)?)),
        )
    }

    /// Only passes the waits on to the signals.
    pub fn barrier(self) -> Result<()> {
        self.enqueue(Ok, || Ok(Action::Barrier))
    }

    /// Calls a function on the host, once the waits are reached and the work that the device was
    /// given before is over. What must follow it waits for its signals, which an error or a panic
    /// fails.
    ///
    /// A device's functions run one at a time, in order, on a thread of its own. They may use the
    /// device, but must not wait for a later one of them. One that uses only addresses or native
    /// handles must hold the device to keep it open.
    pub fn call(self, function: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
        self.check_signals()?;
        if self.ordered_after().is_some() {
            let (ledger, token) = (&self.engine.ledger, cancel::token());
            return Callbacks::push(ledger, Box::new(function), self.signals, token);
        }
        self.park(Action::Call(Box::new(function)));
        Ok(())
    }

    /// A buffer for the work that waits for the signals. It may have the memory of one that earlier
    /// work is still using.
    pub fn allocate(self, kind: MemoryKind, len: usize) -> Result<Buffer> {
        let buffer = self.fail_signals_if_lost(Buffer::allocate(self.engine, kind, len))?;
        self.barrier()?;
        Ok(buffer)
    }

    /// Gives back all the memory that a buffer was allocated with, though handles to it remain. Any
    /// use of them that comes later is an error.
    pub fn release(self, buffer: &Buffer) -> Result<()> {
        self.engine.check_owns("buffer", buffer.engine())?;
        self.enqueue(
            |after| buffer.allocation.release().map(|()| after),
            || Ok(Action::Release(buffer.clone())),
        )
    }

    /// Does an operation `now`, after a ticket and giving the ticket that ends it, or parks the form
    /// of it that is for `later`.
    fn enqueue(
        &self,
        now: impl FnOnce(Ticket) -> Result<Ticket>,
        later: impl FnOnce() -> Result<Action>,
    ) -> Result<()> {
        self.check_signals()?;
        match self.ordered_after() {
            Some(after) => {
                let (ticket, mut ready) =
                    (self.fail_signals_if_lost(now(after))?, Ready::default());
                ready.conclude(&self.engine.ledger, self.signals, &Ok(ticket));
                ready.run();
            }
            None => self.park(later()?),
        }
        Ok(())
    }

    fn check_signals(&self) -> Result<()> {
        self.fail_signals_if_lost(self.engine.check_alive())?;
        self.signals.iter().try_for_each(Timepoint::check_ahead)
    }

    /// The ticket after which all the waits are reached, if the device's queue can order work on them.
    fn ordered_after(&self) -> Option<Ticket> {
        self.waits.iter().try_fold(0, |after, wait| {
            Some(wait.timeline().ordered_after(wait.value(), &self.engine.ledger)?.max(after))
        })
    }

    fn park(&self, action: Action) {
        let (ledger, signals) = (self.engine.ledger.clone(), self.signals.to_vec());
        let mut ready = Ready::default();
        Operation { action, signals, ledger, token: cancel::token() }.park(self.waits, &mut ready);
        ready.run();
    }

    fn fail_signals_if_lost<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.inspect_err(|error| {
            if error.kind() == ErrorKind::DeviceLost {
                self.signals.iter().for_each(|signal| signal.semaphore().fail(error.clone()));
            }
        })
    }
}

/// Whether an operation on `queue` would be issued at once. Fails if its signals would be rejected.
pub fn issues_immediately(queue: &Queue<'_>) -> Result<bool> {
    queue.check_signals().map(|()| queue.ordered_after().is_some())
}
