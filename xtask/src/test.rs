//! The checks that CI runs.

use trunnion_testkit::{DEVICES, tool};

use crate::env::SOFTWARE_DEVICES;
use crate::{Result, cargo, root, run};

pub fn lint() -> Result {
    trunnion_testkit::install()?;
    run(&mut cargo("fmt --all --check"))?;
    run(&mut cargo("clippy --workspace --all-targets --locked -- -D warnings"))?;
    run(cargo("doc --workspace --no-deps --locked").env("RUSTDOCFLAGS", "-D warnings"))?;
    // Only the manifests: `cargo xtask install` also builds the packages.
    run(&mut cargo("package --workspace --locked --allow-dirty --no-verify --quiet"))?;
    run(tool("ruff").arg("check").current_dir(root()))?;
    run(tool("ruff").args(["format", "--check"]).current_dir(root()))?;
    run(tool("mypy").current_dir(root()))
}

pub fn test() -> Result {
    run(&mut cargo("test --workspace --locked --no-fail-fast"))?;
    on_software_devices(None, false)
}

/// Runs the trials of each software device, or of one, in the environment that makes it present.
pub fn on_software_devices(only: Option<&str>, with_slow: bool) -> Result {
    if let Some(name) = only.filter(|&name| SOFTWARE_DEVICES.iter().all(|d| d.name != name)) {
        return Err(format!("{name} is no software GPU; `cargo xtask env` lists them").into());
    }
    for device in SOFTWARE_DEVICES.iter().filter(|d| only.is_none_or(|name| name == d.name)) {
        for variant in device.variants {
            eprintln!("on {} ({variant}):", device.name);
            let mut test = cargo("test --workspace --locked --no-fail-fast --test conformance");
            if Some(variant) == device.variants.first() {
                test.args(["--test", "python"]);
            }
            test.args(["--test", "devices", "--", &format!("{}::", device.name)]);
            test.envs(with_slow.then_some(("TRUNNION_SLOW", "1")));
            // A software GPU may have tests of its own and no driver.
            let required = DEVICES.iter().filter(|&&name| name == device.name);
            test.envs(required.map(|name| ("TRUNNION_REQUIRE_DEVICES", name)));
            run(test.envs((device.set_up)(variant)?))?;
        }
    }
    Ok(())
}
