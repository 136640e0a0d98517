//! What every driver needs of the host.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use trunnion_hal::{Result, error};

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

/// How long a clock takes for so many ticks.
pub(crate) fn duration_of(ticks: u64, ticks_per_second: u64) -> Option<Duration> {
    let scaled = u128::from(ticks) * Duration::from_secs(1).as_nanos();
    scaled.checked_div(ticks_per_second.into())?.try_into().ok().map(Duration::from_nanos)
}

/// When a dispatch ran, given its two stamps and a way to put one on the host's clock.
pub(crate) fn interval(
    stamps: [u64; 2],
    instant: impl Fn(u64) -> Option<Instant>,
) -> Result<Range<Instant>> {
    match stamps.map(instant) {
        [Some(start), Some(end)] => Ok(start..end.max(start)),
        _ => Err(error!(Failed, "the GPU gave a time that is not on the host's clock")),
    }
}
