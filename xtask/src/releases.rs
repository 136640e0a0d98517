//! The models' tests, on what older releases of the compiler make of their sources.

use std::process::Command;

use trunnion_testkit::DEVICES;

use crate::env::SOFTWARE_DEVICES;
use crate::{Result, cargo, run};

/// Those before the pinned one, which `cargo xtask test` covers.
const RELEASES: [&str; 3] = ["3.11.0", "3.12.0", "3.13.0"];

/// The tests that ask more of the compiler than it can do, up to and with some release.
const SKIPPED: [(&str, &str); 3] = [
    // It fails on its own initialisers.
    ("3.11.0", "an_inline_module"),
    // Given any features, it states only those.
    ("3.11.0", "a_feature_that_is_turned_off_again"),
    // It leaves the modes out of an executable's format.
    ("3.11.0", "a_module_for_hsa_names_its_chip_and_modes"),
];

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
    let skipped = SKIPPED.iter().filter(|(last, _)| release <= *last);
    run(tests("host --").args(skipped.flat_map(|(_, test)| ["--skip", test])))?;
    for device in SOFTWARE_DEVICES.iter().filter(|device| DEVICES.contains(&device.name)) {
        let variables = (device.set_up)(device.variants[0])?;
        for trial in ON_GPUS {
            let mut test = tests(&format!("devices -- --exact {}::{trial}", device.name));
            run(test.envs(variables.clone()).env("TRUNNION_REQUIRE_DEVICES", device.name))?;
        }
    }
    Ok(())
}
