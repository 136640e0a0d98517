//! The models' tests, on what older releases of the compiler make of their sources.

use std::process::Command;

use trunnion_testkit::DEVICES;

use crate::env::SOFTWARE_DEVICES;
use crate::{Result, cargo, run};

/// Those before the pinned one, which `cargo xtask test` covers.
const RELEASES: [&str; 3] = ["3.11.0", "3.12.0", "3.13.0"];

/// What runs on each software GPU: static and dynamic shapes, constants, and shared memory.
const ON_GPUS: [&str; 3] = [
    "dynamic_shapes_change_from_call_to_call",
    "state_is_kept_between_calls_and_not_between_models",
    "softmax",
];

pub fn test_all() -> Result {
    RELEASES.into_iter().try_for_each(test)
}

pub fn test(release: &str) -> Result {
    eprintln!("with iree-compile {release}:");
    let tests = |args: &str| -> Command {
        let mut test = cargo(&format!("test --quiet --locked --package trunnion --test {args}"));
        test.env("TRUNNION_COMPILER_RELEASE", release);
        test
    };
    run(&mut tests("devices -- local-task::"))?;
    run(&mut tests("host"))?;
    for device in SOFTWARE_DEVICES.iter().filter(|device| DEVICES.contains(&device.name)) {
        let variables = (device.set_up)(device.variants[0])?;
        for trial in ON_GPUS {
            let mut test = tests(&format!("devices -- --exact {}::{trial}", device.name));
            run(test.envs(variables.clone()).env("TRUNNION_REQUIRE_DEVICES", device.name))?;
        }
    }
    Ok(())
}
