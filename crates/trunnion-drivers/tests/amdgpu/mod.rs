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

use trunnion_hal::Device;
use trunnion_testkit::{Devices, Trial};

use crate::cases::{cases, on_machine};

pub fn trials(devices: &Devices<Device>) -> Vec<Trial> {
    let cases = [executables::CASES, failures::CASES, pools::CASES, replay::CASES, system::CASES];
    let mut trials = Vec::new();
    for (name, body) in cases.concat() {
        // The device that is open meanwhile saves HSA from starting again for each of the trial's own.
        trials.extend(devices.tests_on(&["amdgpu"], name, move |_open| body()));
    }
    trials.extend(groups::MACHINES.iter().map(|&(gpus, case)| on_machine("amdgpu", gpus, case)));
    trials
}
