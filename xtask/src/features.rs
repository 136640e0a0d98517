//! Checks the builds that leave drivers out.

use crate::{Result, cargo, run};

const DRIVERS: [&str; 6] = ["amdgpu", "cpu", "cuda", "hip", "level-zero", "vulkan"];

/// Lints the front ends, and all beneath them, with no driver and then with each alone.
pub fn check() -> Result {
    for driver in [""].into_iter().chain(DRIVERS) {
        let mut clippy = cargo("clippy --locked --package trunnion-cli --package trunnion-c");
        clippy.args(["--no-default-features", &format!("--features={driver}")]);
        run(clippy.args(["--", "-D", "warnings"]))?;
    }
    Ok(())
}
