//! Locking and clock helpers that the drivers share.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use trunnion_hal::{Result, error};

/// Locks a mutex and ignores poisoning. No driver leaves inconsistent state under a lock when it
/// panics.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Reads the host's clock and another clock at about the same moment. Takes the fastest of three
/// readings, which is the least likely to have been preempted.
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

/// Converts a number of ticks to a duration.
pub(crate) fn duration_of(ticks: u64, ticks_per_second: u64) -> Option<Duration> {
    let scaled = u128::from(ticks) * Duration::from_secs(1).as_nanos();
    scaled.checked_div(ticks_per_second.into())?.try_into().ok().map(Duration::from_nanos)
}

/// Returns when a dispatch ran, from its start and end timestamps. `instant` converts a timestamp
/// to the host's clock.
pub(crate) fn interval(
    stamps: [u64; 2],
    instant: impl Fn(u64) -> Option<Instant>,
) -> Result<Range<Instant>> {
    match stamps.map(instant) {
        [Some(start), Some(end)] => Ok(start..end.max(start)),
        _ => Err(error!(Failed, "a GPU timestamp cannot be converted to the host's clock")),
    }
}
