//! Shares the reading of a large file among threads.

use std::sync::{Mutex, PoisonError};
use std::thread;

use trunnion_hal::cancel;

/// The work is cut into pieces of this size, a multiple of a huge page's.
pub(super) const PIECE_LEN: usize = 4 << 20;
/// A thread must have this many bytes to read, to pay for starting it.
const MIN_LEN_OF_A_THREAD: usize = 8 << 20;
const MAX_THREADS: usize = 16;

/// Calls `work` with each of `pieces`, which have `total_len` bytes together. Stops early if the
/// thread's scope is interrupted, which [`cancel::check`] then reports.
pub(super) fn for_each<T>(
    pieces: impl Iterator<Item = T> + Send,
    total_len: usize,
    work: impl Fn(T) + Sync,
) {
    let pieces = Mutex::new(pieces);
    let token = cancel::token();
    let goes_on = |_: &T| !token.as_ref().is_some_and(|token| token.is_stopped());
    let next = || pieces.lock().unwrap_or_else(PoisonError::into_inner).next().filter(goes_on);
    let drain = || std::iter::from_fn(next).for_each(&work);
    let useful_threads = (total_len / MIN_LEN_OF_A_THREAD).min(MAX_THREADS);
    if useful_threads < 2 {
        return drain();
    }
    let cores = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| {
        for _ in 1..useful_threads.min(cores) {
            // The other threads do the share of one that cannot start.
            if let Err(cause) = thread::Builder::new().spawn_scoped(scope, drain) {
                tracing::debug!("reading with fewer threads, because one cannot start: {cause}");
            }
        }
        drain();
    });
}
