//! The mode of `trunnion bench` that imitates `iree-benchmark-module`.

mod flags;
mod measure;
mod report;

use std::io::{self, Write};

use anyhow::{Context, Result, ensure};
pub use flags::BenchmarkFlags;
use flags::Unit;
use measure::Runner;
use report::{BenchmarkResult, Report};
use trunnion::{Function, Model, Signature, Value};

use crate::call::Call;
use crate::flags::{CallFlags, is_on};
use crate::load::{self, ModelSources};
use crate::outputs::check_destination;
use crate::run;
use crate::staging::{Staging, cannot_write};
use crate::statistics::{StatisticsReporter, report_dispatches, time_dispatches};

pub fn bench(call: &CallFlags, flags: &BenchmarkFlags, out: &mut dyn Write) -> Result<()> {
    flags.benchmark_out.iter().try_for_each(|path| check_destination(path))?;
    let has_results_to_handle = !(call.output.is_empty() && call.expected_output.is_empty());
    let prints_results = is_on(flags.enable_output_processing);
    let is_named = call.function.as_deref().is_some_and(|name| !name.trim_matches('"').is_empty());
    if !(is_named || !call.input.is_empty() || has_results_to_handle || prints_results) {
        return measure_every_function(call, flags, out);
    }
    let prepared = Call::prepare(call, None)?;
    let only = [(prepared.function.clone(), prepared.inputs.clone())];
    let outputs = &prepared.outputs;
    let expected = prepared.expected.as_ref();
    match measure_all(&prepared.model, &only, flags, out)? {
        Some(results) if prints_results => run::report(outputs, expected, &results, call, out),
        Some(results) if has_results_to_handle => {
            run::report(outputs, expected, &results, call, &mut io::BufWriter::new(io::stderr()))
        }
        _ => Ok(()),
    }
}

/// Measures the functions that the compiler marked as benchmarks, and the user's functions that
/// take no inputs.
fn measure_every_function(
    call: &CallFlags,
    flags: &BenchmarkFlags,
    out: &mut dyn Write,
) -> Result<()> {
    let (module, opened) = load::modules(&call.modules, &call.model)?;
    let is_runnable = |function: &&Signature| {
        let is_generated = function.name().starts_with("__") || function.name().contains('$');
        function.attribute("iree.benchmark").is_some()
            || !is_generated && function.inputs().is_empty()
    };
    let functions: Vec<_> = module.functions().iter().filter(is_runnable).collect();
    ensure!(
        !functions.is_empty(),
        "the module has no function without inputs; pass --function=NAME and one --input for each \
         input (`trunnion inspect` lists them)"
    );
    let mut sources = ModelSources::open(module.clone(), opened, &call.model)?;
    let model = sources.build(sources.builder())?;
    sources.pin_device(&model);
    let with_inputs = |signature: &Signature| {
        let inputs = is_dispatch_benchmark(signature).then_some(Value::I32(flags.batch_size));
        Ok((model.function(signature.name())?, inputs.into_iter().collect()))
    };
    let calls = functions.into_iter().map(with_inputs).collect::<Result<Vec<_>>>()?;
    let _statistics = StatisticsReporter::new(&model, call)?;
    measure_all(&model, &calls, flags, out).map(drop)
}

/// Whether `function` comes from `--iree-hal-dump-executable-benchmarks-to`. The only input of such
/// a function is the number of dispatches to run.
fn is_dispatch_benchmark(function: &Signature) -> bool {
    function.attribute("iree.benchmark") == Some("dispatch")
}

/// Measures `calls` and writes the report. Returns the results of the last call, if any was made.
fn measure_all(
    model: &Model,
    calls: &[(Function, Vec<Value>)],
    flags: &BenchmarkFlags,
    out: &mut dyn Write,
) -> Result<Option<Vec<Value>>> {
    let name = |function: &Function| {
        format!("BM_{}/process_time/real_time", function.signature().name().escape_debug())
    };
    let is_selected =
        |name: String| flags.benchmark_filter.iter().all(|filter| filter.matches(&name));
    let selected: Vec<_> =
        calls.iter().filter(|(function, _)| is_selected(name(function))).collect();
    ensure!(
        !selected.is_empty(),
        "--benchmark_filter matches no benchmark; to list the benchmarks, replace the filter with \
         --benchmark_list_tests"
    );
    if is_on(flags.benchmark_list_tests) {
        selected.iter().try_for_each(|(function, _)| writeln!(out, "{}", name(function)))?;
        return Ok(None);
    }

    let mut report = Report { benchmarks: Vec::new(), context: flags.benchmark_context.clone() };
    let mut results = None;
    for (function, inputs) in selected {
        let mut runner = Runner::new(function, inputs, flags);
        let default_unit =
            if is_dispatch_benchmark(function.signature()) { Unit::Us } else { Unit::Ms };
        let unit = flags.time_unit.unwrap_or(default_unit);
        let samples = runner.repeat(flags)?;
        report.benchmarks.push(BenchmarkResult { name: name(function), unit, samples });
        if is_on(flags.dispatch_statistics) {
            let trace = time_dispatches(model)?;
            runner.run_batch()?;
            report_dispatches(&format!("one batch of {}", name(function)), trace);
        }
        results = Some(runner.results);
    }

    let only_aggregates = is_on(flags.benchmark_report_aggregates_only);
    let shows_only_aggregates = only_aggregates || is_on(flags.benchmark_display_aggregates_only);
    report.write(flags.benchmark_format, shows_only_aggregates, out)?;
    out.flush()?;
    if let Some(path) = &flags.benchmark_out {
        let mut staging = Staging::default();
        (staging.open(path, false))
            .and_then(|mut file| {
                report.write(flags.benchmark_out_format, only_aggregates, &mut file)
            })
            .with_context(|| cannot_write(path))?;
        staging.commit()?;
    }
    Ok(results)
}
