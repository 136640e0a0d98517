//! Runs part of a test in a forked child.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Turns a deadlock in the child into a failure.
const HANG_SECONDS: u32 = 120;

/// Forks, runs `body` in the child, and asserts that the child exits normally with success. The child
/// runs the process's exit handlers, so call this in a test that runs [`alone`](crate::alone).
#[track_caller]
pub fn in_forked_child(body: impl FnOnce()) {
    let mut status = 0;
    // SAFETY: the child never returns from here, and the parent only waits for it.
    unsafe {
        let child = libc::fork();
        assert!(child >= 0, "cannot fork");
        if child == 0 {
            libc::alarm(HANG_SECONDS);
            libc::exit(catch_unwind(AssertUnwindSafe(body)).is_err().into());
        }
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
    }
    assert_eq!(status, 0, "the forked child failed, with this wait status");
}
