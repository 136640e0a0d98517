//! Stops a forked child from using the GPU libraries that its parent initialised.
//!
//! A vendor's library has threads, file descriptors and mappings that belong to the process which
//! initialised it. In a child, the library may hang, or submit to the parent's queues.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use trunnion_hal::{ErrorKind, Result, ensure, fork};

use crate::{DRIVERS, Driver};

const NOT_STARTED: u32 = u32::MAX;

/// For each of [`DRIVERS`], the fork generation that initialised its library.
static STARTED_IN: [AtomicU32; DRIVERS.len()] =
    [const { AtomicU32::new(NOT_STARTED) }; DRIVERS.len()];

/// What a driver is asked to do. The first request of either kind may make the vendor's library
/// register exit handlers.
#[derive(Clone, Copy)]
pub(crate) enum Request {
    List,
    Open,
}

static HAS_SUCCEEDED: [[AtomicBool; 2]; DRIVERS.len()] =
    [const { [const { AtomicBool::new(false) }; 2] }; DRIVERS.len()];

impl Driver {
    /// Runs `action`, which may initialise the vendor's library. Fails instead if a parent process
    /// has initialised that library.
    pub(crate) fn unless_inherited<T>(
        &self,
        request: Request,
        action: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let index = DRIVERS.iter().position(|driver| driver.name == self.name);
        let Some(index) = index.filter(|_| self.has_vendor_library) else {
            return action();
        };
        fork::install_handlers();
        // Record the generation first, because another thread may fork during initialisation.
        let started_in = &STARTED_IN[index];
        let current = fork::generation();
        let earlier = started_in.compare_exchange(NOT_STARTED, current, Relaxed, Relaxed);
        ensure!(
            earlier.is_ok() || earlier == Err(current),
            Unavailable,
            "the {} driver was used before this process was forked, and only the parent can use \
             it; open and list GPUs after the fork, or start a new process, as Python's \
             \"spawn\" method does",
            self.name
        );
        let outcome = action();
        match &outcome {
            Ok(_) if !HAS_SUCCEEDED[index][request as usize].swap(true, Relaxed) => {
                fork::skip_exit_handlers_in_children();
            }
            // If there is no library or no device, a child should get that error rather than the
            // one about forking.
            Err(error) if earlier.is_ok() && error.kind() == ErrorKind::Unavailable => {
                started_in.store(NOT_STARTED, Relaxed);
            }
            _ => {}
        }
        outcome
    }
}
