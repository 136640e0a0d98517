//! Loads the executables of `iree-compile`, and user shaders.

use std::sync::Arc;

use bytes::Bytes;
use trunnion_formats::executable::{SPIRV, identify};
use trunnion_formats::spirv::{self, EntryPoint, Module};
use trunnion_formats::vulkan::{self, Bindings};
use trunnion_hal::backend::BackendExecutable;
use trunnion_hal::internal::{DescribeKernel, source_file};
use trunnion_hal::{BINDING_ALIGNMENT, KernelInfo, Result, SourceFile, ensure};

use super::capabilities;
use super::discover::Adapter;
use super::gpu::Gpu;
use super::kernel::Kernel;
use super::pipeline::{Compiler, Shader};

#[derive(Default)]
pub(super) struct Executable {
    infos: Vec<KernelInfo>,
    pub(super) kernels: Vec<Kernel>,
    source_files: Vec<SourceFile>,
}

impl BackendExecutable for Executable {
    fn kernels(&self) -> &[KernelInfo] {
        &self.infos
    }

    fn source_files(&self) -> &[SourceFile] {
        &self.source_files
    }
}

/// A SPIR-V module that has been checked against a device.
struct Code {
    words: Arc<[u32]>,
    module: Module,
}

impl Code {
    fn read(adapter: &Adapter, words: &[u32], constants: &[u32]) -> Result<Self> {
        let words = trunnion_rewrite::spirv::repair(&trunnion_rewrite::spirv::specialize(
            words, constants,
        )?)?;
        let module = Module::inspect(&words)?;
        capabilities::check_module(adapter, &module)?;
        capabilities::check_matrices(adapter, &spirv::cooperative_matrices(&words)?)?;
        Ok(Self { words: words.into(), module })
    }
}

impl Executable {
    /// Checks the image's capabilities, workgroups and subgroups against the device, without
    /// compiling it.
    pub(super) fn check(
        adapter: &Adapter,
        image: &Bytes,
        constants: &[u32],
        subgroup_size: Option<u32>,
    ) -> Result<()> {
        let check_entry = |entry: &EntryPoint, subgroup_size: Option<u32>| {
            capabilities::check_workgroup(adapter, entry)?;
            subgroup_size.map_or(Ok(()), |size| {
                capabilities::choose_subgroups(adapter, entry, size).map(drop)
            })
        };
        let read = |bytes| Ok(Code::read(adapter, &spirv::words(bytes)?, constants)?.module);
        if identify(image)?.format == SPIRV {
            let Module { entry_points, .. } = &read(image)?;
            ensure!(!entry_points.is_empty(), Unsupported, "the SPIR-V has no compute shader");
            return entry_points.iter().try_for_each(|entry| check_entry(entry, subgroup_size));
        }
        let container = vulkan::Executable::read(image)?;
        let modules = container.modules.iter().copied().map(read).collect::<Result<Vec<_>>>()?;
        container.pipelines.iter().try_for_each(|export| {
            let module = &modules[export.module];
            check_binding_alignment(&export.bindings)?;
            let size = needed_size(module, export.subgroup_size.or(subgroup_size))?;
            check_entry(export.entry_point(&module.entry_points)?, size)
        })
    }

    /// # Safety
    ///
    /// The image's code must be valid SPIR-V, and sound.
    pub(super) unsafe fn load(
        gpu: &Arc<Gpu>,
        image: &Bytes,
        constants: &[u32],
        subgroup_size: Option<u32>,
    ) -> Result<Self> {
        let content =
            [image, bytemuck::cast_slice(constants), &subgroup_size.unwrap_or(0).to_le_bytes()[..]];
        // SAFETY: the caller guarantees that the image is valid, and the compiler receives only its
        // code.
        let compiler = unsafe { Compiler::new(gpu, &content) }?;
        let executable = if identify(image)?.format == SPIRV {
            Self::from_spirv(&compiler, image, constants, subgroup_size)
        } else {
            Self::from_container(&compiler, image, constants, subgroup_size)
        };
        executable.inspect(|_| compiler.save())
    }

    fn from_container(
        compiler: &Compiler<'_>,
        image: &Bytes,
        constants: &[u32],
        assumed_size: Option<u32>,
    ) -> Result<Self> {
        let container = vulkan::Executable::read(image)?;

        let files = container.source_files.iter().map(|file| source_file(image, file));
        let mut executable = Self { source_files: files.collect(), ..Self::default() };
        for export in &container.pipelines {
            let compile = || {
                let words = spirv::words(container.modules[export.module])?;
                let words = trunnion_rewrite::spirv::isolate(&words, export.name)?;
                let words = trunnion_rewrite::spirv::add_missing_barriers(&words)?;
                let Code { words, module } = &Code::read(compiler.adapter(), &words, constants)?;
                compiler.compile(&Shader {
                    words,
                    entry: export.entry_point(&module.entry_points)?,
                    bindings: check_binding_alignment(&export.bindings)?,
                    push_constant_len: export.push_constant_len(),
                    subgroup_size: needed_size(module, export.subgroup_size.or(assumed_size))?,
                })
            };
            let pipeline =
                compile().map_err(|e| e.context(format_args!("kernel {:?}", export.name)));
            let info =
                KernelInfo::new(export.name.into(), export.constant_count, export.binding_count());
            executable.add(info.with_source(&export.origin), Kernel::fixed(pipeline?));
        }
        Ok(executable)
    }

    fn from_spirv(
        compiler: &Compiler<'_>,
        image: &[u8],
        constants: &[u32],
        subgroup_size: Option<u32>,
    ) -> Result<Self> {
        let adapter = compiler.adapter();
        let mut executable = Self::default();
        let Code { words, module } = Code::read(adapter, &spirv::words(image)?, constants)?;
        for entry in &module.entry_points {
            let (info, kernel) =
                Kernel::from_user_shader(compiler, &words, entry, constants.len(), subgroup_size)
                    .map_err(|error| error.context(format_args!("kernel {:?}", entry.name)))?;
            executable.add(info, kernel);
        }
        ensure!(!executable.infos.is_empty(), Unsupported, "the SPIR-V has no compute shader");
        Ok(executable)
    }

    fn add(&mut self, info: KernelInfo, kernel: Kernel) {
        self.infos.push(info);
        self.kernels.push(kernel);
    }
}

fn check_binding_alignment(bindings: &Bindings) -> Result<&Bindings> {
    if let Bindings::Addresses(requirements) = bindings {
        let most = requirements.iter().map(|item| item.alignment as usize).max().unwrap_or(1);
        ensure!(
            most <= BINDING_ALIGNMENT,
            Unsupported,
            "the kernel needs a buffer at a multiple of {most} bytes, and only an alignment of \
             {BINDING_ALIGNMENT} is guaranteed"
        );
    }
    Ok(bindings)
}

/// Returns the subgroup size that a module requires. `iree-compile` hard-codes the size into any
/// kernel that uses subgroup operations.
fn needed_size(module: &Module, known: Option<u32>) -> Result<Option<u32>> {
    if !capabilities::uses_subgroups(module) {
        return Ok(None);
    }
    ensure!(
        known.is_some(),
        Unsupported,
        "the kernel uses subgroup operations, but declares no subgroup size; load it as part of a \
         module that has one Vulkan target, or set the size with Image::with_subgroup_size"
    );
    Ok(known)
}
