//! Replays captured commands on threads that are pinned to a core each, and never sleep.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};
use std::{fmt, hint, iter, thread};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use trunnion_hal::backend::Address;
use trunnion_hal::{Result, ensure, error};

use super::map_pages;
use super::work::{Call, flush_denormals};
use crate::capture::{Step, Work};

/// How the chunks of a step are distributed among the threads.
#[derive(Clone, Copy)]
pub enum Strategy {
    /// Each thread runs the same chunk in every replay.
    Static,
    /// Each thread claims the next free chunk. A step has up to this many chunks per thread.
    Dynamic(u64),
}

impl fmt::Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Static => f.write_str("static schedule"),
            Self::Dynamic(count) => write!(f, "{count} chunks per thread"),
        }
    }
}

impl Strategy {
    /// The strategies worth timing. With one thread, they all do the same.
    pub fn all(threads: u8) -> impl Iterator<Item = Self> {
        let all = [Self::Static, Self::Dynamic(4), Self::Dynamic(16)];
        all.into_iter().take(if threads == 1 { 1 } else { all.len() })
    }

    /// Replays `steps` for about `time`, and returns the mean time of one replay.
    ///
    /// # Safety
    ///
    /// The memory that `steps` refer to must be valid, and nothing else may use it meanwhile.
    pub unsafe fn time(
        self,
        steps: &[Step<Call>],
        threads: u8,
        time: Duration,
    ) -> Result<Duration> {
        let allowed = sched_getaffinity(None).map_err(|cause| error!(Failed, "{cause}"))?;
        let cores = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core));
        let scratch_len = steps.iter().map(|step| step.work.local_memory()).max().unwrap_or(0);
        let workers: Vec<_> = (cores.take(threads.into()))
            .map(|core| map_pages(scratch_len).map(|scratch| Worker { core, scratch }))
            .collect::<Result<_>>()?;
        ensure!(workers.len() == usize::from(threads), InvalidArgument, "each thread needs a core");
        let chunks = &self.split(steps, threads.into())[..];
        let workers = &workers[..];
        let mean_of = |timed| {
            let (claimed, done, has_failed) = Default::default();
            let replays =
                Replays { strategy: self, chunks, workers, timed, claimed, done, has_failed };
            // SAFETY: the caller guarantees that the steps' memory is valid and not otherwise in
            // use.
            unsafe { replays.mean() }
        };
        let count = time.div_duration_f64(mean_of(1)?.max(Duration::from_micros(1)));
        mean_of((count.ceil() as u32).max(1))
    }

    fn split(self, steps: &[Step<Call>], threads: u64) -> Vec<Chunk<'_>> {
        let most = threads * if let Self::Dynamic(count) = self { count } else { 1 };
        let mut chunks = Vec::new();
        let mut after = 0;
        for Step { work, after_barrier } in steps {
            if *after_barrier {
                after = chunks.len() as u64;
            }
            let units = work.units();
            let count = units.min(most);
            let start = |index| index * units / count;
            chunks.extend((0..count).map(|i| Chunk { work, units: start(i)..start(i + 1), after }));
        }
        chunks
    }
}

struct Chunk<'a> {
    work: &'a Work<Call>,
    units: Range<u64>,
    /// How many chunks of the same replay must have finished before this chunk starts.
    after: u64,
}

/// An atomic counter on its own cache lines, to avoid false sharing.
#[derive(Default)]
#[repr(align(128))]
struct Counter(AtomicU64);

/// The resources of one thread.
#[derive(Clone, Copy)]
struct Worker {
    core: usize,
    scratch: Address,
}

/// One warm-up replay, followed by `timed` replays. Chunk numbers continue across replays.
struct Replays<'a> {
    strategy: Strategy,
    chunks: &'a [Chunk<'a>],
    workers: &'a [Worker],
    timed: u32,
    claimed: Counter,
    done: Counter,
    has_failed: AtomicBool,
}

impl Replays<'_> {
    /// # Safety
    ///
    /// The chunks' memory must be valid, and nothing else may use it meanwhile.
    unsafe fn mean(&self) -> Result<Duration> {
        let spans: Vec<_> = thread::scope(|scope| {
            // SAFETY: the caller guarantees the chunks' memory, and each thread has its own index.
            let start = |worker| scope.spawn(move || unsafe { self.run_worker(worker) });
            let threads: Vec<_> = (0..self.workers.len()).map(start).collect();
            threads.into_iter().filter_map(|thread| thread.join().ok()?).collect()
        });
        let first = spans.iter().map(|span| span.start).min();
        let last = spans.iter().map(|span| span.end).max();
        let span = first.zip(last).filter(|_| !self.has_failed.load(Relaxed));
        let (first, last) = span.ok_or_else(|| {
            error!(Failed, "a kernel failed, or a thread could not be pinned to its core")
        })?;
        Ok((last - first) / self.timed)
    }

    /// Runs one thread's chunks. Returns the span from its first timed chunk to the end of its
    /// last.
    ///
    /// # Safety
    ///
    /// The chunks' memory must be valid, and used only by these replays. No other thread may run
    /// with the same `worker` index.
    unsafe fn run_worker(&self, worker: usize) -> Option<Range<Instant>> {
        let Worker { core, scratch } = self.workers[worker];
        let mut only = CpuSet::new();
        only.set(core);
        let mut succeeded = sched_setaffinity(None, &only).is_ok();
        flush_denormals();

        let len = self.chunks.len() as u64;
        let mut began = None;
        let mut run = |number: u64| {
            let chunk = &self.chunks[(number % len) as usize];
            let before = number - number % len;
            while self.done.0.load(Acquire) < before + chunk.after {
                hint::spin_loop();
            }
            if before > 0 {
                began.get_or_insert_with(Instant::now);
            }
            // SAFETY: the chunks that this one depends on have finished, `scratch` is this
            // thread's, and the caller guarantees that the memory is valid.
            succeeded &= unsafe { chunk.work.run(chunk.units.clone(), scratch) };
            self.done.0.fetch_add(1, Release);
        };
        let end = len * (u64::from(self.timed) + 1);
        if let Strategy::Dynamic(_) = self.strategy {
            let claims = iter::repeat_with(|| self.claimed.0.fetch_add(1, Relaxed));
            claims.take_while(|&number| number < end).for_each(run);
        } else {
            let is_mine = |&index: &u64| {
                (index - self.chunks[index as usize].after) as usize % self.workers.len() == worker
            };
            let mine: Vec<_> = (0..len).filter(is_mine).collect();
            for before in (0..end).step_by(self.chunks.len()) {
                mine.iter().for_each(|index| run(before + index));
            }
        }
        self.has_failed.fetch_or(!succeeded, Relaxed);
        Some(began?..Instant::now())
    }
}
