//! Times a function as Google Benchmark does: many calls between two readings of the clock.

use std::mem;
use std::time::{Duration, Instant};

use anyhow::Result;
use trunnion::{Function, Semaphore, Value};

use super::flags::{BenchmarkFlags, Length};
use crate::flags::is_on;

/// The result of one repetition. The times are in seconds per iteration.
#[derive(Clone, Copy)]
pub struct Sample {
    pub iterations: u64,
    pub real: f64,
    pub cpu: f64,
}

/// Calls one function in batches, and times the calls.
pub struct Runner<'a> {
    function: &'a Function,
    inputs: &'a [Value],
    /// How many iterations a batch counts as.
    batch: u64,
    /// The number of independent chains of queued calls in a batch, or `None` if a batch is one
    /// synchronous call.
    chains: Option<u64>,
    /// The results of the last call.
    pub results: Vec<Value>,
}

impl<'a> Runner<'a> {
    pub fn new(function: &'a Function, inputs: &'a [Value], flags: &BenchmarkFlags) -> Self {
        let size = flags.batch_size as u64;
        let chains = flags.batch_concurrency.get().into();
        let is_queued = function.signature().is_fenced() && size.max(chains) > 1;
        let batch = if is_queued { size.next_multiple_of(chains) } else { size };
        Self { function, inputs, batch, chains: is_queued.then_some(chains), results: Vec::new() }
    }

    /// Runs all repetitions. The first determines the iteration count that the others use.
    pub fn repeat(&mut self, flags: &BenchmarkFlags) -> Result<Vec<Sample>> {
        if is_on(flags.benchmark_dry_run) {
            return Ok(vec![self.time(1)?]);
        }
        if !flags.benchmark_min_warmup_time.is_zero() {
            self.time_for(flags.benchmark_min_warmup_time)?;
        }
        let mut samples = vec![match flags.benchmark_min_time {
            Length::Iterations(count) => self.time(count)?,
            Length::AtLeast(duration) => self.time_for(duration)?,
        }];
        for _ in 1..flags.benchmark_repetitions.get() {
            samples.push(self.time(samples[0].iterations)?);
        }
        Ok(samples)
    }

    fn time_for(&mut self, duration: Duration) -> Result<Sample> {
        let mut sample = self.time(1)?;
        loop {
            let shortfall = duration.as_secs_f64() / (sample.real * sample.iterations as f64);
            if shortfall <= 1.0 || duration.is_zero() {
                return Ok(sample);
            }
            // Aim 40% past the duration, so that the next attempt does not fall just short.
            let count = sample.iterations as f64 * (1.4 * shortfall).min(10.0);
            sample = self.time(count.ceil() as u64)?;
        }
    }

    fn time(&mut self, iterations: u64) -> Result<Sample> {
        let batches = iterations.div_ceil(self.batch);
        let cpu_start = process_time();
        let start = Instant::now();
        (0..batches).try_for_each(|_| self.run_batch())?;
        let real = start.elapsed().as_secs_f64();
        let cpu = process_time() - cpu_start;
        let iterations = batches.saturating_mul(self.batch);
        Ok(Sample { iterations, real: real / iterations as f64, cpu: cpu / iterations as f64 })
    }

    pub fn run_batch(&mut self) -> trunnion::Result<()> {
        self.results.clear();
        let Some(chains) = self.chains else {
            self.results = self.function.call_values(self.inputs)?;
            return Ok(());
        };
        let timelines: Vec<_> = (0..chains).map(|_| Semaphore::new(0)).collect();
        let steps = self.batch / chains;
        for step in 0..steps {
            for timeline in &timelines {
                let waits = [timeline.at(step)];
                let signals = [timeline.at(step + 1)];
                self.results = self.function.enqueue(self.inputs, &waits, &signals)?;
            }
        }
        timelines.iter().try_for_each(|timeline| timeline.wait(steps))
    }
}

/// Returns the CPU time of all threads of the process, in seconds.
fn process_time() -> f64 {
    // SAFETY: all zeros is a valid `timespec`, and `clock_gettime` writes only to that local.
    let time = unsafe {
        let mut time: libc::timespec = mem::zeroed();
        libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time);
        time
    };
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}
