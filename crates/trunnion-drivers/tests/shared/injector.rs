//! Fault injection: chooses which of a scenario's library calls fails.
//!
//! A call is identified by its function and its index among that function's calls. An index among
//! all calls would not work: a driver skips a wait when the GPU has finished, so later calls shift
//! from one run to the next, and some would never be made to fail.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Debug, Default)]
pub struct FaultInjector {
    target: Option<(&'static str, usize)>,
    counts: BTreeMap<&'static str, usize>,
}

impl FaultInjector {
    /// Counts a call, and returns whether it should fail.
    pub fn should_fail(&mut self, function: &'static str) -> bool {
        let count = self.counts.entry(function).or_default();
        *count += 1;
        self.target == Some((function, *count))
    }

    pub fn count(&self, function: &str) -> usize {
        self.counts.get(function).copied().unwrap_or(0)
    }
}

/// Runs a scenario with no failure, then once with each of its calls failing, and returns the
/// functions that were made to fail. `run` must return the injector that it consulted for each
/// call.
pub fn fail_each_call(run: impl Fn(FaultInjector) -> FaultInjector) -> BTreeSet<&'static str> {
    let mut failed = BTreeSet::new();
    for (function, count) in run(FaultInjector::default()).counts {
        for occurrence in 1..=count {
            let injector = run(FaultInjector {
                target: Some((function, occurrence)),
                ..FaultInjector::default()
            });
            failed.extend((injector.count(function) >= occurrence).then_some(function));
        }
    }
    failed
}
