//! Gives each trial a process of its own, whose end is part of what is tested.

use std::env;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode, ExitStatus};

use trunnion_testkit::libtest_mimic::Completion;
use trunnion_testkit::{Trial, level_zero, run_trials};

use crate::rig::Rig;

/// Set in a process that was started for one trial.
const ALONE: &str = "TRUNNION_TRIAL_ALONE";

pub trait Body: Fn(&Rig) + Send + 'static {}
impl<F: Fn(&Rig) + Send + 'static> Body for F {}

#[derive(Default)]
pub struct Suite {
    trials: Vec<Trial>,
}

fn assert_clean(status: ExitStatus, said: &str) {
    assert!(status.success() && said.is_empty(), "{status}: {said}");
}

impl Suite {
    /// `body` keeps every rule, and leaves nothing behind.
    pub fn keeps(&mut self, name: &str, body: impl Body) {
        self.add(format!("sim::{name}"), None, body, assert_clean);
    }

    /// `body` breaks a rule, and is ended with a message that has `phrase` in it.
    pub fn breaks(&mut self, name: &str, phrase: &'static str, body: fn(&Rig)) {
        self.add(format!("sim::catches::{name}"), None, body, move |status, said| {
            assert!(said.starts_with("Level Zero violation") && said.contains(phrase), "{said}");
            assert!(!status.success());
        });
    }

    pub fn crashes(&mut self, name: &str, body: fn(&Rig)) {
        self.add(format!("sim::catches::{name}"), None, body, |status, said| {
            assert_eq!(status.signal(), Some(libc::SIGSEGV), "{said}");
        });
    }

    /// Runs `body` on Intel's own driver.
    pub fn on_intel(&mut self, chip: &'static str, name: &str, body: fn(&Rig)) {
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
        self.trials.push(Trial::ignorable_test(name.clone(), move || {
            if env::var_os(ALONE).is_some() {
                body(&Rig::new());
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
            assert!(report.contains("running 1 test"), "the trial did not run:\n{report}");
            let said = String::from_utf8_lossy(&output.stderr);
            // The test kit may have had tools to install.
            let lines = said.lines().filter(|line| !line.starts_with("installing"));
            check(output.status, &lines.collect::<Vec<_>>().join("\n"));
            Ok(Completion::Completed)
        }));
    }

    pub fn run(self) -> ExitCode {
        run_trials(self.trials)
    }
}
