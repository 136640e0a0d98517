//! `trunnion check`: runs each function of a compiled test, and counts the checks that it makes.

use std::io::Write;

use anyhow::{Result, ensure};
use trunnion::{Device, Signature};

use crate::console::{counted, escaped};
use crate::flags::CheckFlags;
use crate::load::{self, Parts};

pub fn check(flags: &CheckFlags, out: &mut dyn Write) -> Result<()> {
    let (module, libraries) = load::modules(&flags.modules)?;
    let tests: Vec<_> = match &flags.function {
        Some(name) => vec![module.function(name)?],
        // A `$` marks what the compiler added, such as a function's fenced twin.
        None => module.functions().iter().filter(|test| !test.name().contains('$')).collect(),
    };
    for test in &tests {
        ensure!(
            test.inputs().is_empty(),
            "{test} is no test, as it takes inputs; pick a test with --function=NAME, or call this \
             with `trunnion run`"
        );
    }
    let mut parts = Parts::open(module.clone(), libraries, &flags.model)?;

    let (mut failures, mut checks, mut last_device) = (0, 0, None);
    for name in tests.iter().copied().map(Signature::name) {
        // No test sees the state that another leaves, nor gets its results as unset memory.
        last_device.iter().try_for_each(|device: &Device| device.trim())?;
        let model = parts.build(parts.builder())?;
        parts.keep_device_of(&model);
        last_device = Some(model.device().clone());
        let outcome = model.function(name)?.call_values(&[]);
        let (name, made) = (name.escape_debug(), model.checks_made() as usize);
        checks += made;
        match outcome {
            Ok(_) => writeln!(out, "ok      {name} ({})", counted(made, "check"))?,
            Err(error) => {
                failures += 1;
                writeln!(out, "FAILED  {name}: {}", escaped(error))?;
            }
        }
        out.flush()?;
    }
    let passes = tests.len() - failures;
    writeln!(out, "{passes} passed, {failures} failed; {} ran", counted(checks, "check"))?;
    ensure!(failures == 0, "{failures} of {} failed", counted(tests.len(), "test"));
    ensure!(
        checks > 0,
        "no check ran; a test makes its checks with operations like check.expect_eq"
    );
    Ok(())
}
