//! Replays a tape on threads that each keep to a core and never sleep.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};
use std::{fmt, hint, iter, thread};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use trunnion_hal::backend::Address;
use trunnion_hal::{Result, ensure, error};

use super::pages;
use super::work::{Call, flush_denormals};
use crate::tape::{Step, Work};

/// How the parts of a step come to the threads.
#[derive(Clone, Copy)]
pub enum Route {
    /// Each has the same part in every replay.
    FixedShares,
    /// Each takes the next part that is free, and there are this many for each thread.
    Claims(u64),
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::FixedShares => f.write_str("fixed shares"),
            Self::Claims(count) => write!(f, "{count} claims a thread"),
        }
    }
}

impl Route {
    /// Those that differ for so many threads.
    pub fn all(threads: u8) -> impl Iterator<Item = Self> {
        let all = [Self::FixedShares, Self::Claims(4), Self::Claims(16)];
        all.into_iter().take(if threads == 1 { 1 } else { all.len() })
    }

    /// The mean time of a replay, over about `time`.
    ///
    /// # Safety
    ///
    /// The steps' memory is valid, and nothing else uses it.
    pub unsafe fn time(
        self,
        steps: &[Step<Call>],
        threads: u8,
        time: Duration,
    ) -> Result<Duration> {
        let allowed = sched_getaffinity(None).map_err(|cause| error!(Failed, "{cause}"))?;
        let cores = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core));
        let scratch_len = steps.iter().map(|step| step.work.local_memory()).max().unwrap_or(0);
        let seats: Vec<_> = (cores.take(threads.into()))
            .map(|core| pages(scratch_len).map(|scratch| Seat { core, scratch }))
            .collect::<Result<_>>()?;
        ensure!(seats.len() == usize::from(threads), InvalidArgument, "each thread needs a core");
        let (parts, seats) = (&self.cut(steps, threads.into())[..], &seats[..]);
        let mean_of = |timed| {
            let (claimed, done, has_failed) = Default::default();
            let replays = Replays { route: self, parts, seats, timed, claimed, done, has_failed };
            // SAFETY: the caller's promise is the same.
            unsafe { replays.mean() }
        };
        let count = time.div_duration_f64(mean_of(1)?.max(Duration::from_micros(1)));
        mean_of((count.ceil() as u32).max(1))
    }

    fn cut(self, steps: &[Step<Call>], threads: u64) -> Vec<Part<'_>> {
        let most = threads * if let Self::Claims(count) = self { count } else { 1 };
        let (mut parts, mut after) = (Vec::new(), 0);
        for Step { work, follows } in steps {
            if *follows {
                after = parts.len() as u64;
            }
            let (units, count) = (work.units(), work.units().min(most));
            let start = |index| index * units / count;
            parts.extend((0..count).map(|i| Part { work, units: start(i)..start(i + 1), after }));
        }
        parts
    }
}

struct Part<'a> {
    work: &'a Work<Call>,
    units: Range<u64>,
    /// How many of a replay's parts are done before it starts.
    after: u64,
}

/// On cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Counter(AtomicU64);

/// What is one thread's own.
#[derive(Clone, Copy)]
struct Seat {
    core: usize,
    scratch: Address,
}

/// Some replays that are timed, after one that is not. Parts are numbered on from one to the next.
struct Replays<'a> {
    route: Route,
    parts: &'a [Part<'a>],
    seats: &'a [Seat],
    timed: u32,
    claimed: Counter,
    done: Counter,
    has_failed: AtomicBool,
}

impl Replays<'_> {
    /// # Safety
    ///
    /// As for [`Route::time`].
    unsafe fn mean(&self) -> Result<Duration> {
        let spans: Vec<_> = thread::scope(|scope| {
            // SAFETY: the caller vouches for the steps, and each thread has its own seat.
            let start = |seat| scope.spawn(move || unsafe { self.take_part(seat) });
            let threads: Vec<_> = (0..self.seats.len()).map(start).collect();
            threads.into_iter().filter_map(|thread| thread.join().ok()?).collect()
        });
        let first = spans.iter().map(|span| span.start).min();
        let last = spans.iter().map(|span| span.end).max();
        let span = first.zip(last).filter(|_| !self.has_failed.load(Relaxed));
        let (first, last) = span.ok_or_else(|| {
            error!(Failed, "a kernel failed, or a thread could not keep to its core")
        })?;
        Ok((last - first) / self.timed)
    }

    /// Gives the time from this thread's first part in a timed replay to the end of its last.
    ///
    /// # Safety
    ///
    /// As for [`Route::time`], and no other thread has this seat.
    unsafe fn take_part(&self, seat: usize) -> Option<Range<Instant>> {
        let (Seat { core, scratch }, mut only) = (self.seats[seat], CpuSet::new());
        only.set(core);
        let mut is_well = sched_setaffinity(None, &only).is_ok();
        flush_denormals();

        let (len, mut began) = (self.parts.len() as u64, None);
        let mut run = |number: u64| {
            let (part, before) = (&self.parts[(number % len) as usize], number - number % len);
            while self.done.0.load(Acquire) < before + part.after {
                hint::spin_loop();
            }
            if before > 0 {
                began.get_or_insert_with(Instant::now);
            }
            // SAFETY: all that it follows is done, and the caller vouches for the rest.
            is_well &= unsafe { part.work.run(part.units.clone(), scratch) };
            self.done.0.fetch_add(1, Release);
        };
        let end = len * (u64::from(self.timed) + 1);
        if let Route::Claims(_) = self.route {
            let claims = iter::repeat_with(|| self.claimed.0.fetch_add(1, Relaxed));
            claims.take_while(|&number| number < end).for_each(run);
        } else {
            let is_mine = |&index: &u64| {
                (index - self.parts[index as usize].after) as usize % self.seats.len() == seat
            };
            let mine: Vec<_> = (0..len).filter(is_mine).collect();
            for before in (0..end).step_by(self.parts.len()) {
                mine.iter().for_each(|index| run(before + index));
            }
        }
        self.has_failed.fetch_or(!is_well, Relaxed);
        Some(began?..Instant::now())
    }
}
