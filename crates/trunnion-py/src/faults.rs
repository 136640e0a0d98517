//! Keeps trunnion's fault handler ahead of other signal handlers, so that a fault in a CPU kernel
//! becomes a Python exception.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use trunnion_hal::cancel::coarse_time;

use crate::error::to_exception;

/// Checking the handlers takes four system calls, which is too slow to do on every small call.
const CHECK_INTERVAL_MILLIS: u64 = 20;

/// When to check the handlers next, on the coarse clock. `u64::MAX` until a CPU device is opened.
static NEXT_CHECK_MILLIS: AtomicU64 = AtomicU64::new(u64::MAX);
static FAULTHANDLER_WAS_ENABLED: AtomicBool = AtomicBool::new(false);

/// Makes the next operation install the handler. A program that uses only GPUs never installs it.
pub fn note_cpu_opened() {
    NEXT_CHECK_MILLIS.store(0, Relaxed);
}

/// Reinstalls trunnion's handler if another has replaced it. Runs before each operation that may
/// run a kernel.
pub fn keep_handler_first(py: Python<'_>) -> PyResult<()> {
    static IS_ENABLED: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let due = NEXT_CHECK_MILLIS.load(Relaxed);
    if due == u64::MAX {
        return Ok(());
    }
    // Enabling `faulthandler` replaces trunnion's handler, and `is_enabled` cannot reveal that it
    // was disabled and enabled again between two calls. So the handlers are checked on every call
    // while it is enabled, and once more afterwards, because disabling it also changes them.
    let is_enabled = IS_ENABLED.import(py, "faulthandler", "is_enabled")?.call0()?.is_truthy()?;
    let now = coarse_time().as_millis() as u64;
    if now >= due || is_enabled || FAULTHANDLER_WAS_ENABLED.load(Relaxed) {
        trunnion::recover_from_kernel_faults().map_err(to_exception)?;
        FAULTHANDLER_WAS_ENABLED.store(is_enabled, Relaxed);
        NEXT_CHECK_MILLIS.store(now + CHECK_INTERVAL_MILLIS, Relaxed);
    }
    Ok(())
}
