//! Loads the Vulkan executables of `iree-compile`, by rewriting their shaders as kernels.

use bytes::Bytes;
use trunnion_formats::{spirv, vulkan};
use trunnion_hal::internal::{DescribeKernel, source_file};
use trunnion_hal::{Error, ErrorKind, KernelInfo, Result, ensure};
use trunnion_rewrite::spirv::kernels::{self, Options, RewriteError, rewrite};

use super::context::Member;
use super::executable::{Executable, cannot_run, check_supported, threads};
use super::gpu::Gpu;
use super::kernel::Kernel;
use super::module;

/// Loads an executable. `subgroup_size` is the size assumed by shaders that do not declare one.
///
/// # Safety
///
/// The image's code must be valid and sound.
pub(super) unsafe fn load(
    member: &Member,
    image: &Bytes,
    constants: &[u32],
    subgroup_size: Option<u32>,
) -> Result<Executable> {
    let gpu = &member.gpu;
    let shaders = vulkan::Executable::read(image)?;
    // Check every shader first, so that a rejection does not wait for the vendor's compiler.
    let rewritten = rewrite_all(gpu, &shaders, constants, subgroup_size)?;

    let mut executable = Executable::default();
    for (pipeline, code) in shaders.pipelines.iter().zip(rewritten) {
        let name = pipeline.name;
        let bindings = code.binding_count;
        let constants = code.constant_count;
        let mut add = || {
            // SAFETY: the caller guarantees that the shader is valid, and the rewrite preserves
            // that.
            let module = executable
                .modules
                .push_mut(unsafe { module::compile(member, &code.words, false) }?);
            let mut kernel = Kernel::new(member, module, name, bindings + constants)?;
            ensure!(
                threads(code.workgroup_size) <= kernel.max_threads.into()
                    && code.subgroup_size.is_none_or(|size| size == kernel.subgroup_size),
                Unsupported,
                "{}: the driver did not honour the required workgroup and subgroup sizes",
                cannot_run(gpu)
            );
            kernel.workgroup_size = Some(code.workgroup_size);
            executable.kernels.push(kernel);
            Ok(())
        };
        add().map_err(|error| error.context(format_args!("kernel {name:?}")))?;
        let info = KernelInfo::new(name.into(), constants, bindings);
        executable.infos.push(info.with_source(&pipeline.origin));
    }
    let files = shaders.source_files.iter().map(|file| source_file(image, file));
    executable.source_files = files.collect();
    Ok(executable)
}

/// Rewrites each shader as a kernel, and checks the kernel against the GPU.
pub(super) fn rewrite_all(
    gpu: &Gpu,
    shaders: &vulkan::Executable<'_>,
    constants: &[u32],
    subgroup_size: Option<u32>,
) -> Result<Vec<kernels::Kernel>> {
    let options = Options { constants, subgroup_size, subgroup_sizes: &gpu.kernels.subgroup_sizes };
    let checked = |pipeline| -> Result<_> {
        let kernel = rewrite(shaders, pipeline, &options).map_err(|error| match error {
            RewriteError::Damaged(error) => error.into(),
            RewriteError::Unsupported(error) => {
                Error::from_source(ErrorKind::Unsupported, error).context(cannot_run(gpu))
            }
        })?;
        check_supported(gpu, &spirv::Module::inspect(&kernel.words)?)?;
        Ok(kernel)
    };
    shaders.pipelines.iter().map(checked).collect()
}
