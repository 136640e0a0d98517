//! `trunnion bench` as `iree-benchmark-module`.

mod flags;
mod measure;
mod report;

use std::io::{self, Write};

use anyhow::{Context, Result, ensure};
pub use flags::BenchmarkFlags;
use flags::Unit;
use measure::Subject;
use report::{Measured, Report};
use trunnion::{Function, Model, Signature, Value};

use crate::call::Call;
use crate::flags::{CallFlags, is_on};
use crate::load::{self, Parts};
use crate::outputs::check_destination;
use crate::run;
use crate::staging::Staging;
use crate::statistics::{StatisticsAtEnd, tell_dispatches, time_dispatches};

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
    let (outputs, expected) = (&prepared.outputs, prepared.expected.as_ref());
    match measure_all(&prepared.model, &only, flags, out)? {
        Some(results) if prints_results => run::report(outputs, expected, &results, call, out),
        Some(results) if has_results_to_handle => {
            run::report(outputs, expected, &results, call, &mut io::BufWriter::new(io::stderr()))
        }
        _ => Ok(()),
    }
}

/// Those that the compiler marked as benchmarks, and the others that need no inputs.
fn measure_every_function(
    call: &CallFlags,
    flags: &BenchmarkFlags,
    out: &mut dyn Write,
) -> Result<()> {
    let (module, libraries) = load::modules(&call.modules)?;
    let is_runnable = |function: &&Signature| {
        let is_added = function.name().starts_with("__") || function.name().contains('$');
        function.attribute("iree.benchmark").is_some() || !is_added && function.inputs().is_empty()
    };
    let functions: Vec<_> = module.functions().iter().filter(is_runnable).collect();
    ensure!(
        !functions.is_empty(),
        "the module has no function that takes no inputs; give --function=NAME and an --input for \
         each of its inputs, which `trunnion inspect` shows"
    );
    let mut parts = Parts::open(module.clone(), libraries, &call.model)?;
    let model = parts.build(parts.builder())?;
    parts.keep_device_of(&model);
    let with_inputs = |signature: &Signature| {
        let inputs = is_for_a_dispatch(signature).then_some(Value::I32(flags.batch_size));
        Ok((model.function(signature.name())?, inputs.into_iter().collect()))
    };
    let calls = functions.into_iter().map(with_inputs).collect::<Result<Vec<_>>>()?;
    let _statistics = StatisticsAtEnd::of(&model, call)?;
    measure_all(&model, &calls, flags, out).map(drop)
}

/// Such a function, from `--iree-hal-dump-executable-benchmarks-to`, takes how often to dispatch.
fn is_for_a_dispatch(function: &Signature) -> bool {
    function.attribute("iree.benchmark") == Some("dispatch")
}

/// Gives the results of the last call, if any was made.
fn measure_all(
    model: &Model,
    calls: &[(Function, Vec<Value>)],
    flags: &BenchmarkFlags,
    out: &mut dyn Write,
) -> Result<Option<Vec<Value>>> {
    let name = |function: &Function| {
        format!("BM_{}/process_time/real_time", function.signature().name().escape_debug())
    };
    let is_taken = |name: String| flags.benchmark_filter.iter().all(|filter| filter.takes(&name));
    let taken: Vec<_> = calls.iter().filter(|(function, _)| is_taken(name(function))).collect();
    ensure!(
        !taken.is_empty(),
        "--benchmark_filter matches no benchmark; --benchmark_list_tests without it lists them"
    );
    if is_on(flags.benchmark_list_tests) {
        taken.iter().try_for_each(|(function, _)| writeln!(out, "{}", name(function)))?;
        return Ok(None);
    }

    let mut report = Report { benchmarks: Vec::new(), context: flags.benchmark_context.clone() };
    let mut results = None;
    for (function, inputs) in taken {
        let mut subject = Subject::new(function, inputs, flags);
        let usual = if is_for_a_dispatch(function.signature()) { Unit::Us } else { Unit::Ms };
        let (unit, samples) = (flags.time_unit.unwrap_or(usual), subject.repeat(flags)?);
        report.benchmarks.push(Measured { name: name(function), unit, samples });
        if is_on(flags.dispatch_statistics) {
            let trace = time_dispatches(model)?;
            subject.run_batch()?;
            tell_dispatches(&format!("one batch of {}", name(function)), trace);
        }
        results = Some(subject.results);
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
            .with_context(|| format!("cannot write {}", path.display()))?;
        staging.commit()?;
    }
    Ok(results)
}
