//! Derives the parameters of the kernel templates from the flags that IREE's compiler gets.
//!
//! A user's flags can replace the target. So the flags, and not the [`Target`], say which code the
//! kernels become.

use super::{HOPPER_DEVICE, Target};
use crate::generate::{Cpu, DotProduct, Gpu, Language, Machine, Type};
use crate::{Precision, name_of};

/// The processors with AVX-512 and VNNI, as LLVM names them.
const WITH_VNNI: &str = "cascadelake cooperlake icelake-client icelake-server tigerlake rocketlake \
    sapphirerapids emeraldrapids graniterapids diamondrapids znver4 znver5";
const WITH_AVX512: &str = "x86-64-v4 skylake-avx512 skx cannonlake";
const WITH_AVX2: &str = "x86-64-v3 core-avx2 haswell broadwell skylake alderlake raptorlake \
    meteorlake arrowlake lunarlake sierraforest znver1 znver2 znver3";

/// Every NVIDIA GPU that runs `sm_80` code allows a workgroup this much shared memory.
const AMPERE_SHARED_BYTES: i64 = 99 << 10;
const HOPPER_SHARED_BYTES: i64 = 227 << 10;
/// What every NVIDIA GPU allows, and the most that a Vulkan device is asked for.
pub(super) const COMMON_SHARED_BYTES: i64 = 48 << 10;
/// The limits that Vulkan guarantees.
pub(super) const PORTABLE_THREADS: i64 = 128;
pub(super) const PORTABLE_SHARED_BYTES: i64 = 16 << 10;
pub(super) const MAX_THREADS: i64 = 256;
/// What the Vulkan drivers of NVIDIA, AMD and Intel all allow, with [`MAX_THREADS`].
pub(super) const DESKTOP_SHARED_BYTES: i64 = 32 << 10;
/// For a GPU of unknown size. Too many workgroups cost a small GPU less than too few cost a large
/// one.
const TYPICAL_MULTIPROCESSORS: i64 = 128;

/// The values of the flags with this name.
fn values<'f>(flags: &'f [String], name: &str) -> Vec<&'f str> {
    let own = flags.iter().filter(|flag| name_of(flag) == name);
    own.map(|flag| flag.split_once('=').map_or("", |(_, value)| value)).collect()
}

fn host_processor() -> &'static str {
    #[cfg(target_arch = "x86_64")]
    {
        let has_avx512 =
            is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512vl");
        if has_avx512 {
            return if is_x86_feature_detected!("avx512vnni") {
                "cascadelake"
            } else {
                "x86-64-v4"
            };
        } else if is_x86_feature_detected!("avx2") {
            return "x86-64-v3";
        }
    }
    "generic"
}

fn cpu(flags: &[String]) -> Cpu {
    let named = values(flags, "iree-llvmcpu-target-cpu").pop().unwrap_or_default();
    let processor = if named == "host" { host_processor() } else { named };
    let is_in = |names: &str| names.split_whitespace().any(|name| name == processor);
    let (vector_bytes, vector_registers, dot_product) = if is_in(WITH_VNNI) {
        (64, 32, Some(DotProduct::Bytes))
    } else if is_in(WITH_AVX512) {
        (64, 32, Some(DotProduct::Pairs))
    } else if is_in(WITH_AVX2) {
        (32, 16, Some(DotProduct::Pairs))
    } else {
        (16, 16, None)
    };
    // Any vector length is correct on any processor, but an intrinsic needs its feature.
    let changes_features = !values(flags, "iree-llvmcpu-target-cpu-features").is_empty();
    Cpu { vector_bytes, vector_registers, dot_product: dot_product.filter(|_| !changes_features) }
}

fn cuda_level(architecture: &str) -> Option<u32> {
    architecture.strip_prefix("sm_")?.parse().ok()
}

impl Target {
    /// Whether the runtime starts a kernel while its only predecessor still runs.
    pub(crate) fn overlaps_launches(&self) -> bool {
        self.driver == "cuda" && cuda_level(&self.architecture).is_some_and(|level| level >= 90)
    }

    /// Returns `None` if the flags select several devices or another backend, or change the types
    /// of tensors. IREE's compiler then generates all the kernels.
    pub(crate) fn machine(&self, flags: &[String], precision: Precision) -> Option<Machine> {
        let changes_types = |flag: &String| {
            let name = name_of(flag);
            (name.contains("-demote-") || name.contains("-promote-")) && !flag.ends_with("=false")
        };
        let ([device], false) =
            (&values(flags, "iree-hal-target-device")[..], flags.iter().any(changes_types))
        else {
            return None;
        };
        if !values(flags, "iree-hal-target-backends").is_empty() {
            return None;
        }
        let portable = Gpu {
            language: Language::SpirV,
            max_threads: PORTABLE_THREADS,
            shared_bytes: PORTABLE_SHARED_BYTES,
            multiprocessors: self.multiprocessors.map_or(TYPICAL_MULTIPROCESSORS, i64::from),
            multiprocessor_shared_bytes: 100 << 10,
            has_tensor_cores: false,
            is_hopper: false,
            compiler_product_types: &[],
            precision,
        };
        Some(match *device {
            "local" if values(flags, "iree-hal-local-target-device-backends") == ["llvm-cpu"] => {
                Machine::Cpu(cpu(flags))
            }
            "cuda" | HOPPER_DEVICE => {
                let is_hopper = *device == HOPPER_DEVICE;
                let named = values(flags, "iree-cuda-target").pop().and_then(cuda_level);
                let level = if is_hopper { 90 } else { named.unwrap_or(0) };
                // The code may be for an older architecture, but it is tuned for the GPU that runs
                // it.
                let (multiprocessors, shared_kib) =
                    match cuda_level(&self.architecture).unwrap_or(level) {
                        ..80 => (40, 64),
                        80 => (108, 164),
                        90..120 => (132, 228),
                        _ => (72, 100),
                    };
                Machine::Gpu(Gpu {
                    language: Language::Ptx,
                    max_threads: MAX_THREADS,
                    is_hopper,
                    shared_bytes: if is_hopper {
                        HOPPER_SHARED_BYTES
                    } else if level >= 80 {
                        AMPERE_SHARED_BYTES
                    } else {
                        COMMON_SHARED_BYTES
                    },
                    multiprocessors: self.multiprocessors.map_or(multiprocessors, i64::from),
                    multiprocessor_shared_bytes: shared_kib << 10,
                    has_tensor_cores: level >= 80,
                    ..portable
                })
            }
            "hip" | "amdgpu" => {
                let compiler_product_types: &[Type] =
                    match values(flags, "iree-rocm-target").pop()? {
                        "gfx908" | "gfx90a" | "gfx942" | "gfx950" => {
                            &[Type::F16, Type::Bf16, Type::F32]
                        }
                        name if name.starts_with("gfx11") || name.starts_with("gfx12") => {
                            &[Type::F16, Type::Bf16]
                        }
                        _ => &[],
                    };
                Machine::Gpu(Gpu {
                    language: Language::AmdGcn,
                    max_threads: MAX_THREADS,
                    shared_bytes: 64 << 10,
                    multiprocessor_shared_bytes: 64 << 10,
                    compiler_product_types,
                    ..portable
                })
            }
            "vulkan" => Machine::Gpu(portable),
            described if described == self.vulkan_device() => {
                let (max_threads, shared_bytes) = self.vulkan_limits();
                Machine::Gpu(Gpu { max_threads, shared_bytes, ..portable })
            }
            _ => return None,
        })
    }
}
