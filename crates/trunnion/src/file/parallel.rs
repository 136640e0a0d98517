//! Reads a large file on several threads.

use std::sync::{Mutex, PoisonError};
use std::thread;

use trunnion_hal::cancel;

/// The size of one unit of work. It is a multiple of the huge page size.
pub(super) const CHUNK_LEN: usize = 4 << 20;
/// The least number of bytes that justifies the cost of starting a thread.
const MIN_LEN_PER_THREAD: usize = 8 << 20;
const MAX_THREADS: usize = 16;

/// Calls `work` on each of `chunks`, whose lengths add up to `total_len` bytes. Stops early if the
/// calling thread's cancellation scope is interrupted, which [`cancel::check`] then reports.
pub(super) fn for_each<T>(
    chunks: impl Iterator<Item = T> + Send,
    total_len: usize,
    work: impl Fn(T) + Sync,
) {
    let chunks = Mutex::new(chunks);
    let token = cancel::token();
    let should_continue = |_: &T| !token.as_ref().is_some_and(|token| token.is_stopped());
    let next =
        || chunks.lock().unwrap_or_else(PoisonError::into_inner).next().filter(should_continue);
    let drain = || std::iter::from_fn(next).for_each(&work);
    let useful_threads = (total_len / MIN_LEN_PER_THREAD).min(MAX_THREADS);
    if useful_threads < 2 {
        return drain();
    }
    let cores = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| {
        for _ in 1..useful_threads.min(cores) {
            // If a thread cannot start, the other threads take over its share of the work.
            if let Err(cause) = thread::Builder::new().spawn_scoped(scope, drain) {
                tracing::debug!("reading with fewer threads, because one cannot start: {cause}");
            }
        }
        drain();
    });
}
