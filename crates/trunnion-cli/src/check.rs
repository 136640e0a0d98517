//! `trunnion check`: runs each function of a compiled test module, and counts the executed checks.

use std::io::Write;

use anyhow::{Result, ensure};
use trunnion::{Device, Signature};

use crate::console::{escaped, pluralize};
use crate::flags::CheckFlags;
use crate::load::{self, ModelSources};

pub fn check(flags: &CheckFlags, out: &mut dyn Write) -> Result<()> {
    let (module, opened) = load::modules(&flags.modules, &flags.model)?;
    let tests: Vec<_> = match &flags.function {
        Some(name) => vec![module.function(name)?],
        // A `$` marks a function that the compiler generated, such as the `$async` variant.
        None => module.functions().iter().filter(|test| !test.name().contains('$')).collect(),
    };
    for test in &tests {
        ensure!(
            test.inputs().is_empty(),
            "{test} is not a test, because it takes inputs; select a test with --function=NAME, or \
             call this function with `trunnion run`"
        );
    }
    let mut sources = ModelSources::open(module.clone(), opened, &flags.model)?;

    let mut failures = 0;
    let mut checks = 0;
    let mut last_device = None;
    for name in tests.iter().copied().map(Signature::name) {
        // Each test gets a new model, so that it sees no state from earlier tests. Trimming the
        // memory pool keeps an earlier result from reappearing in uninitialized memory.
        last_device.iter().try_for_each(|device: &Device| device.trim())?;
        let model = sources.build(sources.builder())?;
        sources.pin_device(&model);
        last_device = Some(model.device().clone());
        let outcome = model.function(name)?.call_values(&[]);
        let name = name.escape_debug();
        let made = model.checks_made() as usize;
        checks += made;
        match outcome {
            Ok(_) => writeln!(out, "ok      {name} ({})", pluralize(made, "check"))?,
            Err(error) => {
                failures += 1;
                writeln!(out, "FAILED  {name}: {}", escaped(error))?;
            }
        }
        out.flush()?;
    }
    let passes = tests.len() - failures;
    writeln!(out, "{passes} passed, {failures} failed; {} ran", pluralize(checks, "check"))?;
    ensure!(failures == 0, "{failures} of {} failed", pluralize(tests.len(), "test"));
    ensure!(checks > 0, "no check ran; a test must use operations such as check.expect_eq");
    Ok(())
}
