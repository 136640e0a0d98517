//! What the conformance suite cannot see of the `hip` driver, on AMD's own library: the calls that it
//! makes, the memory that HIP holds, and machines with other GPUs. Most of this code is CUDA's too.

mod container;
mod executables;
mod failures;
mod interop;
mod replay;
mod spy;

use trunnion_hal::{Device, Result};
use trunnion_testkit::{Devices, Trial};

use crate::cases::on_machine;
use crate::rig::Rig;

/// The conformance suite's kernels of a user's own, for both chips.
const OWN_KERNELS: &[u8] = include_bytes!(
    "../../../../testing/trunnion-conformance/tests/conformance/own/images/kernels.hipfb"
);

pub fn trials(devices: &Devices<Device>) -> Vec<Trial> {
    let mut trials = Vec::new();
    for (name, body) in
        [executables::CASES, failures::CASES, interop::CASES, replay::CASES].concat()
    {
        trials.extend(devices.tests_on(&["hip"], name, move |_present| body()));
    }
    let machines = [interop::MACHINES, replay::MACHINES].concat();
    trials.extend(machines.into_iter().map(|(gpus, case)| on_machine("hip", gpus, case)));
    trials
}

/// A device that is spied on.
fn open(index: usize) -> Result<Device> {
    // SAFETY: the hooks change only answers that describe the machine, or make calls fail.
    unsafe { trunnion_drivers::open_hip(spy::api(), index) }.map(Device::new)
}

fn rig() -> Rig {
    Rig::new(open(0).unwrap()).unwrap()
}
