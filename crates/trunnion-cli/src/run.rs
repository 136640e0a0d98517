//! `trunnion run`, which prints the same text on stdout as `iree-run-module`.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use trunnion::{Trace, Value};

use crate::call::Call;
use crate::expected::{Expected, MISMATCH};
use crate::flags::CallFlags;
use crate::mapped::MappedFiles;
use crate::outputs::Outputs;
use crate::profile::{self, TraceFile};
use crate::results::print_list;

pub fn run(flags: &CallFlags, out: &mut dyn Write) -> Result<()> {
    let Some(path) = &flags.trace else { return call_once(flags, None, out) };
    let file = TraceFile::create(path)?;
    let trace = Trace::new();
    let outcome = call_once(flags, Some(&trace), out);
    // Save the trace of a failed call too, because it shows how far the call got.
    let profile = profile::finish(trace);
    if outcome.is_ok() || !profile.calls().is_empty() {
        outcome.and(file.save(&profile))
    } else {
        outcome
    }
}

fn call_once(flags: &CallFlags, trace: Option<&Trace>, out: &mut dyn Write) -> Result<()> {
    let mapped = MappedFiles::of(flags);
    let mut call = Call::prepare(flags, trace)?;
    call.donate_inputs();
    writeln!(out, "EXEC @{}", call.function.signature().name().escape_debug())?;
    out.flush()?;
    let results = call.invoke()?;
    mapped.check_unchanged()?;
    // Free the weights before copying the results to the host, to lower peak memory use.
    drop((call.function, call.model, call.inputs));
    report(&call.outputs, call.expected.as_ref(), &results, flags, out)
}

/// Prints, saves or checks the results, as the flags specify.
pub fn report(
    outputs: &Outputs,
    expected: Option<&Expected>,
    results: &[Value],
    flags: &CallFlags,
    out: &mut dyn Write,
) -> Result<()> {
    let Some(expected) = expected else {
        return if flags.output.is_empty() {
            print_list("result", results, flags.output_max_element_count, out)
        } else {
            outputs.send(results, out)
        };
    };
    // With `--expected_output`, `iree-run-module` prints only whether the results match. trunnion
    // prints the same, but still saves the files that `--output` requested.
    outputs.send(results, &mut io::sink())?;
    let failures = expected.failures(results)?;
    out.write_all(failures.as_bytes())?;
    ensure!(failures.is_empty(), MISMATCH);
    Ok(writeln!(out, "[SUCCESS] all function outputs matched their expected values.")?)
}
