//! Google Benchmark's three report formats: console, JSON and CSV.

use std::io::{self, Write};
use std::num::NonZero;

use serde_json::{Map, Value, json};
use trunnion_formats::text::print_float;

use super::flags::{Format, Unit};
use super::measure::Sample;

/// All the repetitions of one benchmark.
pub struct BenchmarkResult {
    pub name: String,
    pub unit: Unit,
    pub samples: Vec<Sample>,
}

struct Row<'a> {
    benchmark: &'a BenchmarkResult,
    family: usize,
    kind: Kind,
    iterations: u64,
    /// Wall time and CPU time in the benchmark's unit, then iterations per second.
    figures: [f64; 3],
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Repetition(usize),
    Aggregate(&'static str),
}

/// The coefficient of variation (standard deviation / mean). Its row has no time unit.
const VARIATION: Kind = Kind::Aggregate("cv");

impl Row<'_> {
    fn name(&self) -> String {
        match self.kind {
            Kind::Repetition(_) => self.benchmark.name.clone(),
            Kind::Aggregate(name) => format!("{}_{name}", self.benchmark.name),
        }
    }
}

impl BenchmarkResult {
    fn rows(&self, family: usize, only_aggregates: bool) -> Vec<Row<'_>> {
        let (_, scale) = self.unit.scale();
        let figures =
            |sample: &Sample| [sample.real * scale, sample.cpu * scale, 1.0 / sample.real];
        let row =
            |kind, iterations, figures| Row { benchmark: self, family, kind, iterations, figures };
        let repetitions = (self.samples.iter().enumerate())
            .map(|(index, it)| row(Kind::Repetition(index), it.iterations, figures(it)));
        if self.samples.len() < 2 {
            return repetitions.collect();
        }
        let columns = [0, 1, 2]
            .map(|column| aggregates(self.samples.iter().map(|it| figures(it)[column]).collect()));
        let names = ["mean", "median", "stddev", "cv"].into_iter().enumerate();
        let aggregates = names.map(|(index, name)| {
            row(Kind::Aggregate(name), self.samples.len() as u64, columns.map(|all| all[index]))
        });
        repetitions.filter(|_| !only_aggregates).chain(aggregates).collect()
    }
}

/// Returns the mean, the median, the sample standard deviation and the coefficient of variation.
fn aggregates(mut values: Vec<f64>) -> [f64; 4] {
    values.sort_by(f64::total_cmp);
    let count = values.len();
    let mean = values.iter().sum::<f64>() / count as f64;
    let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
    let deviation = (squares / (count - 1) as f64).sqrt();
    let median = values[(count - 1) / 2].midpoint(values[count / 2]);
    [mean, median, deviation, if mean == 0.0 { 0.0 } else { deviation / mean }]
}

pub struct Report {
    pub benchmarks: Vec<BenchmarkResult>,
    pub context: Vec<(String, String)>,
}

impl Report {
    pub fn write(
        &self,
        format: Format,
        only_aggregates: bool,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let families = self.benchmarks.iter().enumerate();
        let rows: Vec<_> = families.flat_map(|(at, it)| it.rows(at, only_aggregates)).collect();
        match format {
            Format::Console => table(&rows, out),
            Format::Csv => csv(&rows, out),
            Format::Json => {
                let benchmarks: Vec<_> = rows.iter().map(object).collect();
                writeln!(
                    out,
                    "{:#}",
                    json!({ "context": self.context(), "benchmarks": benchmarks })
                )
            }
        }
    }

    fn context(&self) -> Map<String, Value> {
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let program = std::env::args_os().next().unwrap_or_default();
        let built_in = [
            ("host_name", json!(host.trim())),
            ("executable", json!(program.to_string_lossy())),
            ("num_cpus", json!(std::thread::available_parallelism().map_or(1, NonZero::get))),
            ("library_version", json!(concat!("trunnion ", env!("CARGO_PKG_VERSION")))),
            ("json_schema_version", json!(1)),
        ];
        let extra = self.context.iter().map(|(key, value)| (key.clone(), json!(value)));
        built_in.into_iter().map(|(key, value)| (key.into(), value)).chain(extra).collect()
    }
}

