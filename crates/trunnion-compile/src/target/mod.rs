//! The processor that a model is compiled for.

mod machine;

use std::str::FromStr;

use crate::error::{ensure, error};
use crate::{Error, Result, name_of};
use machine::{
    COMMON_SHARED_BYTES, DESKTOP_SHARED_BYTES, MAX_THREADS, PORTABLE_SHARED_BYTES, PORTABLE_THREADS,
};

/// IREE's compiler fails on some architectures after `sm_80`, and all of those can run `sm_80`
/// code.
const NEWEST_CUDA_TARGET: u32 = 80;

/// The compiler's `sm_80` target, with the instructions and the shared memory of Hopper GPUs. The
/// compiler has no name for it. Its code runs on no other architecture.
const HOPPER_DEVICE: &str = "hopper=#hal.device.target<\"cuda\", [#hal.executable.target<\
    \"cuda\", \"cuda-nvptx-fb\", {iree_codegen.target_info = #iree_gpu.target<\
    arch = \"sm_90a\", features = \"+ptx80\", wgp = <\
    compute = fp64|fp32|fp16|int64|int32|int16|int8, storage = b64|b32|b16|b8, \
    subgroup = shuffle|arithmetic, dot = dp4xi8toi32, subgroup_size_choices = [32], \
    max_workgroup_sizes = [1024, 1024, 1024], max_thread_count_per_workgroup = 1024, \
    max_workgroup_memory_bytes = 232448, max_workgroup_counts = [2147483647, 65535, 65535]>>}>]>";

/// The compiler's portable Vulkan target, with every scalar type added and its limits left open.
///
/// The compiler does not reject a type that the target lacks: it reads `f16` buffers as `f32`, and
/// computes narrow integers in 32 bits. Listing every type is safe, because a shader declares only
/// the types that it uses. A device that lacks a type rejects only the modules that need the type,
/// at load, with an error that names it.
const VULKAN_DEVICE: &str = "#hal.device.target<\"vulkan\", [#hal.executable.target<\
    \"vulkan-spirv\", \"vulkan-spirv-fb\", {iree_codegen.target_info = #iree_gpu.target<\
    arch = \"portable\", features = \"spirv:v1.3,cap:Shader\", wgp = <\
    compute = fp64|fp32|fp16|int64|int32|int16|int8, storage = b64|b32|b16|b8, subgroup = none, \
    subgroup_size_choices = [64], max_workgroup_sizes = [THREADS, 128, 64], \
    max_thread_count_per_workgroup = THREADS, max_workgroup_memory_bytes = SHARED_BYTES, \
    max_workgroup_counts = [65535, 65535, 65535]>>}>]>";

/// Enables the scalar types of [`VULKAN_DEVICE`] when the compiler builds the target from flags.
/// Such a target emulates `i64` exactly, and rejects the operations that it cannot emulate.
const VULKAN_FEATURES: &str = "--iree-vulkan-target-features=spirv:v1.3,cap:Shader,cap:Float64,\
    cap:Float16,cap:Int64,cap:Int16,cap:Int8,cap:StorageBuffer16BitAccess,\
    cap:StorageBuffer8BitAccess,ext:SPV_KHR_16bit_storage,ext:SPV_KHR_8bit_storage";

/// An AMD GPU converts at most two of the four 8-bit float types. Without this flag, IREE's
/// compiler rejects the others.
const EMULATE_FLOAT8: &str = "--iree-llvmgpu-enable-small-float-emulation";

/// The architecture that stands for the Vulkan devices of NVIDIA, AMD and Intel.
const DESKTOP: &str = "desktop";

/// A description of the processor to compile for. No such device needs to be present.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// The driver's name, such as `cuda`.
    pub driver: String,
    /// The architecture's name, such as `sm_90` or `gfx942`.
    pub architecture: String,
    /// Whether kernels can compute in float64.
    pub has_float64: bool,
    /// The most threads and the most bytes of shared memory in a workgroup, if they are known.
    pub workgroup_limits: Option<(u32, u32)>,
    /// The count of a GPU's multiprocessors, if it is known.
    pub multiprocessors: Option<u32>,
}

impl FromStr for Target {
    type Err = Error;

