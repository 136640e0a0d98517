//! Holds up the process's exit for our helper threads.
//!
//! A program may exit with work still queued, as after an error. A helper that is in a vendor's library
//! while that is taken down would crash it.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};
use std::{process, thread};

/// A kernel or a callback may never end, and the process must.
const PATIENCE: Duration = Duration::from_secs(3);

/// The count of helpers in the low half, and in the high the process that has them: a fork's child
/// inherits the count and not the threads.
static HELPERS: AtomicU64 = AtomicU64::new(0);

static NEEDS_HANDLER: AtomicBool = AtomicBool::new(false);

thread_local! {
    static IS_HELPER: Cell<bool> = const { Cell::new(false) };
}

/// Handlers run from the latest to the earliest, so ours must be registered anew after a vendor's.
pub(crate) fn note_device_opened() {
    NEEDS_HANDLER.store(true, Relaxed);
}

/// Counts one helper, from before its thread starts.
pub struct ExitGuard(());

impl ExitGuard {
    /// Counts a helper that is about to start.
    #[allow(clippy::new_without_default, reason = "it has an effect on the process")]
    pub fn new() -> Self {
        if NEEDS_HANDLER.swap(false, Relaxed) {
            // SAFETY: the handler does not unwind, and is called before our code is unloaded.
            let is_refused = unsafe { libc::atexit(wait_for_helpers) } != 0;
            NEEDS_HANDLER.fetch_or(is_refused, Relaxed);
        }
        let one_more = |helpers| Some(u64::from(process::id()) << 32 | (count(helpers) + 1));
        let _ = HELPERS.fetch_update(Relaxed, Relaxed, one_more);
        Self(())
    }

    pub(crate) fn run(self, life: impl FnOnce()) {
        IS_HELPER.set(true);
        life();
    }
}

impl Drop for ExitGuard {
    fn drop(&mut self) {
        HELPERS.fetch_sub(1, Release);
    }
}

fn count(helpers: u64) -> u64 {
    if helpers >> 32 == u64::from(process::id()) { helpers & u64::from(u32::MAX) } else { 0 }
}

extern "C" fn wait_for_helpers() {
    static FIRST_CALL: OnceLock<Instant> = OnceLock::new();
    let start = FIRST_CALL.get_or_init(Instant::now);
    // A callback may be what ends the process.
    while count(HELPERS.load(Acquire)) > u64::from(IS_HELPER.get()) && start.elapsed() < PATIENCE {
        thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn the_helpers_of_another_process_do_not_count() {
    let three_in = |process: u32| u64::from(process) << 32 | 3;
    assert_eq!(count(three_in(process::id())), 3);
    assert_eq!(count(three_in(process::id() + 1)), 0);
}
