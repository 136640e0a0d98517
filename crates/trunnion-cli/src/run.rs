//! `trunnion run`, whose stdout is that of `iree-run-module`.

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
    let (file, trace) = (TraceFile::create(path)?, Trace::new());
    let outcome = call_once(flags, Some(&trace), out);
    // The trace of a call that failed shows how far it came.
    let profile = profile::finish(trace);
    match outcome.is_ok() || !profile.calls().is_empty() {
        true => outcome.and(file.save(&profile)),
        false => outcome,
    }
}

fn call_once(flags: &CallFlags, trace: Option<&Trace>, out: &mut dyn Write) -> Result<()> {
    let mapped = MappedFiles::of(flags);
    let mut call = Call::prepare(flags, trace)?;
    call.donate_inputs();
    writeln!(out, "EXEC @{}", call.function.signature().name().escape_debug())?;
    out.flush()?;
    let results = call.make()?;
    mapped.check_unchanged()?;
    // The weights go before the results are read, so that the two do not add up in memory.
    drop((call.function, call.model, call.inputs));
    report(&call.outputs, call.expected.as_ref(), &results, flags, out)
}

/// Prints, saves or checks the results, as the flags say.
pub fn report(
    outputs: &Outputs,
    expected: Option<&Expected>,
    results: &[Value],
    flags: &CallFlags,
    out: &mut dyn Write,
) -> Result<()> {
    let Some(expected) = expected else {
        return match flags.output.is_empty() {
            true => print_list("result", results, flags.output_max_element_count, out),
            false => outputs.send(results, out),
        };
    };
    // `iree-run-module` prints only the verdict. Files are still saved, as they were asked for.
    outputs.send(results, &mut io::sink())?;
    let failures = expected.failures(results)?;
    out.write_all(failures.as_bytes())?;
    ensure!(failures.is_empty(), MISMATCH);
    Ok(writeln!(out, "[SUCCESS] all function outputs matched their expected values.")?)
}
