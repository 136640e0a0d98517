//! Times the dispatches of one submission, whichever threads run their parts.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use trunnion_hal::Result;
use trunnion_hal::backend::Timer;

use super::plan::Step;

#[derive(Clone)]
pub(super) struct Stopwatch {
    origin: Instant,
    /// For each step that is a dispatch, the earliest start and the latest end of its parts, in
    /// nanoseconds since `origin`.
    intervals: Arc<[Option<[AtomicU64; 2]>]>,
}

impl Stopwatch {
    pub(super) fn new(steps: &[Step]) -> Self {
        let interval = |step: &Step| step.dispatch().map(|_| [u64::MAX, 0].map(AtomicU64::new));
        Self { origin: Instant::now(), intervals: steps.iter().map(interval).collect() }
    }

    #[cold]
    pub(super) fn time<T>(&self, step: usize, part: impl FnOnce() -> T) -> T {
        let Some([start, end]) = &self.intervals[step] else { return part() };
        let now = || self.origin.elapsed().as_nanos() as u64;
        start.fetch_min(now(), Relaxed);
        let outcome = part();
        end.fetch_max(now(), Relaxed);
        outcome
    }
}

impl Timer for Stopwatch {
    fn read(&self) -> Result<Vec<Range<Instant>>> {
        let at = |nanos: &AtomicU64| self.origin + Duration::from_nanos(nanos.load(Relaxed));
        Ok(self.intervals.iter().flatten().map(|[start, end]| at(start)..at(end)).collect())
    }
}
