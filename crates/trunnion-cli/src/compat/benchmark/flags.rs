//! The flags of `iree-benchmark-module`, most of which are Google Benchmark's.

use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};
use regex_lite::Regex;

use crate::flags::Switch;

#[derive(Args)]
#[command(rename_all = "snake_case")]
#[command(next_help_heading = "iree-benchmark-module mode (any of these flags selects it)")]
#[group(conflicts_with_all = ["time", "json", "profile", "trace"])]
pub struct BenchmarkFlags {
    /// How long each repetition runs: a count of calls, as in 100x, or a time, as in 2s
    #[arg(long, value_name = "LENGTH", default_value = "0.5s", value_parser = length)]
    pub benchmark_min_time: Length,
    /// How long to warm up before the first repetition
    #[arg(long, value_name = "SECONDS", default_value = "0", value_parser = seconds)]
    pub benchmark_min_warmup_time: Duration,
    /// The number of repetitions. With two or more, also report their mean, median and deviation
    #[arg(long, value_name = "N", default_value = "1")]
    pub benchmark_repetitions: NonZero<u32>,
    /// Make a single call, ignoring the time, warm-up and repetition flags
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    pub benchmark_dry_run: Option<Option<Switch>>,
    /// Run only the benchmarks whose names match. A leading - inverts the match
    #[arg(long, value_name = "REGEX", value_parser = filter)]
    pub benchmark_filter: Option<Filter>,
    /// List the benchmarks without running them
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    pub benchmark_list_tests: Option<Option<Switch>>,
    /// The format of the report on stdout
    #[arg(long, value_name = "FORMAT", default_value = "console")]
    pub benchmark_format: Format,
    /// Also write the report to a file
    #[arg(long, value_name = "FILE")]
    pub benchmark_out: Option<PathBuf>,
    /// The format of the --benchmark_out file
    #[arg(long, value_name = "FORMAT", default_value = "json")]
    pub benchmark_out_format: Format,
    /// Omit individual repetitions from both stdout and the file
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    pub benchmark_report_aggregates_only: Option<Option<Switch>>,
    /// Omit individual repetitions from stdout only
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    pub benchmark_display_aggregates_only: Option<Option<Switch>>,
    /// Extra entries for the "context" object of a JSON report
    #[arg(long, value_name = "KEY=VALUE,...", value_delimiter = ',', value_parser = pair)]
    pub benchmark_context: Vec<(String, String)>,
    /// The unit of reported times [default: ms, or us for a dispatch benchmark]
    #[arg(long, alias = "benchmark_time_unit", value_name = "UNIT")]
    pub time_unit: Option<Unit>,
    /// How many iterations one call counts as. For a fenced function, how many calls are queued
    /// at once
    #[arg(long, value_name = "N", default_value = "1")]
    #[arg(value_parser = clap::value_parser!(i32).range(1..))]
    pub batch_size: i32,
    /// Split a fenced function's batch into this many independent chains of calls
    #[arg(long, value_name = "N", default_value = "1")]
    pub batch_concurrency: NonZero<u16>,
    /// After each benchmark, time the dispatches of one extra batch, and report them on stderr
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    pub dispatch_statistics: Option<Option<Switch>>,
    /// Print, save or check the results of the last call, as `run` does
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    pub enable_output_processing: Option<Option<Switch>>,
}

#[derive(Clone, Copy)]
pub enum Length {
    Iterations(u64),
    AtLeast(Duration),
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Console,
    Json,
    Csv,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Unit {
    Ns,
    Us,
    Ms,
    S,
}

impl Unit {
    /// Returns the unit's symbol, and the number of these units in a second.
    pub fn scale(self) -> (&'static str, f64) {
        match self {
            Self::Ns => ("ns", 1e9),
            Self::Us => ("us", 1e6),
            Self::Ms => ("ms", 1e3),
            Self::S => ("s", 1.0),
        }
    }
}

#[derive(Clone)]
pub struct Filter {
    pattern: Regex,
    is_negated: bool,
}

impl Filter {
    pub fn matches(&self, name: &str) -> bool {
        self.pattern.is_match(name) != self.is_negated
    }
}

fn filter(text: &str) -> Result<Filter, regex_lite::Error> {
    let pattern = if text == "all" { "" } else { text.strip_prefix('-').unwrap_or(text) };
    Ok(Filter { pattern: Regex::new(pattern)?, is_negated: text.starts_with('-') })
}

fn length(text: &str) -> Result<Length, &'static str> {
    let length = match text.strip_suffix('x') {
        Some(count) => count.parse().ok().filter(|&count| count > 0).map(Length::Iterations),
        None => seconds(text).ok().map(Length::AtLeast),
    };
    length.ok_or("expected a count such as 100x, or a time such as 0.5s")
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let number = text.strip_suffix('s').unwrap_or(text).parse().ok();
    let time = number.and_then(|number| Duration::try_from_secs_f64(number).ok());
    time.ok_or("expected a number of seconds, such as 0.5")
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("expected KEY=VALUE")
}
