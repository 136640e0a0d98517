//! Gives each trial a process of its own, whose end is part of what is tested.

use std::env;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode, Output};

use trunnion_testkit::{Devices, Trial, level_zero, run_trials};

use crate::rig::Rig;

/// Set in a process that was started for one trial.
const ALONE: &str = "TRUNNION_TRIAL_ALONE";

#[derive(Default)]
pub struct Suite {
    trials: Vec<Trial>,
}

impl Suite {
    /// `body` keeps every rule, and leaves nothing behind.
    pub fn keeps(&mut self, name: &str, body: impl Fn(&Rig) + Send + Sync + 'static) {
        self.add(name, body, |output, said| {
            assert!(output.status.success() && said.is_empty(), "{said}")
        });
    }

    /// `body` breaks a rule, and is ended with a message that has `phrase` in it.
    pub fn breaks(&mut self, name: &str, phrase: &'static str, body: fn(&Rig)) {
        self.add(&format!("catches::{name}"), body, move |output, said| {
            assert!(said.starts_with("Level Zero violation") && said.contains(phrase), "{said}");
            assert!(!output.status.success());
        });
    }

    pub fn crashes(&mut self, name: &str, body: fn(&Rig)) {
        self.add(&format!("catches::{name}"), body, |output, said| {
            assert_eq!(output.status.signal(), Some(libc::SIGSEGV), "{said}");
        });
    }

    fn add(
        &mut self,
        name: &str,
        body: impl Fn(&Rig) + Send + Sync + 'static,
        check: impl Fn(&Output, &str) + Send + Sync + 'static,
    ) {
        let present = |_| match level_zero::is_simulated() {
            true => Ok(()),
            false => Err("the test driver is absent: see `cargo xtask env level-zero`"),
        };
        let whole_name = format!("level-zero::sim::{name}");
        let trial = move |()| {
            if env::var_os(ALONE).is_some() {
                return body(&Rig::new());
            }
            let mut child = Command::new(env::current_exe().unwrap());
            child.env(ALONE, "1").args(["--exact", &whole_name]);
            let output = child.output().unwrap();
            let said = String::from_utf8_lossy(&output.stderr);
            // The test kit may have had tools to install.
            let lines = said.lines().filter(|line| !line.starts_with("installing"));
            check(&output, &lines.collect::<Vec<_>>().join("\n"));
        };
        self.trials.extend(Devices::new(present).trials_on(
            &["level-zero"],
            &format!("sim::{name}"),
            trial,
        ));
    }

    pub fn run(self) -> ExitCode {
        run_trials(self.trials)
    }
}
