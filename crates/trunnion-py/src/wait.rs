//! Waits that release the GIL, and that Ctrl-C ends.
//!
//! A kernel cannot be stopped, and a call that was cut short would leave its model's state half
//! changed. So work that may take long runs to its end on a thread of its own, and only the wait for
//! it is interrupted. Quick work is spared that hand-off.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use trunnion::{Completion, ErrorKind, Result};

use crate::error::raise;

/// How long a signal may go unnoticed.
const PATIENCE: Duration = Duration::from_millis(50);

/// As much as a main thread has, as kernels for the CPU may run on it.
const STACK_LEN: usize = 8 << 20;

/// How many threads are at long work. Quick work may be held up behind any of them.
static AT_WORK: AtomicUsize = AtomicUsize::new(0);

struct AtWork(());

impl AtWork {
    fn begin() -> Self {
        AT_WORK.fetch_add(1, Relaxed);
        Self(())
    }
}

impl Drop for AtWork {
    fn drop(&mut self) {
        AT_WORK.fetch_sub(1, Relaxed);
    }
}

/// Does work that may be the first to load a vendor's library. ROCm 6.3's HIP crashes at exit if
/// another thread than the main one loaded it.
pub fn on_this_thread<T: Send>(
    py: Python<'_>,
    work: impl FnOnce() -> Result<T> + Send,
) -> PyResult<T> {
    py.detach(work).map_err(raise)
}

/// Does work that is expected to end at once.
pub fn briefly<T: Send + 'static>(
    py: Python<'_>,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> PyResult<T> {
    match AT_WORK.load(Relaxed) {
        0 => py.detach(work).map_err(raise),
        _ => interruptibly(py, None, work),
    }
}

/// Does work that may take long. It goes on after an interruption.
pub fn patiently<T: Send + 'static>(
    py: Python<'_>,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> PyResult<T> {
    interruptibly(py, Some(AtWork::begin()), work)
}

fn interruptibly<T: Send + 'static>(
    py: Python<'_>,
    at_work: Option<AtWork>,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> PyResult<T> {
    let threading = py.import("threading")?;
    if !threading.call_method0("current_thread")?.is(threading.call_method0("main_thread")?) {
        // Python interrupts only its main thread.
        return py.detach(work).map_err(raise);
    }
    let (sender, mut receiver) = mpsc::channel();
    let thread = std::thread::Builder::new().name("trunnion-python".into()).stack_size(STACK_LEN);
    thread.spawn(move || {
        let outcome = work();
        drop(at_work);
        // Nobody listens after an interruption.
        let _ = sender.send(outcome);
    })?;
    loop {
        let receiver = &mut receiver;
        match py.detach(move || receiver.recv_timeout(PATIENCE)) {
            Ok(outcome) => return outcome.map_err(raise),
            Err(RecvTimeoutError::Timeout) => py.check_signals()?,
            Err(RecvTimeoutError::Disconnected) => {
                return Err(PyRuntimeError::new_err("trunnion panicked; please report that"));
            }
        }
    }
}

/// Waits for a submission, and tells whether it ended within `timeout`.
pub fn for_completion(py: Python<'_>, work: &Completion, timeout: Duration) -> PyResult<bool> {
    let start = Instant::now();
    loop {
        let left = timeout.saturating_sub(start.elapsed());
        match py.detach(|| work.wait_timeout(left.min(PATIENCE))) {
            Err(error) if error.kind() == ErrorKind::TimedOut => py.check_signals()?,
            outcome => return outcome.map(|()| true).map_err(raise),
        }
        if left <= PATIENCE {
            return Ok(false);
        }
    }
}

/// What the time of a call may grow with.
#[derive(Clone, Copy, Default)]
pub struct Scale {
    /// The bytes of its tensors.
    pub bytes: u64,
    /// The largest of its integers, which may count the rounds of a loop.
    pub count: u64,
}

/// Learns up to what [`Scale`] the calls of one function are quick.
#[derive(Default)]
pub struct Pace {
    bytes_below: AtomicU64,
    count_below: AtomicU64,
}

impl Pace {
    pub fn is_quick(&self, scale: Scale) -> bool {
        scale.bytes < self.bytes_below.load(Relaxed) && scale.count < self.count_below.load(Relaxed)
    }

    /// Makes a call, and takes note of its time. One that fails says nothing of the next.
    pub fn time<T>(&self, scale: Scale, call: impl FnOnce() -> Result<T>) -> Result<T> {
        let start = Instant::now();
        let outcome = call()?;
        let was_quick = start.elapsed() < PATIENCE;
        for (limit, size) in [(&self.bytes_below, scale.bytes), (&self.count_below, scale.count)] {
            let twice = size.saturating_mul(2).saturating_add(1);
            limit.store(if was_quick { twice.max(limit.load(Relaxed)) } else { 0 }, Relaxed);
        }
        Ok(outcome)
    }
}
