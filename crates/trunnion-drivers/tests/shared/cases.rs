//! Macros that list the tests of the AMD drivers.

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
        /// The GPUs that each test gets, where `CHIP` stands for the architecture under test.
        pub const MACHINES: &[(&str, crate::cases::Case)] = &[$(($gpus, (stringify!($test), $test))),*];
    };
}
pub(crate) use machines;

/// Set in a child process that was started for one test.
const CHILD_VARIABLE: &str = "TRUNNION_TEST_CHILD";

/// Returns a test that runs in its own process, on a simulated machine with two CPUs and these
/// GPUs.
pub fn on_machine(driver: &str, gpus: &'static str, (name, body): Case) -> Trial {
    let name = format!("{driver}::{name}");
    Trial::ignorable_test(name.clone(), move || {
        if !amd::is_simulated() {
            return Ok(Completion::ignored_with("the test needs the simulated GPU"));
        }
        if env::var_os(CHILD_VARIABLE).is_some() {
            body();
            return Ok(Completion::Completed);
        }
        let mut child = Command::new(env::current_exe().unwrap());
        child.env(CHILD_VARIABLE, "1").env("TRUNNION_AMD_SIM_CPUS", "2").args(["--exact", &name]);
        let report =
            stdout_of(child.env("TRUNNION_AMD_SIM_GPUS", gpus.replace("CHIP", amd::chip())));
        assert!(report.contains(" 1 passed"), "the test did not run:\n{report}");
        Ok(Completion::Completed)
    })
}
