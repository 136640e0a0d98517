//! Runs work without the GIL, so that Ctrl-C can stop it.
//!
//! Python runs signal handlers only on its main thread, and only when asked. So the main thread polls
//! for them during work, and [stops](trunnion_hal::cancel) the work if one raises an exception.
//!
//! Work that may take long runs on a thread of its own, while the main thread only polls. That lets
//! handlers use trunnion, and lets Ctrl-C end the wait for work that cannot be stopped, such as a
//! vendor's compiler. Quick work is spared the hand-off, and polls from inside if it turns out slow.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use trunnion::{Completion, ErrorKind, Result};
use trunnion_hal::cancel::{self, Token};
use trunnion_hal::fork;
use trunnion_hal::internal::ExitGuard;

use crate::error::raise;
use crate::{faults, logging, opened};

/// How long a signal may go unnoticed.
const PATIENCE: Duration = Duration::from_millis(50);

/// How long an interrupted call that changes its model's state may go on, to leave that consistent.
const GRACE_PERIOD: Duration = Duration::from_secs(2);

/// As much as a main thread has, as kernels for the CPU may run on it.
const STACK_LEN: usize = 8 << 20;

thread_local! {
    /// Whether this is Python's main thread, and the fork generation in which that was found out.
    static IS_MAIN: Cell<Option<(bool, u32)>> = const { Cell::new(None) };
    /// Whether this thread is running signal handlers from inside work that may hold locks.
    static IS_POLLING: Cell<bool> = const { Cell::new(false) };
}

/// Prepares for work, and returns whether Python can interrupt this thread.
fn begin(py: Python<'_>) -> PyResult<bool> {
    if IS_POLLING.get() {
        return Err(PyRuntimeError::new_err(
            "trunnion cannot be used from a signal handler that has interrupted one of its calls; \
             have the handler set a flag or raise an exception",
        ));
    }
    faults::keep_handler_first(py)?;
    let generation = fork::generation();
    if let Some((is_main, _)) = IS_MAIN.get().filter(|&(_, known_in)| known_in == generation) {
        return Ok(is_main);
    }
    let threading = py.import("threading")?;
    let is_main =
        threading.call_method0("current_thread")?.is(threading.call_method0("main_thread")?);
    IS_MAIN.set(Some((is_main, generation)));
    Ok(is_main)
}

/// The exception that a signal handler has raised during some work.
#[derive(Default)]
struct Interrupt {
    raised: Option<(PyErr, Instant)>,
    /// Whether a handler raised another exception after the first, as on a second Ctrl-C.
    is_repeated: bool,
}

impl Interrupt {
    /// Runs the pending signal handlers, and stops the work if any has raised an exception.
    fn poll(&mut self, py: Python<'_>, token: &Token) {
        if let Err(error) = py.check_signals() {
            self.is_repeated = self.raised.replace((error, Instant::now())).is_some();
            token.interrupt();
        }
        if self.is_repeated || self.is_overdue() {
            token.abort();
        }
    }

    fn is_overdue(&self) -> bool {
        self.raised.as_ref().is_some_and(|(_, since)| since.elapsed() >= GRACE_PERIOD)
    }

    /// The handler's exception, or else the work's outcome.
    fn or<T>(self, py: Python<'_>, outcome: Result<T>) -> PyResult<T> {
        let Some((error, _)) = self.raised else {
            logging::flush(py)?;
            return outcome.map_err(raise);
        };
        py.detach(opened::order_after_interrupt);
        Err(error)
    }
}

/// Does work that may be the first to load a vendor's library. ROCm 6.3's HIP crashes at exit if
/// another thread than the main one loaded it.
pub fn on_this_thread<T: Send>(
    py: Python<'_>,
    work: impl FnOnce() -> Result<T> + Send,
) -> PyResult<T> {
    logging::refresh_level(py)?;
    let outcome = py.detach(work);
    logging::flush(py)?;
    outcome.map_err(raise)
}

/// Does work that is expected to end at once, on this thread. After an interruption, no host thread
/// is still running the work.
pub fn briefly<T: Send>(py: Python<'_>, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    let is_main = begin(py)?;
    let (outcome, interrupt) = py.detach(|| {
        let interrupt = RefCell::new(Interrupt::default());
        let poll = |token: &Token| {
            IS_POLLING.set(true);
            Python::try_attach(|py| interrupt.borrow_mut().poll(py, token));
            IS_POLLING.set(false);
        };
        (cancel::scope(is_main.then_some(&poll), work), interrupt.into_inner())
    });
    interrupt.or(py, outcome)
}

/// Does work that may take long. An interruption waits for a model's call to stop. Other work stops
/// in the background, and so must not write to the caller's memory.
pub fn patiently<T: Send + 'static>(
    py: Python<'_>,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> PyResult<T> {
    let is_main = begin(py)?;
    logging::refresh_level(py)?;
    if !is_main {
        return briefly(py, work);
    }
    let (token, generation) = (Arc::new(Token::new(true)), fork::generation());
    let (sender, mut receiver) = mpsc::channel();
    let (own_token, helper) = (token.clone(), opened::has_gpu().then(ExitGuard::new));
    let thread = std::thread::Builder::new().name("trunnion-python".into()).stack_size(STACK_LEN);
    thread.spawn(move || {
        // The process's exit waits for abandoned work that may be inside a vendor's library.
        let _helper = helper;
        // Nobody listens to abandoned work.
        let _ = sender.send(cancel::run(&own_token, None, work));
    })?;
    let mut interrupt = Interrupt::default();
    loop {
        let receiver = &mut receiver;
        match py.detach(move || receiver.recv_timeout(PATIENCE)) {
            Ok(outcome) => return interrupt.or(py, outcome),
            Err(RecvTimeoutError::Timeout) => interrupt.poll(py, &token),
            Err(RecvTimeoutError::Disconnected) => {
                return Err(PyRuntimeError::new_err("trunnion panicked; please report that"));
            }
        }
        if generation != fork::generation() {
            return Err(PyRuntimeError::new_err("a signal handler forked during the call"));
        }
        // A call may be stuck in a GPU vendor's library, and is then given up on a repeated Ctrl-C.
        let is_stuck = interrupt.is_repeated && interrupt.is_overdue();
        if let Some((error, _)) = interrupt.raised.take_if(|_| !token.is_call() || is_stuck) {
            return Err(error);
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
