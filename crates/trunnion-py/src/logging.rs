//! Forwards `tracing` events to the logger `trunnion` of Python's `logging`.
//!
//! An event may occur on any thread, under any lock, or while the interpreter exits, where waiting
//! for the GIL could deadlock. So events are only queued, and a Python thread [`flush`]es the queue
//! when its call into trunnion returns.

use std::fmt::{self, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};

use pyo3::intern;
use pyo3::prelude::*;
use tracing::field::Field;
use tracing::subscriber::Interest;
use tracing::{Event, Level, Metadata, Subscriber, span};
use trunnion_hal::fork;
use trunnion_hal::internal::Mutex;

/// Bounds the memory used by a long call's events. Further events are dropped until the next flush.
const MAX_QUEUED: usize = 4096;
const DISABLED: u8 = u8::MAX;

/// The logger's effective level, as of the last [`refresh_level`].
static MIN_LEVEL: AtomicU8 = AtomicU8::new(DISABLED);
static QUEUE: Mutex<Vec<Record>> = Mutex::for_static(Vec::new());
/// Lets a call that logged nothing skip the queue's lock.
static HAS_RECORDS: AtomicBool = AtomicBool::new(false);

struct Record {
    level: u8,
    message: String,
    /// The fork generation, so that a child does not repeat its parent's records.
    generation: u32,
}

/// Installs the subscriber that queues this library's events.
pub fn install() {
    // This fails only if the module is initialised twice, when the subscriber is already installed.
    let _ = tracing::subscriber::set_global_default(QueueingSubscriber);
}

/// Caches the logger's level, so that disabled events are not formatted. Reading the level runs
/// Python code, so this is called only before slow operations, such as a load or a function's first
/// call.
pub fn refresh_level(py: Python<'_>) -> PyResult<()> {
    // A program that has not imported `logging` has no handlers, so skip the slow import.
    let modules = py.import(intern!(py, "sys"))?.getattr(intern!(py, "modules"))?;
    if modules.contains(intern!(py, "logging"))? {
        let level: i64 = logger(py)?.call_method0(intern!(py, "getEffectiveLevel"))?.extract()?;
        MIN_LEVEL.store(level.clamp(0, DISABLED.into()) as u8, Relaxed);
    }
    Ok(())
}

/// Passes the queued records to the logger.
#[inline]
pub fn flush(py: Python<'_>) -> PyResult<()> {
    if HAS_RECORDS.load(Relaxed) { flush_records(py) } else { Ok(()) }
}

#[cold]
fn flush_records(py: Python<'_>) -> PyResult<()> {
    HAS_RECORDS.store(false, Relaxed);
    // The lock is released before a handler runs, since a handler may release the GIL.
    let records = std::mem::take(&mut *QUEUE.lock());
    let logger = logger(py)?;
    for record in records.into_iter().filter(|record| record.generation == fork::generation()) {
        logger.call_method1(intern!(py, "log"), (record.level, record.message))?;
    }
    Ok(())
}

fn logger(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
    py.import(intern!(py, "logging"))?.call_method1(intern!(py, "getLogger"), ("trunnion",))
}

fn python_level(metadata: &Metadata<'_>) -> u8 {
    match *metadata.level() {
        Level::ERROR => 40,
        Level::WARN => 30,
        Level::INFO => 20,
        Level::DEBUG => 10,
        _ => 5,
    }
}

/// A subscriber that queues events, and ignores spans.
struct QueueingSubscriber;

impl Subscriber for QueueingSubscriber {
    fn register_callsite(&self, _: &Metadata<'_>) -> Interest {
        // The level can change, so `tracing` must not cache the answer of `enabled`.
        Interest::sometimes()
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && python_level(metadata) >= MIN_LEVEL.load(Relaxed)
    }

    fn event(&self, event: &Event<'_>) {
        let mut message = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            // Writing to a string cannot fail.
            let _ = match field.name() {
                "message" => write!(message, "{value:?}"),
                name => write!(message, " {name}={value:?}"),
            };
        });
        let level = python_level(event.metadata());
        let mut queue = QUEUE.lock();
        if queue.len() < MAX_QUEUED {
            queue.push(Record { level, message, generation: fork::generation() });
        }
        HAS_RECORDS.store(true, Relaxed);
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}
