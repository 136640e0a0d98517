//! Work that is ordered by timeline semaphores.
//!
//! A wait is *satisfied* if its value is reached, or if work already issued to the same in-order
//! queue will signal the value. An operation whose waits are all satisfied is issued at once, on
//! the caller's thread. Any other operation is *parked* on the host, and is issued by the thread
//! that satisfies its last wait.

mod callbacks;
mod parked;
mod semaphore;
mod timeline;

use std::sync::Arc;

pub(crate) use callbacks::Callbacks;
use parked::{Action, Operation, ReadyList};
pub(crate) use semaphore::TicketTimeline;
pub use semaphore::{Semaphore, Timepoint};

use crate::backend::Ticket;
use crate::engine::OpenEngine;
use crate::{BindingTable, Buffer, CommandBuffer, ErrorKind, MemoryKind, Result, cancel};

/// A builder for one operation on a device, with the timepoints that the operation waits for and
/// signals. `Device::queue` creates it, and each method enqueues one kind of operation.
///
/// A wait may be for a value that no queued work signals yet. If a wait fails, or the operation
/// fails after its method has returned, the signals fail with that error. If the method itself
/// returns an error, nothing was queued and the signals are unchanged, unless the device is lost,
/// which fails the signals too.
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

    /// Reaches the signals once all the waits are reached, without running any work.
    pub fn barrier(self) -> Result<()> {
        self.enqueue(Ok, || Ok(Action::Barrier))
    }

    /// Calls a function on the host, once the waits are reached and the work issued to the device
    /// before then has finished. Work that must follow the function has to wait for the signals. If
    /// the function returns an error or panics, the signals fail.
    ///
    /// A device's callbacks run one at a time, in order, on a helper thread. A callback may use the
    /// device, but must not wait for a later callback. A callback that uses only raw addresses or
    /// native handles must capture the `Device` to keep it open.
    pub fn call(self, function: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
        self.check_signals()?;
        if self.ordered_after().is_some() {
            let progress = &self.engine.progress;
            return Callbacks::push(progress, Box::new(function), self.signals, cancel::token());
        }
        self.park(Action::Call(Box::new(function)));
        Ok(())
    }

    /// Allocates a buffer for the work that waits for the signals. The buffer may reuse the memory
    /// of a freed buffer that earlier work is still using.
    pub fn allocate(self, kind: MemoryKind, len: usize) -> Result<Buffer> {
        let buffer = self.fail_signals_if_lost(Buffer::allocate(self.engine, kind, len))?;
        self.barrier()?;
        Ok(buffer)
    }

    /// Frees the buffer's whole allocation, even though handles to it remain. Any later use of the
    /// buffer, its clones or its slices is an error.
    pub fn release(self, buffer: &Buffer) -> Result<()> {
        self.engine.check_owns("buffer", buffer.engine())?;
        self.enqueue(
            |after| buffer.allocation.release().map(|()| after),
            || Ok(Action::Release(buffer.clone())),
        )
    }

    /// If all waits are satisfied, calls `run_now` with the ticket that they depend on. `run_now`
    /// returns the ticket that completes the operation. Otherwise parks the action that
    /// `make_parked` returns.
    fn enqueue(
        &self,
        run_now: impl FnOnce(Ticket) -> Result<Ticket>,
        make_parked: impl FnOnce() -> Result<Action>,
    ) -> Result<()> {
        self.check_signals()?;
        match self.ordered_after() {
            Some(after) => {
                let ticket = self.fail_signals_if_lost(run_now(after))?;
                let mut ready = ReadyList::default();
                ready.resolve_signals(&self.engine.progress, self.signals, &Ok(ticket));
                ready.run();
            }
            None => self.park(make_parked()?),
        }
        Ok(())
    }

    fn check_signals(&self) -> Result<()> {
        self.fail_signals_if_lost(self.engine.check_alive())?;
        self.signals.iter().try_for_each(Timepoint::check_can_signal)
    }

    /// Returns the ticket after which all the waits are reached, or `None` if any is unsatisfied.
    fn ordered_after(&self) -> Option<Ticket> {
        self.waits.iter().try_fold(0, |after, wait| {
            Some(wait.timeline().ordered_after(wait.value(), &self.engine.progress)?.max(after))
        })
    }

    fn park(&self, action: Action) {
        let progress = self.engine.progress.clone();
        let signals = self.signals.to_vec();
        let mut ready = ReadyList::default();
        Operation { action, signals, progress, token: cancel::token() }
            .park(self.waits, &mut ready);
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
