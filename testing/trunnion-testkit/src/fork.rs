//! Runs part of a test in a forked child.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// The child is killed after this time, so that a deadlock fails the test.
const TIMEOUT_SECONDS: u32 = 120;

/// Forks, runs `body` in the child, and asserts that the child exits normally with success. The
/// child runs the process's exit handlers, so call this only inside [`in_own_process`](crate::in_own_process).
#[track_caller]
pub fn in_forked_child(body: impl FnOnce()) {
    let mut status = 0;
    // SAFETY: the child exits inside this block, even if `body` panics, so it never returns to the
    // test harness, whose other threads it lacks. The parent only waits for the child.
    unsafe {
        let child = libc::fork();
        assert!(child >= 0, "cannot fork");
        if child == 0 {
            libc::alarm(TIMEOUT_SECONDS);
            libc::exit(catch_unwind(AssertUnwindSafe(body)).is_err().into());
        }
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
    }
    assert_eq!(status, 0, "the forked child failed, with this wait status");
}
