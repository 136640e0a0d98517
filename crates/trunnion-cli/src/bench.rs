//! `trunnion bench`: measures the wall time of complete, synchronous calls.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;
use serde_json::json;
use trunnion::{Profile, Trace};

use crate::call::{Call, SavedInputs};
use crate::console::{eprint_line, pluralize};
use crate::expected::MISMATCH;
use crate::flags::BenchFlags;
use crate::profile::{self, Breakdown, TraceFile};

/// Warm-up lasts for `--time` divided by this number.
const WARM_UP_DIVISOR: u32 = 10;
/// Traced calls follow the measured calls, and last for `--time` divided by this number.
const TRACE_DIVISOR: u32 = 4;
const MAX_TRACED_CALLS: u32 = 100;

pub fn bench(flags: &BenchFlags, out: &mut dyn Write) -> Result<()> {
    let trace_file = flags.call.trace.as_deref().map(TraceFile::create).transpose()?;
    let call = Call::prepare(&flags.call, None)?;
    let saved = call.save_written_inputs()?;
    // Check the first call: in a stateful model, only that call has the same results as `run`.
    let results = call.invoke()?;
    call.outputs.send(&results, &mut io::BufWriter::new(io::stderr()))?;
    if let Some(expected) = &call.expected {
        let failures = expected.failures(&results)?;
        ensure!(failures.is_empty(), "{MISMATCH}\n{}", failures.trim_end());
    }
    drop(results);

    measure(&call, &saved, flags.time / WARM_UP_DIVISOR)?;
    let times = measure(&call, &saved, flags.time)?;
    saved.restore()?;
    if let Some(expected) = &call.expected
        && !expected.failures(&call.invoke()?)?.is_empty()
    {
        eprint_line(
            "warning: the first call matched --expected_output, but the last did not; this is \
             correct only if the function keeps state",
        );
    }

    // Tracing slows calls down, so it starts only after the measurement.
    let is_traced = flags.profile || trace_file.is_some();
    let traced = is_traced.then(|| trace(&call, &saved, flags.time / TRACE_DIVISOR)).transpose()?;
    if let Some((file, profile)) = trace_file.zip(traced.as_ref()) {
        file.save(profile)?;
    }
    let breakdown = traced
        .filter(|_| flags.profile)
        .map(|profile| Breakdown::new(&profile, call.model.module(), times.median()));

    let function = call.function.signature().name();
    let device = call.model.device().info();
    if flags.json {
        let mut report =
            json!({ "function": function, "device": device.name, "calls": times.calls() });
        for (name, microseconds) in times.summary() {
            report[format!("{name}_us")] = microseconds.into();
        }
        if let Some(breakdown) = breakdown {
            report["profile"] = breakdown.to_json();
        }
        return Ok(writeln!(out, "{report}")?);
    }
    let function = function.escape_debug();
    let calls = pluralize(times.calls(), "call");
    writeln!(out, "{function} on {} ({}), {calls}", device.name, device.description)?;
    for (name, microseconds) in times.summary() {
        writeln!(out, "  {name:<6} {microseconds:>12.2} us")?;
    }
    Ok(breakdown.map_or(Ok(()), |breakdown| breakdown.print(out))?)
}

/// Traces calls for `duration`: at least one, and at most [`MAX_TRACED_CALLS`].
fn trace(call: &Call, saved: &SavedInputs, duration: Duration) -> Result<Profile> {
    let trace = Trace::new();
    let began = Instant::now();
    call.model.devices().iter().try_for_each(|device| trace.watch(device))?;
    for _ in 0..MAX_TRACED_CALLS {
        saved.restore()?;
        call.invoke()?;
        if began.elapsed() >= duration {
            break;
        }
    }
    Ok(profile::finish(trace))
}

/// Times calls for `duration`, and at least one. A call's time includes releasing its results.
fn measure(call: &Call, saved: &SavedInputs, duration: Duration) -> Result<Times> {
    let mut times = Times::new()?;
    let began = Instant::now();
    loop {
        saved.restore()?;
        let start = Instant::now();
        drop(call.invoke()?);
        let end = Instant::now();
        times.record(end - start);
        if end - began >= duration {
            return Ok(times);
        }
    }
}

/// Statistics of call times, in memory that does not grow with the number of calls. Percentiles are
/// accurate to 0.1%. The mean, minimum and maximum are exact.
struct Times {
    nanoseconds: Histogram<u64>,
    total: Duration,
    min: Duration,
    max: Duration,
}

impl Times {
    fn new() -> Result<Self> {
        let nanoseconds = Histogram::new_with_max(u64::MAX / 2, 3)?;
        Ok(Self { nanoseconds, total: Duration::ZERO, min: Duration::MAX, max: Duration::ZERO })
    }

    fn record(&mut self, time: Duration) {
        self.nanoseconds.saturating_record(time.as_nanos().try_into().unwrap_or(u64::MAX));
        self.total += time;
        self.min = self.min.min(time);
        self.max = self.max.max(time);
    }

    fn calls(&self) -> usize {
        self.nanoseconds.len() as usize
    }

    fn quantile(&self, quantile: f64) -> Duration {
        Duration::from_nanos(self.nanoseconds.value_at_quantile(quantile)).min(self.max)
    }

    fn median(&self) -> Duration {
        self.quantile(0.5)
    }

    /// Returns the name of each statistic and its value in microseconds.
    fn summary(&self) -> [(&'static str, f64); 5] {
        let mean = self.total.div_f64(self.calls() as f64);
        let median = self.median();
        let p99 = self.quantile(0.99);
        [("median", median), ("mean", mean), ("p99", p99), ("min", self.min), ("max", self.max)]
            .map(|(name, time)| (name, time.as_nanos() as f64 / 1e3))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn summarizes_known_times_in_fixed_memory() {
        let mut times = Times::new().unwrap();
        let buckets = times.nanoseconds.distinct_values();
        (1..1000).chain([1_000_000]).for_each(|us| times.record(Duration::from_micros(us)));
        let expected = [500.0, 1499.5, 990.0, 1.0, 1e6];
        for ((name, found), expected) in times.summary().into_iter().zip(expected) {
            assert!((found / expected - 1.0).abs() <= 1e-3, "{name} is {found}, not {expected}");
        }
        assert_eq!((times.calls(), times.nanoseconds.distinct_values()), (1000, buckets));
    }
}
