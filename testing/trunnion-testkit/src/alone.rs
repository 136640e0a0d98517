//! A process for one trial.

use std::env;
use std::ffi::OsStr;
use std::process::Command;

use crate::stdout_of;

/// Set in a process that was started for one trial.
const ALONE: &str = "TRUNNION_TRIAL_ALONE";

/// Called from the trial with this whole name, starts the test program again to run only that trial,
/// and there runs `body`. Each of `variables` is set in that process, or removed if it has no value.
#[track_caller]
pub fn alone(trial: &str, variables: &[(&str, Option<&OsStr>)], body: impl FnOnce()) {
    if env::var_os(ALONE).is_some() {
        return body();
    }
    let mut child = Command::new(env::current_exe().expect("the test program's path"));
    for &(name, value) in variables {
        match value {
            Some(value) => child.env(name, value),
            None => child.env_remove(name),
        };
    }
    let report = stdout_of(child.env(ALONE, "1").args(["--exact", trial]));
    assert!(report.contains(" 1 passed"), "the trial did not run:\n{report}");
}
