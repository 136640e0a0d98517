//! The processor that a model is compiled for.

use crate::error::error;
use crate::{Result, name_of};

/// IREE's compiler fails on some architectures after `sm_80`, and all of those can run `sm_80`
/// code.
const NEWEST_CUDA_TARGET: u32 = 80;

/// The limits of the compiler's portable Vulkan target, with every scalar type added.
///
/// The compiler does not reject a type that the target lacks: it reads `f16` buffers as `f32`, and
/// computes narrow integers in 32 bits. Listing every type is safe, because a shader declares only
/// the types that it uses. A device that lacks a type rejects only the modules that need the type,
/// at load, with an error that names it.
const VULKAN_DEVICE: &str = "#hal.device.target<\"vulkan\", [#hal.executable.target<\
    \"vulkan-spirv\", \"vulkan-spirv-fb\", {iree_codegen.target_info = #iree_gpu.target<\
    arch = \"portable\", features = \"spirv:v1.3,cap:Shader\", wgp = <\
    compute = fp64|fp32|fp16|int64|int32|int16|int8, storage = b64|b32|b16|b8, subgroup = none, \
    subgroup_size_choices = [64], max_workgroup_sizes = [128, 128, 64], \
    max_thread_count_per_workgroup = 128, max_workgroup_memory_bytes = 16384, \
    max_workgroup_counts = [65535, 65535, 65535]>>}>]>";

/// Enables the scalar types of [`VULKAN_DEVICE`] when the compiler builds the target from flags.
/// Such a target emulates `i64` exactly, and rejects the operations that it cannot emulate.
const VULKAN_FEATURES: &str = "--iree-vulkan-target-features=spirv:v1.3,cap:Shader,cap:Float64,\
    cap:Float16,cap:Int64,cap:Int16,cap:Int8,cap:StorageBuffer16BitAccess,\
    cap:StorageBuffer8BitAccess,ext:SPV_KHR_16bit_storage,ext:SPV_KHR_8bit_storage";

/// A description of the processor to compile for. No such device needs to be present.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// The driver's name, such as `cuda`.
    pub driver: String,
    /// The architecture's name, such as `sm_90` or `gfx942`.
    pub architecture: String,
    /// Whether kernels can compute in float64.
    pub has_float64: bool,
}

impl Target {
    /// Returns the flags that select this target in `iree-compile`, to be combined with
    /// `user_flags`.
    pub(crate) fn flags(&self, user_flags: &[String]) -> Result<Vec<String>> {
        let Self { driver, architecture, .. } = self;
        let unknown =
            || error!(Unsupported, "no compiler flags are known for {driver} ({architecture})");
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
                // Code that is compiled without feature suffixes, such as `:xnack-`, runs with any
                // setting of those features.
                let processor = architecture.split(':').next().ok_or_else(unknown)?;
                (driver.as_str(), vec![format!("--iree-rocm-target={processor}")])
            }
            "vulkan" | "level-zero" => {
                // The compiler ignores its Vulkan flags for a fully specified device, so the device
                // is selected by name if the user passes any.
                let mut names = user_flags.iter().map(|flag| name_of(flag));
                if names.clone().any(|name| name == "iree-vulkan-target") {
                    ("vulkan", Vec::new())
                } else if names.any(|name| name.starts_with("iree-vulkan-")) {
                    ("vulkan", vec![VULKAN_FEATURES.into()])
                } else {
                    (VULKAN_DEVICE, Vec::new())
                }
            }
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
        let last_flag = |driver: &str, architecture: &str| {
            let driver = driver.into();
            let architecture = architecture.into();
            Target { driver, architecture, has_float64: true }.flags(&[]).unwrap().pop().unwrap()
        };
        assert_eq!(last_flag("cuda", "sm_75"), "--iree-cuda-target=sm_75");
        assert_eq!(last_flag("cuda", "sm_90"), "--iree-cuda-target=sm_80");
        assert_eq!(last_flag("cuda", "sm_120"), "--iree-cuda-target=sm_80");
        assert_eq!(last_flag("amdgpu", "gfx942:sramecc+:xnack-"), "--iree-rocm-target=gfx942");
    }

    #[test]
    fn a_users_vulkan_flags_take_effect() {
        let driver = "vulkan".into();
        let architecture = "vulkan-1.3".into();
        let target = Target { driver, architecture, has_float64: true };
        let flags_with = |flag: &str| target.flags(&[flag.into()]).unwrap();
        let by_name = "--iree-hal-target-device=vulkan";
        assert_eq!(flags_with("--iree-vulkan-target=ampere"), [by_name]);
        assert_eq!(flags_with("--iree-vulkan-dispatch-abi=bda"), [by_name, VULKAN_FEATURES]);
        assert!(flags_with("--iree-opt-level=O3")[0].contains("int64"));
    }
}