fn object(row: &Row<'_>) -> Value {
    let [real, cpu, rate] = row.figures;
    let mut object = json!({
        "name": row.name(),
        "family_index": row.family,
        "per_family_instance_index": 0,
        "run_name": row.benchmark.name,
        "run_type": if let Kind::Repetition(_) = row.kind { "iteration" } else { "aggregate" },
        "repetitions": row.benchmark.samples.len(),
        "threads": 1,
        "iterations": row.iterations,
        "real_time": real,
        "cpu_time": cpu,
        "time_unit": row.benchmark.unit.scale().0,
        "items_per_second": rate,
    });
    match row.kind {
        Kind::Repetition(index) => object["repetition_index"] = index.into(),
        Kind::Aggregate(name) => {
            object["aggregate_name"] = name.into();
            object["aggregate_unit"] =
                if row.kind == VARIATION { "percentage" } else { "time" }.into();
        }
    }
    object
}

fn csv(rows: &[Row<'_>], out: &mut dyn Write) -> io::Result<()> {
    writeln!(
        out,
        "name,iterations,real_time,cpu_time,time_unit,bytes_per_second,items_per_second,label,\
         error_occurred,error_message"
    )?;
    rows.iter().try_for_each(|row| {
        let [real, cpu, rate] = row.figures.map(format_g);
        let unit = if row.kind == VARIATION { "" } else { row.benchmark.unit.scale().0 };
        let name = row.name().replace('"', "\"\"");
        writeln!(out, "\"{name}\",{},{real},{cpu},{unit},,{rate},,,", row.iterations)
    })
}

fn table(rows: &[Row<'_>], out: &mut dyn Write) -> io::Result<()> {
    let width = rows.iter().map(|row| row.name().len()).fold(10, usize::max);
    let heading = format!(
        "{:<width$} {:>13} {:>15} {:>12} UserCounters...",
        "Benchmark", "Time", "CPU", "Iterations"
    );
    writeln!(out, "{0}\n{heading}\n{0}", "-".repeat(heading.len()))?;
    for row in rows {
        let [real, cpu, rate] = row.figures;
        let time = |value: f64| match row.kind {
            VARIATION => format!("{:10.2} {:<4}", 100.0 * value, "%"),
            _ => {
                let decimals = [1.0, 10.0, 100.0].iter().filter(|&&limit| value < limit).count();
                format!("{value:10.decimals$} {:<4}", row.benchmark.unit.scale().0)
            }
        };
        let prefixes = [(1e9, "G"), (1e6, "M"), (1e3, "k")];
        let (size, prefix) =
            prefixes.into_iter().find(|&(size, _)| rate >= size).unwrap_or((1.0, ""));
        let rate = match row.kind {
            VARIATION => format!("{:.2}%", 100.0 * rate),
            _ => format!("{}{prefix}/s", format_g(rate / size)),
        };
        let name = row.name();
        let [real, cpu] = [real, cpu].map(time);
        let count = row.iterations;
        writeln!(out, "{name:<width$} {real} {cpu} {count:>10} items_per_second={rate}")?;
    }
    Ok(())
}

/// Formats a number like C's `%g`.
fn format_g(number: f64) -> String {
    print_float(number).to_string().to_lowercase()
}

#[test]
fn aggregates_match_numpy() {
    // The expected values are from numpy's `mean`, `median` and `std(ddof=1)`.
    let [mean, median, deviation, variation] = aggregates(vec![9.0, 1.0, 2.0, 4.0]);
    assert_eq!((mean, median), (4.0, 3.0));
    assert!((deviation - 3.559026084010437).abs() < 1e-12 && variation == deviation / 4.0);
    assert_eq!(aggregates(vec![5.0, 1.0, 2.0])[1], 2.0);
}
