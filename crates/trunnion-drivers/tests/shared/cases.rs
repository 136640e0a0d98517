//! Lists of trials for the AMD drivers.

use std::env;
use std::process::Command;

use trunnion_testkit::libtest_mimic::Completion;
use trunnion_testkit::{Trial, amd, stdout_of};

pub type Case = (&'static str, fn());

macro_rules! cases {
    ($($test:ident),* $(,)?) => {
        pub const CASES: &[crate::cases::Case] = &[$((stringify!($test), $test)),*];
    };
}
pub(crate) use cases;

macro_rules! machines {
    ($($gpus:literal: $test:ident,)*) => {
        /// The GPUs that each trial gets, where `CHIP` is the one in use.
        pub const MACHINES: &[(&str, crate::cases::Case)] = &[$(($gpus, (stringify!($test), $test))),*];
    };
}
pub(crate) use machines;

/// Set in a process that was started for one trial.
const ALONE: &str = "TRUNNION_TEST_CHILD";

/// A trial that runs in a process of its own, on a simulated machine with two CPUs and these GPUs.
pub fn on_machine(driver: &str, gpus: &'static str, (name, body): Case) -> Trial {
    let name = format!("{driver}::{name}");
    Trial::ignorable_test(name.clone(), move || {
        if !amd::is_simulated() {
            return Ok(Completion::ignored_with("it needs the simulated GPU"));
        }
        if env::var_os(ALONE).is_some() {
            body();
            return Ok(Completion::Completed);
        }
        let mut child = Command::new(env::current_exe().unwrap());
        child.env(ALONE, "1").env("TRUNNION_AMD_SIM_CPUS", "2").args(["--exact", &name]);
        let report =
            stdout_of(child.env("TRUNNION_AMD_SIM_GPUS", gpus.replace("CHIP", amd::chip())));
        assert!(report.contains(" 1 passed"), "the trial did not run:\n{report}");
        Ok(Completion::Completed)
    })
}
