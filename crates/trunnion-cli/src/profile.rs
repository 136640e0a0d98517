//! `--trace` and `--profile`.

use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use trunnion::{KernelOrigin, KernelTime, Module, Profile, Trace};

use crate::console::{eprint_line, escaped, pluralize};
use crate::staging::Staging;

const KERNELS_SHOWN: usize = 20;
/// If timing the dispatches slows a call by this factor or more, the report prints a warning.
const DISTORTION_FACTOR: f64 = 1.5;

pub fn finish(trace: Trace) -> Profile {
    let profile = trace.finish();
    if let Some(omission) = profile.omission() {
        eprint_line(format_args!("warning: the trace is not complete: {omission}"));
    }
    profile
}

pub struct TraceFile<'a> {
    path: &'a Path,
    staging: Staging,
}

impl<'a> TraceFile<'a> {
    /// Checks that the file can be written, so that a bad path fails before the traced work runs.
    pub fn create(path: &'a Path) -> Result<Self> {
        let mut staging = Staging::default();
        staging.open(path, false).with_context(|| Self::failure(path))?;
        Ok(Self { path, staging })
    }

    pub fn save(mut self, profile: &Profile) -> Result<()> {
        let written = self.staging.open(self.path, true).and_then(|file| profile.write_json(file));
        written.with_context(|| Self::failure(self.path))?;
        self.staging.commit()
    }

    fn failure(path: &Path) -> String {
        format!("cannot write the trace to {}", path.display())
    }
}

/// How the time of one call is divided among kernels and the gaps between them, in microseconds.
///
/// A *timed* call records the time of each dispatch. A *plain* call does not.
pub struct Breakdown {
    kernels: Vec<Row>,
    calls: usize,
    /// The mean duration of a timed call.
    timed: f64,
    /// The part of `timed` during which at least one dispatch was running.
    in_dispatches: f64,
    /// The median duration of a plain call.
    plain: f64,
}

/// A kernel's times, and its place in the model if the module records that.
struct Row {
    time: KernelTime,
    origin: Option<KernelOrigin>,
}

impl Row {
    /// Who generated the kernel, in the words of `compile --kernels`.
    fn generator(&self) -> &'static str {
        if self.origin.as_ref().is_some_and(|it| it.is_generated) { "trunnion" } else { "iree" }
    }

    /// The kernel's ONNX nodes, or else its line in an MLIR source.
    fn source(&self) -> Option<String> {
        let Some(origin) = &self.origin else {
            return self.time.location.as_ref().map(ToString::to_string);
        };
        let first = origin.first_node.as_ref()?;
        Some(match origin.node_count {
            ..=1 => first.clone(),
            count => format!("{first} and {} more", count - 1),
        })
    }
}

fn micros(time: Duration) -> f64 {
    time.as_secs_f64() * 1e6
}

impl Breakdown {
    pub fn new(profile: &Profile, module: &Module, plain: Duration) -> Self {
        let times = profile.calls();
        let mean = |total| micros(total) / times.len().max(1) as f64;
        let timed = mean(times.iter().sum());
        let in_dispatches = mean(profile.time_in_dispatches()).min(timed);
        let row = |time: KernelTime| Row { origin: module.kernel_origin(&time.name), time };
        let kernels = profile.kernels().into_iter().map(row).collect();
        Self { kernels, calls: times.len(), timed, in_dispatches, plain: micros(plain) }
    }

    fn share_between_when_timed(&self) -> f64 {
        1.0 - self.in_dispatches / self.timed.max(f64::MIN_POSITIVE)
    }

    /// Returns lower and upper bounds on the fraction of a plain call that is spent between
    /// dispatches. Timing lengthens both the dispatches and the gaps, in an unknown proportion.
    fn share_between(&self) -> [f64; 2] {
        if self.timed <= self.plain {
            return [self.share_between_when_timed(); 2];
        }
        [self.plain - self.in_dispatches, self.timed - self.in_dispatches]
            .map(|between| (between / self.plain.max(f64::MIN_POSITIVE)).clamp(0.0, 1.0))
    }

