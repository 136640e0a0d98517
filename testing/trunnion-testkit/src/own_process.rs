//! Runs one test in a process of its own.

use std::ffi::OsStr;
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use crate::stdout_of;

/// The environment variable that is set in the child process.
pub(crate) const IN_CHILD: &str = "TRUNNION_TEST_CHILD";

/// Runs `body` in a child process, by starting the test program again with only the calling test
/// selected. `test` must be that test's full name. Each of `variables` is set in the child, or
/// removed if its value is `None`.
#[track_caller]
pub fn in_own_process(test: &str, variables: &[(&str, Option<&OsStr>)], body: impl FnOnce()) {
    if env::var_os(IN_CHILD).is_some() {
        return body();
    }
    let mut child = Command::new(env::current_exe().expect("the test program's path"));
    for &(name, value) in variables {
        match value {
            Some(value) => child.env(name, value),
            None => child.env_remove(name),
        };
    }
    // With more test threads, the harness could still be starting them while the test counts.
    let report = stdout_of(child.env(IN_CHILD, "1").args(["--exact", test, "--test-threads=1"]));
    assert!(report.contains(" 1 passed"), "the test did not run:\n{report}");
}

/// Waits, for about ten seconds at most, until all other threads of the process sleep. Call this
/// before counting allocations: a thread allocates when it starts and when it first blocks, which
/// on a busy machine may be long after it was spawned.
#[track_caller]
pub fn wait_for_other_threads_to_sleep() {
    let is_awake = |task: &fs::DirEntry| {
        let stat = fs::read_to_string(task.path().join("stat"));
        stat.is_ok_and(|stat| {
            stat.rsplit_once(") ").is_some_and(|(_, state)| !state.starts_with('S'))
        })
    };
    for _ in 0..10_000 {
        let tasks = fs::read_dir("/proc/self/task").expect("the process's threads");
        if tasks.flatten().filter(is_awake).count() <= 1 {
            return;
        }
        thread::sleep(Duration::from_millis(1));
    }
}
