//! How a thread waits: it spins for a moment, and then sleeps until a bell is rung.

use std::hint;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, fence};
use std::sync::{Condvar, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use crate::cpu::lock;

/// After this long, a spinning thread offers its core to any other thread that is ready. That
/// can lose it the core for milliseconds, so it is longer than the usual wait for a stage's end.
const YIELD_AFTER: Duration = Duration::from_micros(100);
/// Longer than the gap between two stages or two calls, as waking a thread takes longer than many
/// stages do.
const SLEEP_AFTER: Duration = Duration::from_micros(1000);
const SPINS_BETWEEN_CLOCK_READS: u32 = 32;

/// Costs no system call to ring while nobody sleeps.
#[derive(Default)]
pub(super) struct Bell {
    sleepers: AtomicU32,
    lock: Mutex<()>,
    rung: Condvar,
}

impl Bell {
    /// How many threads could miss the changes made so far.
    pub(super) fn sleepers(&self) -> u32 {
        // With the fence in `sleep`: either a thread sees the change, or it is counted here.
        fence(SeqCst);
        self.sleepers.load(Relaxed)
    }

    /// Wakes up to `count` threads.
    pub(super) fn ring(&self, count: u32) {
        let sleepers = self.sleepers();
        if sleepers.min(count) > 0 {
            drop(lock(&self.lock));
            match count < sleepers {
                true => (0..count).for_each(|_| self.rung.notify_one()),
                false => self.rung.notify_all(),
            }
        }
    }

    pub(super) fn ring_all(&self) {
        self.ring(u32::MAX);
    }

    /// Unless `is_ready`, sleeps until the bell is rung or the deadline, or for less.
    pub(super) fn sleep(&self, deadline: Option<Instant>, is_ready: impl Fn() -> bool) {
        let guard = lock(&self.lock);
        self.sleepers.fetch_add(1, Relaxed);
        fence(SeqCst);
        if !is_ready() {
            match deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())) {
                Some(timeout) => drop(self.rung.wait_timeout(guard, timeout)),
                None => drop(self.rung.wait(guard)),
            }
        }
        self.sleepers.fetch_sub(1, Relaxed);
    }
}

/// Waits for what is likely to be ready soon. Gives up at the deadline, or when it is time to sleep.
pub(super) fn spin(deadline: Option<Instant>, is_ready: impl Fn() -> bool) -> bool {
    let mut start = None;
    loop {
        for _ in 0..SPINS_BETWEEN_CLOCK_READS {
            if is_ready() {
                return true;
            }
            hint::spin_loop();
        }
        let now = Instant::now();
        let spent = now - *start.get_or_insert(now);
        if spent >= SLEEP_AFTER || deadline.is_some_and(|deadline| now >= deadline) {
            return false;
        }
        if spent >= YIELD_AFTER {
            thread::yield_now();
        }
    }
}