    /// Returns a kernel's mean time and mean number of dispatches per call.
    fn per_call(&self, kernel: &Row) -> (f64, f64) {
        let calls = self.calls.max(1) as f64;
        (micros(kernel.time.total) / calls, kernel.time.dispatches as f64 / calls)
    }

    pub fn to_json(&self) -> Value {
        let describe = |kernel: &Row| {
            let (total, dispatches) = self.per_call(kernel);
            json!({
                "name": kernel.time.name,
                "by": kernel.generator(),
                "source": kernel.source(),
                "node": kernel.origin.as_ref().map(|origin| &origin.first_node),
                "node_count": kernel.origin.as_ref().map(|origin| origin.node_count),
                "device": kernel.time.device,
                "dispatches": dispatches,
                "total_us": total,
            })
        };
        let [least, most] = self.share_between();
        json!({
            "calls": self.calls,
            "mean_us": self.timed,
            "in_dispatches_us": self.in_dispatches,
            "share_between_min": least,
            "share_between_max": most,
            "kernels": self.kernels.iter().map(describe).collect::<Vec<_>>(),
        })
    }

    pub fn print(&self, out: &mut dyn Write) -> io::Result<()> {
        if self.kernels.is_empty() {
            return writeln!(out, "\nno dispatch was timed");
        }
        writeln!(
            out,
            "\nper call, averaged over {} with each dispatch timed",
            pluralize(self.calls, "call")
        )?;
        writeln!(
            out,
            "  {:>12} {:>6} {:>6} {:>10}  {:<8}  kernel",
            "total us", "share", "count", "each us", "by"
        )?;
        let all: f64 = self.kernels.iter().map(|kernel| self.per_call(kernel).0).sum();
        let mut row = |(total, count): (f64, f64), by: &str, name: String| {
            let share = 100.0 * total / all.max(f64::MIN_POSITIVE);
            let each = total / count;
            let count = (count * 10.0).round() / 10.0;
            writeln!(
                out,
                "  {total:>12.2} {share:>5.1}% {count:>6} {each:>10.2}  {by:<8}  {}",
                escaped(name)
            )
        };
        let (shown, rest) = self.kernels.split_at(self.kernels.len().min(KERNELS_SHOWN));
        for kernel in shown {
            let source = kernel.source().map(|at| format!(" ({at})")).unwrap_or_default();
            row(
                self.per_call(kernel),
                kernel.generator(),
                format!("{}{source}", kernel.time.name),
            )?;
        }
        let others = rest.iter().map(|kernel| self.per_call(kernel));
        if let Some(sums) = others.reduce(|a, b| (a.0 + b.0, a.1 + b.1)) {
            row(sums, "", format!("{} more; --json lists all", rest.len()))?;
        }

        let Self { timed, plain, .. } = *self;
        let between = 100.0 * self.share_between_when_timed();
        writeln!(out, "\n  timed call {timed:>12.2} us, {between:.1}% between dispatches")?;
        let [least, most] = self.share_between().map(|share| format!("{:.1}%", 100.0 * share));
        let between = if least == most { least } else { format!("{least} to {most}") };
        writeln!(out, "  plain call {plain:>12.2} us, {between} between dispatches")?;
        if timed >= DISTORTION_FACTOR * plain {
            writeln!(
                out,
                "  Timing made a call {:.1} times as long, so the times above overstate short \
                 dispatches.",
                timed / plain
            )?;
        }
        Ok(())
    }
}

#[test]
fn the_bounds_on_time_between_dispatches_allow_for_timing_overhead() {
    let between = |timed, in_dispatches, plain| {
        Breakdown { kernels: Vec::new(), calls: 1, timed, in_dispatches, plain }.share_between()
    };
    // Timing added 8 us, which may all be in the 120 us of dispatches or all in the 16 us of gaps.
    assert_eq!(between(136.0, 120.0, 128.0), [8.0 / 128.0, 16.0 / 128.0]);
    assert_eq!(between(400.0, 200.0, 100.0), [0.0, 1.0]);
    assert_eq!(between(64.0, 48.0, 70.0), [0.25; 2]);
}
