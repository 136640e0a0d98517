//! Checks the builds that leave drivers out.

use crate::{Result, cargo, run};

const DRIVERS: [&str; 6] = ["amdgpu", "cpu", "cuda", "hip", "level-zero", "vulkan"];

/// Lints the CLI, the C API and their dependencies: with no driver, and then with each one alone.
pub fn check() -> Result {
    for driver in [""].into_iter().chain(DRIVERS) {
        let mut clippy = cargo("clippy --locked --package trunnion-cli --package trunnion-c");
        clippy.args(["--no-default-features", &format!("--features={driver}")]);
        run(clippy.args(["--", "-D", "warnings"]))?;
    }
    Ok(())
}
