//! Loaded executables, and the checks that run before the driver's compiler.

use trunnion_formats::spirv::{self, Capability, EntryPoint};
use trunnion_hal::backend::{BackendExecutable, Global};
use trunnion_hal::internal::{DescribeDevice, WorkgroupNeeds};
use trunnion_hal::{KernelInfo, Result, SourceFile, ensure, error};
use trunnion_sys::level_zero::*;

use super::gpu::Gpu;
use super::kernel::Kernel;
use super::module::Module;

/// The fields drop in declaration order, because a kernel must be destroyed before its module.
#[derive(Default)]
pub(super) struct Executable {
    pub(super) kernels: Vec<Kernel>,
    pub(super) modules: Vec<Module>,
    pub(super) infos: Vec<KernelInfo>,
    pub(super) globals: Vec<Global>,
    pub(super) source_files: Vec<SourceFile>,
}

impl Executable {
    pub(super) fn kernel(this: Option<&Self>, ordinal: usize) -> Result<&Kernel> {
        (this.and_then(|this| this.kernels.get(ordinal)))
            .ok_or_else(|| error!(InvalidArgument, "the kernel belongs to another driver"))
    }
}

impl BackendExecutable for Executable {
    fn kernels(&self) -> &[KernelInfo] {
        &self.infos
    }

    fn globals(&self) -> &[Global] {
        &self.globals
    }

    fn source_files(&self) -> &[SourceFile] {
        &self.source_files
    }
}

/// Rejects Kernel SPIR-V that needs features or resources that the GPU lacks. The driver would
/// report some of these cases as a damaged module, and others only at launch.
pub(super) fn check_supported(gpu: &Gpu, module: &spirv::Module) -> Result<()> {
    let check = || {
        for (capability, flag) in [
            (Capability::Float16, ZE_DEVICE_MODULE_FLAG_FP16),
            (Capability::Float64, ZE_DEVICE_MODULE_FLAG_FP64),
            (Capability::Int64Atomics, ZE_DEVICE_MODULE_FLAG_INT64_ATOMICS),
        ] {
            ensure!(
                gpu.kernels.features & flag != 0 || !module.capabilities.contains(&capability),
                Unsupported,
                "the module needs the capability {capability:?}"
            );
        }
        module.entry_points.iter().try_for_each(|entry| {
            check_kernel(gpu, entry).map_err(|e| e.context(format_args!("kernel {:?}", entry.name)))
        })
    };
    check().map_err(|error| error.context(cannot_run(gpu)))
}

pub(super) fn cannot_run(gpu: &Gpu) -> String {
    format!("{} ({}) cannot run the code", gpu.info.name, gpu.info.architecture)
}

fn check_kernel(gpu: &Gpu, entry: &EntryPoint) -> Result<()> {
    let limits = &gpu.kernels;
    if let Some(size) = entry.subgroup_size {
        ensure!(
            limits.subgroup_sizes.contains(&size),
            Unsupported,
            "the kernel needs subgroups of {size} threads, and the GPU supports only {:?}",
            limits.subgroup_sizes
        );
    }
    gpu.info.check_workgroup(WorkgroupNeeds {
        size: entry.workgroup_size,
        shared_memory: entry.workgroup_memory,
        max_threads: None,
    })
}

pub(super) fn threads(workgroup_size: [u32; 3]) -> u128 {
    workgroup_size.into_iter().map(u128::from).product()
}
