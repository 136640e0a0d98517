//! What every driver needs of the host.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use trunnion_hal::Result;

/// No state is left half changed under a driver's locks, so one outlives a panic.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One moment on the host's clock and on another. The quickest of a few readings was surely not
/// interrupted.
pub(crate) fn read_clocks(other: impl Fn() -> Result<u64>) -> Result<(Instant, u64)> {
    let read = || -> Result<_> {
        let before = Instant::now();
        let ticks = other()?;
        let taken = before.elapsed();
        Ok((taken, before + taken / 2, ticks))
    };
    let (_, now, ticks) = read()?.min(read()?).min(read()?);
    Ok((now, ticks))
}
