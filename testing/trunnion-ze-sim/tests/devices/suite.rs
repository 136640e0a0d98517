//! Runs each test in its own process, because a violation terminates the process, and because the
//! leak check runs at exit.

use std::env;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode, ExitStatus};

use trunnion_testkit::libtest_mimic::Completion;
use trunnion_testkit::{Trial, level_zero, run_tests};

use crate::fixture::Fixture;

/// Set in a child process that was started to run a single test.
const ALONE: &str = "TRUNNION_TEST_CHILD";

pub trait Body: Fn(&Fixture) + Send + 'static {}
impl<F: Fn(&Fixture) + Send + 'static> Body for F {}

#[derive(Default)]
pub struct Suite {
    tests: Vec<Trial>,
}

fn assert_clean(status: ExitStatus, stderr: &str) {
    assert!(status.success() && stderr.is_empty(), "{status}: {stderr}");
}

impl Suite {
    /// Adds a test whose `body` must follow every rule and leak nothing.
    pub fn passes(&mut self, name: &str, body: impl Body) {
        self.add(format!("sim::{name}"), None, body, assert_clean);
    }

    /// Adds a test whose `body` must be terminated by a violation whose message contains `phrase`.
    pub fn violates(&mut self, name: &str, phrase: &'static str, body: fn(&Fixture)) {
        self.add(format!("sim::catches::{name}"), None, body, move |status, stderr| {
            assert!(
                stderr.starts_with("Level Zero violation") && stderr.contains(phrase),
                "{stderr}"
            );
            assert!(!status.success());
        });
    }

    /// Adds a test whose `body` must crash with `SIGSEGV`.
    pub fn crashes(&mut self, name: &str, body: fn(&Fixture)) {
        self.add(format!("sim::catches::{name}"), None, body, |status, stderr| {
            assert_eq!(status.signal(), Some(libc::SIGSEGV), "{stderr}");
        });
    }

    /// Adds a test that runs `body` on Intel's own driver.
    pub fn on_intel(&mut self, chip: &'static str, name: &str, body: fn(&Fixture)) {
        self.add(format!("intel::{chip}::{name}"), Some(chip), body, assert_clean);
    }

    fn add(
        &mut self,
        name: String,
        intel_chip: Option<&'static str>,
        body: impl Body,
        check: impl Fn(ExitStatus, &str) + Send + 'static,
    ) {
        let name = format!("level-zero::{name}");
        self.tests.push(Trial::ignorable_test(name.clone(), move || {
            if env::var_os(ALONE).is_some() {
                body(&Fixture::new());
                return Ok(Completion::Completed);
            }
            let mut child = Command::new(env::current_exe()?);
            match intel_chip {
                None if level_zero::is_simulated() => {}
                None => {
                    return Ok(Completion::ignored_with("`cargo xtask test level-zero` runs it"));
                }
                Some(chip) if env::var_os("TRUNNION_SLOW").is_some() => {
                    child.envs(level_zero::intel_driver(chip)?);
                }
                Some(_) => {
                    return Ok(Completion::ignored_with(
                        "`cargo xtask test level-zero --slow` runs it",
                    ));
                }
            }
            let output = child.env(ALONE, "1").args(["--exact", &name]).output()?;
            let report = String::from_utf8_lossy(&output.stdout);
            assert!(report.contains("running 1 test"), "the test did not run:\n{report}");
            let stderr = String::from_utf8_lossy(&output.stderr);
            // Ignore the progress lines that the test kit prints when it installs tools.
            let lines = stderr.lines().filter(|line| !line.starts_with("installing"));
            check(output.status, &lines.collect::<Vec<_>>().join("\n"));
            Ok(Completion::Completed)
        }));
    }

    pub fn run(self) -> ExitCode {
        run_tests(self.tests)
    }
}
