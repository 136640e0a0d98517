//! The checks that CI runs.

use std::process::Command;

use trunnion_testkit::{DEVICES, gpu_hiding_variables, tool};

use crate::env::{SOFTWARE_DEVICES, SoftwareDevice};
use crate::prerequisites::{self, LINTERS, PYTHON, TEST_TOOLS};
use crate::{Result, cargo, cargo_package, root, run};

/// Runs the linters, the tests that need no GPU, and then the tests of each software GPU.
pub fn lint_and_test() -> Result {
    prerequisites::check(&[LINTERS, PYTHON, TEST_TOOLS])?;
    lint()?;
    run(cargo("test --workspace --locked --no-fail-fast").envs(gpu_hiding_variables()))?;
    SOFTWARE_DEVICES.iter().try_for_each(|device| test_on(device, false))
}

pub fn only_lint() -> Result {
    prerequisites::check(&[LINTERS, PYTHON])?;
    lint()
}

/// Runs only the tests of the software GPU `name`.
pub fn only_on(name: &str, with_slow: bool) -> Result {
    prerequisites::check(&[PYTHON, TEST_TOOLS])?;
    let device = SOFTWARE_DEVICES.iter().find(|device| device.name == name);
    test_on(device.expect("clap has validated the name"), with_slow)
}

fn lint() -> Result {
    trunnion_testkit::install()?;
    run(&mut cargo("fmt --all --check"))?;
    run(&mut cargo("clippy --workspace --all-targets --locked -- -D warnings"))?;
    run(cargo("doc --workspace --no-deps --locked").env("RUSTDOCFLAGS", "-D warnings"))?;
    // This checks only the manifests. `cargo xtask install` also builds the packages.
    run(cargo_package().args(["--no-verify", "--quiet"]))?;
    run(tool("ruff").arg("check").current_dir(root()))?;
    run(tool("ruff").args(["format", "--check"]).current_dir(root()))?;
    run(tool("mypy").current_dir(root()))
}

/// Runs the device's tests once for each variant, in the environment that enables the variant.
/// These test programs hide the machine's own GPUs by themselves.
fn test_on(device: &SoftwareDevice, with_slow: bool) -> Result {
    for variant in device.variants {
        eprintln!("on {} ({variant}):", device.name);
        run(command_for(device, variant, with_slow).envs((device.set_up)(variant)?))?;
    }
    Ok(())
}

/// The command that runs a variant's tests. The caller adds the variables that enable the variant.
pub fn command_for(device: &SoftwareDevice, variant: &str, with_slow: bool) -> Command {
    let mut test = cargo("test --workspace --locked --no-fail-fast --test conformance");
    if Some(&variant) == device.variants.first() {
        test.args(["--test", "python"]);
    }
    test.args(["--test", "devices", "--", &format!("{}::", device.name)]);
    // Level Zero's variants differ in their API, and would interpret these kernels in the same way.
    if device.name == "level-zero" && Some(&variant) != device.variants.first() {
        test.args(["--skip=::generated_kernels", "--skip=::differential"]);
    }
    test.envs(with_slow.then_some(("TRUNNION_SLOW", "1")));
    // A software GPU may have tests of its own without having a driver.
    if DEVICES.contains(&device.name) {
        test.env("TRUNNION_REQUIRE_DEVICES", device.name);
    }
    test
}
