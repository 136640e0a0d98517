//! Loads the compiler's executables, and users' own shaders.

use std::sync::Arc;

use bytes::Bytes;
use trunnion_formats::executable::{SPIRV, identify};
use trunnion_formats::spirv::{self, EntryPoint, Module};
use trunnion_formats::vulkan::{self, Bindings};
use trunnion_hal::backend::BackendExecutable;
use trunnion_hal::internal::{DescribeKernel, source_file};
use trunnion_hal::{BINDING_ALIGNMENT, KernelInfo, Result, SourceFile, ensure};

use super::discover::Chip;
use super::fit;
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

/// A module that a device can run.
struct Code {
    words: Arc<[u32]>,
    module: Module,
}

impl Code {
    fn read(chip: &Chip, words: &[u32], constants: &[u32]) -> Result<Self> {
        let words = trunnion_rewrite::spirv::repair(&trunnion_rewrite::spirv::specialize(
            words, constants,
        )?)?;
        let module = Module::inspect(&words)?;
        fit::check_module(chip, &module)?;
        fit::check_matrices(chip, &spirv::cooperative_matrices(&words)?)?;
        Ok(Self { words: words.into(), module })
    }
}

impl Executable {
    /// Checks the image's capabilities, workgroups and subgroups against the device, without
    /// compiling it.
    pub(super) fn check(
        chip: &Chip,
        image: &Bytes,
        constants: &[u32],
        subgroup_size: Option<u32>,
    ) -> Result<()> {
        let check_entry = |entry: &EntryPoint, subgroup_size: Option<u32>| {
            fit::check_workgroup(chip, entry)?;
            subgroup_size.map_or(Ok(()), |size| fit::choose_subgroups(chip, entry, size).map(drop))
        };
        let read = |bytes| Ok(Code::read(chip, &spirv::words(bytes)?, constants)?.module);
        if identify(image)?.format == SPIRV {
            let Module { entry_points, .. } = &read(image)?;
            ensure!(!entry_points.is_empty(), Unsupported, "the SPIR-V has no compute shader");
            return entry_points.iter().try_for_each(|entry| check_entry(entry, subgroup_size));
        }
        let container = vulkan::Executable::read(image)?;
        let modules = container.modules.iter().copied().map(read).collect::<Result<Vec<_>>>()?;
        container.pipelines.iter().try_for_each(|export| {
            let module = &modules[export.module];
            checked(&export.bindings)?;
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
        // SAFETY: the caller vouches for the code, which is all that the compiler is given.
        let compiler = unsafe { Compiler::new(gpu, &content) }?;
        let executable = match identify(image)?.format == SPIRV {
            true => Self::of_shaders(&compiler, image, constants, subgroup_size),
            false => Self::of_container(&compiler, image, constants, subgroup_size),
        };
        executable.inspect(|_| compiler.save())
    }

    fn of_container(
        compiler: &Compiler<'_>,
        image: &Bytes,
        constants: &[u32],
        assumed_size: Option<u32>,
    ) -> Result<Self> {
        let container = vulkan::Executable::read(image)?;
        let mut codes: Vec<Option<Code>> = container.modules.iter().map(|_| None).collect();
        let files = container.source_files.iter().map(|file| source_file(image, file));
        let mut executable = Self { source_files: files.collect(), ..Self::default() };
        for export in &container.pipelines {
            let mut compile = || {
                let Code { words, module } = match &mut codes[export.module] {
                    Some(code) => code,
                    none => {
                        let words = spirv::words(container.modules[export.module])?;
                        let words = trunnion_rewrite::spirv::add_missing_barriers(&words)?;
                        none.insert(Code::read(compiler.chip(), &words, constants)?)
                    }
                };
                compiler.compile(&Shader {
                    words,
                    entry: export.entry_point(&module.entry_points)?,
                    bindings: checked(&export.bindings)?,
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

    fn of_shaders(
        compiler: &Compiler<'_>,
        image: &[u8],
        constants: &[u32],
        subgroup_size: Option<u32>,
    ) -> Result<Self> {
        let (chip, mut executable) = (compiler.chip(), Self::default());
        let Code { words, module } = Code::read(chip, &spirv::words(image)?, constants)?;
        for entry in &module.entry_points {
            let (info, kernel) =
                Kernel::of_user(compiler, &words, entry, constants.len(), subgroup_size)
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

fn checked(bindings: &Bindings) -> Result<&Bindings> {
    if let Bindings::Addresses(requirements) = bindings {
        let most = requirements.iter().map(|one| one.alignment as usize).max().unwrap_or(1);
        ensure!(
            most <= BINDING_ALIGNMENT,
            Unsupported,
            "it needs a buffer at a multiple of {most} bytes, and only {BINDING_ALIGNMENT} are sure"
        );
    }
    Ok(bindings)
}

/// The compiler builds the size of a subgroup into a kernel that works across one.
fn needed_size(module: &Module, known: Option<u32>) -> Result<Option<u32>> {
    if !fit::uses_subgroups(module) {
        return Ok(None);
    }
    ensure!(
        known.is_some(),
        Unsupported,
        "it works across subgroups, and does not say of what size; load it as part of a module that \
         has one Vulkan target, or give the size by Image::with_subgroup_size"
    );
    Ok(known)
}
