//! Keeps a forked child out of the GPU libraries that its parent started.
//!
//! A vendor's library has threads, file descriptors and mappings that belong to the process which
//! started it. In a child it may hang, or submit to the parent's queues.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use trunnion_hal::{ErrorKind, Result, ensure, fork};

use crate::{DRIVERS, Driver};

const NOT_STARTED: u32 = u32::MAX;

/// For each of [`DRIVERS`], the fork generation that started its library.
static STARTED_IN: [AtomicU32; DRIVERS.len()] =
    [const { AtomicU32::new(NOT_STARTED) }; DRIVERS.len()];

/// What a driver is asked to do. The first time, either may make its library register exit handlers.
#[derive(Clone, Copy)]
pub(crate) enum Request {
    List,
    Open,
}

static HAS_SUCCEEDED: [[AtomicBool; 2]; DRIVERS.len()] =
    [const { [const { AtomicBool::new(false) }; 2] }; DRIVERS.len()];

impl Driver {
    /// Runs `action`, which may start the vendor's library, unless a parent process has started it.
    pub(crate) fn in_own_process<T>(
        &self,
        request: Request,
        action: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let index = DRIVERS.iter().position(|driver| driver.name == self.name);
        let Some(index) = index.filter(|_| self.has_vendor_library) else {
            return action();
        };
        fork::install_handlers();
        // Noted first, since another thread may fork while the library is starting.
        let (started_in, current) = (&STARTED_IN[index], fork::generation());
        let earlier = started_in.compare_exchange(NOT_STARTED, current, Relaxed, Relaxed);
        ensure!(
            earlier.is_ok() || earlier == Err(current),
            Unavailable,
            "the {} driver was used before this process was forked, and only the parent can use \
             it; open and list GPUs after the fork, or start the process anew, as Python's \
             \"spawn\" method does",
            self.name
        );
        let outcome = action();
        match &outcome {
            Ok(_) if !HAS_SUCCEEDED[index][request as usize].swap(true, Relaxed) => {
                fork::skip_exit_handlers_in_children();
            }
            // With no library or no device, a child should get that reason too.
            Err(error) if earlier.is_ok() && error.kind() == ErrorKind::Unavailable => {
                started_in.store(NOT_STARTED, Relaxed);
            }
            _ => {}
        }
        outcome
    }
}
