//! A process for one trial.

use std::ffi::OsStr;
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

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
    // Or the harness would still be starting a thread for each core while the trial counts.
    let report = stdout_of(child.env(ALONE, "1").args(["--exact", trial, "--test-threads=1"]));
    assert!(report.contains(" 1 passed"), "the trial did not run:\n{report}");
}

/// Waits some seconds at most for all other threads of the process to sleep. A thread allocates as it
/// starts and when it first blocks, which on a busy machine may be long after it was spawned.
#[track_caller]
pub fn let_other_threads_settle() {
    let is_awake = |task: &fs::DirEntry| {
        let stat = fs::read_to_string(task.path().join("stat"));
        stat.is_ok_and(|stat| stat.rsplit_once(") ").is_some_and(|(_, it)| !it.starts_with('S')))
    };
    for _ in 0..10_000 {
        let tasks = fs::read_dir("/proc/self/task").expect("the process's threads");
        if tasks.flatten().filter(is_awake).count() <= 1 {
            return;
        }
        thread::sleep(Duration::from_millis(1));
    }
}
