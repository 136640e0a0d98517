//! Runs the model tests with their sources compiled by older releases of IREE's compiler.

use std::process::Command;

use trunnion_testkit::{DEVICES, gpu_hiding_variables};

use crate::env::SOFTWARE_DEVICES;
use crate::{Result, cargo, run};

/// The supported releases before the pinned one. `cargo xtask test` covers the pinned release.
const RELEASES: [&str; 3] = ["3.11.0", "3.12.0", "3.13.0"];

/// Tests that old compilers cannot build correctly, each with the last release that is affected.
const SKIPPED: [(&str, &str); 3] = [
    // The compiler fails on the initialisers that it generates.
    ("3.11.0", "an_inline_module"),
    // When CPU features are passed, the module lists only those features.
    ("3.11.0", "a_feature_that_is_turned_off_again"),
    // The compiler omits the target's modes, such as xnack, from an executable's format.
    ("3.11.0", "a_module_for_hsa_names_its_architecture_and_modes"),
];

/// The tests that run on each software GPU. They cover static and dynamic shapes, constants, and
/// shared memory.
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
    let skip_flags = skipped.flat_map(|(_, test)| ["--skip", test]);
    run(tests("host --").args(skip_flags).envs(gpu_hiding_variables()))?;
    for device in SOFTWARE_DEVICES.iter().filter(|device| DEVICES.contains(&device.name)) {
        let variables = (device.set_up)(device.variants[0])?;
        for name in ON_GPUS {
            let mut test = tests(&format!("devices -- --exact {}::{name}", device.name));
            run(test.envs(variables.clone()).env("TRUNNION_REQUIRE_DEVICES", device.name))?;
        }
    }
    Ok(())
}
