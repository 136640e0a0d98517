//! Delays the process's exit until our helper threads have finished.
//!
//! A program may exit with work still queued, for example after an error. A helper thread that is
//! inside a vendor's library while that library shuts down would crash the process.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};
use std::{process, thread};

/// Bounds the delay, because a kernel or a callback may never finish.
const EXIT_TIMEOUT: Duration = Duration::from_secs(3);

/// The number of helper threads in the low 32 bits, and the ID of their process in the high 32. The
/// ID is needed because a forked child inherits the count but not the threads.
static HELPERS: AtomicU64 = AtomicU64::new(0);

static NEEDS_HANDLER: AtomicBool = AtomicBool::new(false);

thread_local! {
    static IS_HELPER: Cell<bool> = const { Cell::new(false) };
}

/// Called when a device is opened. Exit handlers run in reverse order of registration, so ours must
/// be registered again after any that the vendor's library has just registered.
pub(crate) fn require_new_handler() {
    NEEDS_HANDLER.store(true, Relaxed);
}

/// Counts one helper thread until dropped. Create the guard before spawning the thread.
pub struct ExitGuard(());

impl ExitGuard {
    /// Counts a helper thread that is about to start.
    #[allow(clippy::new_without_default, reason = "it has an effect on the process")]
    pub fn new() -> Self {
        if NEEDS_HANDLER.swap(false, Relaxed) {
            // SAFETY: the handler does not unwind, and is called before our code is unloaded.
            let has_failed = unsafe { libc::atexit(wait_for_helpers) } != 0;
            NEEDS_HANDLER.fetch_or(has_failed, Relaxed);
        }
        let increment = |helpers| Some(u64::from(process::id()) << 32 | (count(helpers) + 1));
        let _ = HELPERS.fetch_update(Relaxed, Relaxed, increment);
        Self(())
    }

    pub(crate) fn run(self, body: impl FnOnce()) {
        IS_HELPER.set(true);
        body();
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
    // A callback on a helper thread may have called `exit`, so the thread must not wait for itself.
    while count(HELPERS.load(Acquire)) > u64::from(IS_HELPER.get())
        && start.elapsed() < EXIT_TIMEOUT
    {
        thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn helper_threads_of_another_process_are_not_counted() {
    let three_in = |process: u32| u64::from(process) << 32 | 3;
    assert_eq!(count(three_in(process::id())), 3);
    assert_eq!(count(three_in(process::id() + 1)), 0);
}
