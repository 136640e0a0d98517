//! How far a device's work has come, and whether the device is lost.
//!
//! Semaphores and our own threads wait for a device through its ledger, which does not keep it open. So
//! a caller who has waited for its work and dropped its handles knows that the device is closed.

use std::cell::Cell;
use std::sync::{PoisonError, Weak};
use std::time::Duration;

use super::Engine;
use crate::backend::Ticket;
use crate::fork::Owner;
use crate::queue::Callbacks;
use crate::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use crate::sync::atomic::{AtomicBool, AtomicU64};
use crate::sync::{Condvar, Mutex, thread_local};
use crate::{Error, Result, error};

thread_local! {
    static IS_VISITING: Cell<bool> = const { Cell::new(false) };
}

pub(crate) struct Ledger {
    issued: AtomicU64,
    completed: AtomicU64,
    is_lost: AtomicBool,
    pub(crate) owner: Owner,
    loss: Mutex<Option<Error>>,
    door: Mutex<Door>,
    visitor_left: Condvar,
    pub(crate) callbacks: Callbacks,
}

/// Lets a thread that has no handle to the device wait for its work.
struct Door {
    /// Taken once the device is idle for good.
    engine: Option<Weak<Engine>>,
    visitors: usize,
}

/// One thread's use of the engine, which lasts until this is dropped.
struct Visit<'a> {
    ledger: &'a Ledger,
    was_visiting: bool,
}

impl Ledger {
    pub(super) fn new(engine: Weak<Engine>, owner: Owner) -> Self {
        let door = Door { engine: Some(engine), visitors: 0 };
        Self {
            issued: AtomicU64::new(0),
            completed: AtomicU64::new(0),
            is_lost: AtomicBool::new(false),
            owner,
            loss: Mutex::new(None),
            // The visitors are the parent's threads.
            door: Mutex::with_recovery(door, |door, _| door.visitors = 0),
            visitor_left: Condvar::new(),
            callbacks: Callbacks::default(),
        }
    }

    pub(crate) fn issued(&self) -> Ticket {
        self.issued.load(Acquire)
    }

    /// The latest ticket known to have completed, without asking the device.
    pub(crate) fn completed(&self) -> Ticket {
        self.completed.load(Acquire)
    }

    /// No work up to this ticket is running, or will run.
    pub(super) fn idle_up_to(&self) -> Ticket {
        if self.is_lost.load(Acquire) { Ticket::MAX } else { self.completed() }
    }

    /// Whether this process is a forked child, and the device a GPU that its parent opened.
    #[inline]
    pub(crate) fn is_inherited(&self) -> bool {
        self.owner.is_another_process()
    }

    #[inline]
    pub(crate) fn check_not_inherited(&self) -> Result<()> {
        if self.is_inherited() { Err(inherited()) } else { Ok(()) }
    }

    pub(crate) fn check_alive(&self) -> Result<()> {
        self.check_not_inherited()?;
        match self.is_lost.load(Acquire) {
            true => self.loss.lock().clone().map_or(Ok(()), Err),
            false => Ok(()),
        }
    }

    pub(super) fn note_issued(&self, ticket: Ticket) {
        self.issued.store(ticket, Release);
    }

    pub(super) fn note_completed(&self, ticket: Ticket) {
        self.completed.fetch_max(ticket, AcqRel);
    }

    /// Gives the first loss, which every later call reports.
    pub(super) fn note_loss(&self, loss: impl FnOnce() -> Error) -> Error {
        let loss = self.loss.lock().get_or_insert_with(loss).clone();
        self.is_lost.store(true, Release);
        loss
    }

    /// As [`Engine::wait`], whether or not the device is still open.
    pub(crate) fn wait(&self, ticket: Ticket, timeout: Option<Duration>) -> Result<bool> {
        match self.visit(|engine| engine.wait(ticket, timeout)) {
            Some(outcome) => outcome,
            None if self.completed() >= ticket => Ok(true),
            None => self.check_alive().map(|()| true),
        }
    }

    fn visit<T>(&self, errand: impl FnOnce(&Engine) -> T) -> Option<T> {
        // Declared first, so that it ends only after the engine has been let go.
        let _visit;
        let engine = {
            let mut door = self.door.lock();
            let engine = door.engine.as_ref()?.upgrade()?;
            door.visitors += 1;
            _visit = Visit { ledger: self, was_visiting: IS_VISITING.with(|it| it.replace(true)) };
            engine
        };
        Some(errand(&engine))
    }

    /// Lets no more threads visit the device, which is idle, and waits for those that do.
    pub(super) fn shut_out_visitors(&self) {
        let mut door = self.door.lock();
        door.engine = None;
        // A visit drops the owners of lent memory, and one may hold a device's last handle. That
        // thread could wait for itself here, so it leaves the engine to the last visitor.
        while door.visitors > 0 && !IS_VISITING.with(Cell::get) {
            door = self.visitor_left.wait(door).unwrap_or_else(PoisonError::into_inner);
        }
    }
}

#[cold]
fn inherited() -> Error {
    error!(
        DeviceLost,
        "the GPU was opened before this process was forked, and only the parent can use it; open \
         GPUs after the fork, or start the process anew, as Python's \"spawn\" method does"
    )
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        IS_VISITING.with(|it| it.set(self.was_visiting));
        let mut door = self.ledger.door.lock();
        door.visitors -= 1;
        if door.engine.is_none() {
            self.ledger.visitor_left.notify_all();
        }
    }
}
