//! The chip that a model is compiled for.

use crate::Result;
use crate::error::error;

/// IREE's compiler fails on some later architectures, which all run code for this one.
const NEWEST_CUDA_TARGET: u32 = 80;

/// A description of a chip. It needs no device to be present.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// The driver's name, such as `cuda`.
    pub driver: String,
    /// The chip's name, such as `sm_90` or `gfx942`.
    pub architecture: String,
    /// Whether kernels can compute in float64.
    pub has_float64: bool,
}

impl Target {
    /// The flags that select this target in `iree-compile`.
    pub(crate) fn flags(&self) -> Result<Vec<String>> {
        let Self { driver, architecture, .. } = self;
        let unknown = || error!(Unsupported, "no flags are known for {driver} ({architecture})");
        let (device, rest) = match driver.as_str() {
            "local-task" | "local-sync" => {
                let backend = "--iree-hal-local-target-device-backends=llvm-cpu";
                ("local", vec![backend.into(), "--iree-llvmcpu-target-cpu=host".into()])
            }
            "cuda" => {
                let level = architecture.strip_prefix("sm_").and_then(|n| n.parse::<u32>().ok());
                let level = level.ok_or_else(unknown)?.min(NEWEST_CUDA_TARGET);
                ("cuda", vec![format!("--iree-cuda-target=sm_{level}")])
            }
            "hip" | "amdgpu" => {
                // Code that states no features, such as `:xnack-`, runs with any.
                let chip = architecture.split(':').next().ok_or_else(unknown)?;
                (driver.as_str(), vec![format!("--iree-rocm-target={chip}")])
            }
            "vulkan" | "level-zero" => ("vulkan", vec!["--iree-input-demote-i64-to-i32".into()]),
            _ => return Err(unknown()),
        };
        Ok([format!("--iree-hal-target-device={device}")].into_iter().chain(rest).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_gets_the_newest_target_that_it_runs() {
        let last_flag = |driver: &str, chip: &str| {
            let (driver, architecture) = (driver.into(), chip.into());
            Target { driver, architecture, has_float64: true }.flags().unwrap().pop().unwrap()
        };
        assert_eq!(last_flag("cuda", "sm_75"), "--iree-cuda-target=sm_75");
        assert_eq!(last_flag("cuda", "sm_90"), "--iree-cuda-target=sm_80");
        assert_eq!(last_flag("cuda", "sm_120"), "--iree-cuda-target=sm_80");
        assert_eq!(last_flag("amdgpu", "gfx942:sramecc+:xnack-"), "--iree-rocm-target=gfx942");
    }
}
