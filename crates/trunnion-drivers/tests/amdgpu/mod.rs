//! What the conformance suite cannot see of the `amdgpu` driver: its calls to HSA, its packets, and
//! machines with several agents.

mod executables;
mod failures;
mod groups;
mod pools;
mod replay;
mod rig;
mod spy;
mod system;

use std::env;
use std::process::Command;

use trunnion_hal::Device;
use trunnion_testkit::libtest_mimic::Completion;
use trunnion_testkit::{Devices, Trial, amd, stdout_of};

type Case = (&'static str, fn());

macro_rules! cases {
    ($($test:ident),* $(,)?) => {
        pub const CASES: &[super::Case] = &[$((stringify!($test), $test)),*];
    };
}
use cases;

/// Set in a process that was started for one trial.
const ALONE: &str = "TRUNNION_TRIAL_ALONE";

pub fn trials(devices: &Devices<Device>) -> Vec<Trial> {
    let cases = [executables::CASES, failures::CASES, pools::CASES, replay::CASES, system::CASES];
    let mut trials = Vec::new();
    for (name, body) in cases.concat() {
        // The device that is open meanwhile saves HSA from starting again for each of the trial's own.
        trials.extend(devices.trials_on(&["amdgpu"], name, move |_open| body()));
    }
    trials.extend(groups::MACHINES.iter().map(|&(gpus, case)| on_machine(gpus, case)));
    trials
}

/// A trial that runs in a process of its own, on a simulated machine with two CPUs and these GPUs.
fn on_machine(gpus: &'static str, (name, body): Case) -> Trial {
    let name = format!("amdgpu::{name}");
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
