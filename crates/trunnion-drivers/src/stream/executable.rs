//! Loads executables from IREE's compiler, after checking their exports against their code and the
//! device's limits.

use std::collections::HashMap;

use bytes::Bytes;
use trunnion_formats::kernel::{Declaration, Library};
use trunnion_formats::native::{self, Export};
use trunnion_hal::backend::{BackendExecutable, LaunchConfig};
use trunnion_hal::internal::{DescribeDevice, DescribeKernel, WorkgroupNeeds, source_file};
use trunnion_hal::{Error, KernelInfo, Result, SourceFile, error};

use super::code::Code;
use super::gpu::Gpu;
use super::operation::{MAX_BINDINGS, MAX_CONSTANTS};
use super::vendor::Vendor;

pub(super) struct Executable<V: Vendor> {
    infos: Vec<KernelInfo>,
    source_files: Vec<SourceFile>,
    pub(super) configs: Vec<LaunchConfig>,
    pub(super) code: Code<V>,
}

impl<V: Vendor> Executable<V> {
    /// Makes the checks of [`load`](Self::load) that do not call the vendor's library.
    pub(super) fn check(gpu: &Gpu<V>, image: &Bytes) -> Result<()> {
        let native::Executable { modules, exports, .. } = native::Executable::read(image)?;
        let libraries = for_each_module(&modules, |code| gpu.read_module(code))?;
        check_exports(gpu, &exports, &libraries).map(drop)
    }

    /// # Safety
    ///
    /// The image's code must be sound.
    pub(super) unsafe fn load(gpu: &Gpu<V>, image: &Bytes) -> Result<Self> {
        let native::Executable { modules, exports, source_files, .. } =
            native::Executable::read(image)?;
        let libraries = for_each_module(&modules, |code| gpu.read_module(code))?;
        let declarations = check_exports(gpu, &exports, &libraries)?;

        let _current = gpu.enter()?;
        let mut code = Code::new();
        // SAFETY: the caller guarantees that the image's code is sound.
        for_each_module(&libraries, |library| unsafe { code.load(gpu, library) })?;
        for (export, declaration) in exports.iter().zip(declarations) {
            code.add(gpu, export.module, declaration, |_| Ok(export.shared_memory))
                .map_err(in_kernel(export))?;
        }
        let config = |export: &Export<'_>| LaunchConfig {
            workgroup_size: export.block,
            shared_memory: export.shared_memory,
            is_cooperative: false,
        };
        let describe = |export: &Export<'_>| {
            KernelInfo::new(export.name.into(), export.constant_count, export.binding_count)
                .with_source(&export.origin)
        };
        Ok(Self {
            infos: exports.iter().map(describe).collect(),
            source_files: source_files.iter().map(|file| source_file(image, file)).collect(),
            configs: exports.iter().map(config).collect(),
            code,
        })
    }
}

impl<V: Vendor> BackendExecutable for Executable<V> {
    fn kernels(&self) -> &[KernelInfo] {
        &self.infos
    }

    fn source_files(&self) -> &[SourceFile] {
        &self.source_files
    }
}

fn for_each_module<'a, M, T>(
    modules: &'a [M],
    mut step: impl FnMut(&'a M) -> Result<T>,
) -> Result<Vec<T>> {
    let step =
        |(index, module)| step(module).map_err(|e| e.context(format_args!("module {index}")));
    modules.iter().enumerate().map(step).collect()
}

fn in_kernel(export: &Export<'_>) -> impl Fn(Error) -> Error {
    |error| error.context(format_args!("kernel {:?} of module {}", export.name, export.module))
}

/// Checks each export, and returns its kernel's declaration in the code.
fn check_exports<'a, V: Vendor>(
    gpu: &Gpu<V>,
    exports: &[Export],
    modules: &'a [Library],
) -> Result<Vec<&'a Declaration>> {
    let mut declarations = HashMap::new();
    for (index, module) in modules.iter().enumerate() {
        declarations.extend(module.kernels.iter().map(|it| ((index, it.name.as_str()), it)));
    }
    let check = |export: &Export<'_>| {
        let code = (declarations.get(&(export.module, export.symbol)))
            .ok_or_else(|| error!(InvalidData, "the code has no kernel {:?}", export.symbol))?;
        check_limits(gpu, export, code)?;
        export.check_against(code)?;
        Ok(*code)
    };
    exports.iter().map(|export| check(export).map_err(in_kernel(export))).collect()
}

fn check_limits<V: Vendor>(gpu: &Gpu<V>, export: &Export<'_>, code: &Declaration) -> Result<()> {
    let info = gpu.info();
    let shared_memory =
        u64::from(export.shared_memory) + u64::from(code.shared_memory.unwrap_or(0));
    info.check_workgroup(WorkgroupNeeds {
        size: Some(export.block),
        shared_memory,
        max_threads: None,
    })?;
    info.check_limit("bindings", export.binding_count as u64, MAX_BINDINGS as u64)?;
    info.check_limit("constants", export.constant_count as u64, MAX_CONSTANTS as u64)
}