    /// Reads a name such as `cpu`, `cpu:x86-64-v4`, `cuda:sm_90`, `hip:gfx942` or `vulkan`.
    fn from_str(name: &str) -> Result<Self> {
        let (driver, architecture) = name.split_once(':').unwrap_or((name, ""));
        let is_word = |text: &str| {
            text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_:+".contains(&byte))
        };
        let has_number_after = |prefix| {
            architecture
                .strip_prefix(prefix)
                .is_some_and(|rest| rest.starts_with(|first: char| first.is_ascii_digit()))
        };
        let (is_valid, example) = match driver {
            // LLVM has no processor named `x86_64`. That is the architecture that a CPU device
            // reports, so it would select this machine's features.
            "cpu" => (
                name == driver || !["", std::env::consts::ARCH].contains(&architecture),
                "cpu, cpu:x86-64, cpu:x86-64-v3 or cpu:znver4",
            ),
            "cuda" => (
                architecture.strip_prefix("sm_").is_some_and(|it| it.parse::<u32>().is_ok()),
                "cuda:sm_90",
            ),
            "hip" => (has_number_after("gfx"), "hip:gfx942"),
            "amdgpu" => (has_number_after("gfx"), "amdgpu:gfx942"),
            "vulkan" => (name == driver || architecture == DESKTOP, "vulkan or vulkan:desktop"),
            "level-zero" => (name == driver, driver),
            _ => (
                false,
                "cpu, cpu:x86-64-v3, cuda:sm_90, hip:gfx942, amdgpu:gfx942, vulkan or level-zero",
            ),
        };
        ensure!(
            is_valid && is_word(architecture),
            InvalidArgument,
            "{name:?} is not a target; a target looks like {example}"
        );
        Ok(Self::new(if driver == "cpu" { "local-task" } else { driver }, architecture))
    }
}

impl Target {
    /// A target of which only the names are known.
    pub fn new(driver: &str, architecture: &str) -> Self {
        Self {
            driver: driver.into(),
            architecture: architecture.into(),
            has_float64: true,
            workgroup_limits: None,
            multiprocessors: None,
        }
    }

    /// The threads and the bytes of shared memory that a Vulkan workgroup may have.
    fn vulkan_limits(&self) -> (i64, i64) {
        if self.architecture == DESKTOP {
            return (MAX_THREADS, DESKTOP_SHARED_BYTES);
        }
        self.workgroup_limits.map_or(
            (PORTABLE_THREADS, PORTABLE_SHARED_BYTES),
            |(threads, bytes)| {
                let threads =
                    if i64::from(threads) >= MAX_THREADS { MAX_THREADS } else { PORTABLE_THREADS };
                (threads, i64::from(bytes).clamp(PORTABLE_SHARED_BYTES, COMMON_SHARED_BYTES))
            },
        )
    }

    fn vulkan_device(&self) -> String {
        let (threads, bytes) = self.vulkan_limits();
        VULKAN_DEVICE
            .replace("THREADS", &threads.to_string())
            .replace("SHARED_BYTES", &bytes.to_string())
    }

    /// Returns the flags that select this target in `iree-compile`, to be combined with
    /// `user_flags`. Only generated kernels gain by code that is specific to Hopper.
    pub(crate) fn flags(
        &self,
        user_flags: &[String],
        has_generated_kernels: bool,
    ) -> Result<Vec<String>> {
        let Self { driver, architecture, .. } = self;
        let unknown =
            || error!(Unsupported, "no compiler flags are known for {driver} ({architecture})");
        let vulkan_device = self.vulkan_device();
        let (device, rest) = match driver.as_str() {
            "local-task" | "local-sync" => {
                let backend = "--iree-hal-local-target-device-backends=llvm-cpu";
                // A CPU device is always this machine's processor.
                let is_host = architecture.is_empty() || architecture == std::env::consts::ARCH;
                let processor = if is_host { "host" } else { architecture };
                ("local", vec![backend.into(), format!("--iree-llvmcpu-target-cpu={processor}")])
            }
            // The compiler ignores its CUDA flags for a fully specified device.
            "cuda"
                if has_generated_kernels
                    && architecture == "sm_90"
                    && !user_flags
                        .iter()
                        .any(|flag| name_of(flag).starts_with("iree-cuda-target")) =>
            {
                (HOPPER_DEVICE, Vec::new())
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
                let target = format!("--iree-rocm-target={processor}");
                (driver.as_str(), vec![EMULATE_FLOAT8.into(), target])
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
                    (&*vulkan_device, Vec::new())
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
            Target::new(driver, architecture).flags(&[], false).unwrap().pop().unwrap()
        };
        assert_eq!(last_flag("cuda", "sm_75"), "--iree-cuda-target=sm_75");
        assert_eq!(last_flag("cuda", "sm_90"), "--iree-cuda-target=sm_80");
        assert_eq!(last_flag("cuda", "sm_120"), "--iree-cuda-target=sm_80");
        assert_eq!(last_flag("amdgpu", "gfx942:sramecc+:xnack-"), "--iree-rocm-target=gfx942");
    }

    #[test]
    fn a_users_vulkan_flags_take_effect() {
        let target = Target::new("vulkan", "vulkan-1.3");
        let flags_with = |flag: &str| target.flags(&[flag.into()], false).unwrap();
        let by_name = "--iree-hal-target-device=vulkan";
        assert_eq!(flags_with("--iree-vulkan-target=ampere"), [by_name]);
        assert_eq!(flags_with("--iree-vulkan-dispatch-abi=bda"), [by_name, VULKAN_FEATURES]);
        assert!(flags_with("--iree-opt-level=O3")[0].contains("int64"));
    }
}
