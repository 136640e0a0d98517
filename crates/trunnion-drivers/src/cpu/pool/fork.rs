//! Keeps a pool usable after a `fork`, which copies the pool's memory but not its threads.
//!
//! A child leaks the parent's [`Workers`], and starts new ones at its first submission. Work that
//! was running for a blocking call is abandoned, because the calling thread does not exist in the
//! child. But a child may expect the results of work that was submitted asynchronously, so the fork
//! waits for that work.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use trunnion_hal::backend::Ticket;
use trunnion_hal::internal::Mutex;
use trunnion_hal::{Result, ensure, fork};

use super::{Shared, Workers};

const POLL_INTERVAL: Duration = Duration::from_micros(100);

static POOLS: Mutex<Vec<Weak<Shared>>> = Mutex::for_static(Vec::new());

/// The workers of one device. A forked child replaces them with its own.
pub(super) struct CurrentWorkers(AtomicPtr<Workers>);

impl CurrentWorkers {
    pub(super) fn start(threads: u32, move_workers: bool) -> Result<Self> {
        Ok(Self(AtomicPtr::new(start(threads, move_workers, 0)?)))
    }

    /// Returns the state of the most recently started workers, which may be the parent process's.
    #[inline]
    pub(super) fn latest(&self) -> &Shared {
        // SAFETY: the pointer came from a box that is freed only when `self` is dropped. Replaced
        // workers are leaked.
        &unsafe { &*self.0.load(Acquire) }.shared
    }

    /// Returns the state of this process's workers, and starts them if `ticket` is the first since
    /// a fork. The HAL serializes issues, so two calls never race.
    #[inline]
    pub(super) fn for_issue(&self, ticket: Ticket) -> Result<&Shared> {
        let latest = self.latest();
        if latest.is_inherited() {
            latest.check_parent_finished()?;
            self.0.store(start(latest.queue.threads, latest.cores.may_move, ticket - 1)?, Release);
        }
        Ok(self.latest())
    }
}

impl Drop for CurrentWorkers {
    fn drop(&mut self) {
        if !self.latest().is_inherited() {
            // SAFETY: the pointer came from `Box::into_raw`, and is not used after this drop.
            drop(unsafe { Box::from_raw(*self.0.get_mut()) });
        }
    }
}

#[cold]
fn start(threads: u32, move_workers: bool, completed: Ticket) -> Result<*mut Workers> {
    static IS_REGISTERED: AtomicBool = AtomicBool::new(false);
    fork::install_handlers();
    if !IS_REGISTERED.swap(true, Relaxed) {
        // SAFETY: the handler does not unwind.
        let status = unsafe { libc::pthread_atfork(Some(finish_submitted_work), None, None) };
        IS_REGISTERED.store(status == 0, Relaxed);
    }
    let workers = Workers::start(threads, move_workers, completed)?;
    let mut pools = POOLS.lock();
    pools.retain(|pool| pool.strong_count() > 0);
    pools.push(Arc::downgrade(&workers.shared));
    Ok(Box::into_raw(Box::new(workers)))
}

extern "C" fn finish_submitted_work() {
    let pools: Vec<_> = POOLS.lock().iter().filter_map(Weak::upgrade).collect();
    let start = Instant::now();
    for pool in pools.iter().filter(|pool| !pool.is_inherited()) {
        let ticket = pool.queue.last_unawaited();
        pool.needed_by_child.fetch_max(ticket, Relaxed);
        while !pool.queue.is_finished(ticket) && start.elapsed() < fork::TIMEOUT {
            thread::sleep(POLL_INTERVAL);
        }
    }
}

impl Shared {
    #[inline]
    pub(super) fn is_inherited(&self) -> bool {
        self.generation != fork::generation()
    }

    /// Fails if the parent's device was lost, or had not finished the work that the fork waited
    /// for.
    #[cold]
    pub(super) fn check_parent_finished(&self) -> Result<()> {
        ensure!(
            self.queue.completed_or_error(Ticket::MAX)? >= self.needed_by_child.load(Relaxed),
            DeviceLost,
            "the process was forked while submitted work was still running after {:?}; wait for \
             the device before the fork",
            fork::TIMEOUT
        );
        Ok(())
    }
}
