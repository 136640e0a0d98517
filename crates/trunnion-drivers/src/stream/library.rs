//! Loads images of user kernels.

use trunnion_formats::kernel::{self, Declaration};
use trunnion_hal::backend::{BackendExecutable, Global, Interface};
use trunnion_hal::internal::DescribeKernel;
use trunnion_hal::{KernelInfo, Result, ensure};

use super::code::Code;
use super::gpu::{FunctionAttributes, Gpu};
use super::operation::MAX_ARGUMENTS;
use super::vendor::Vendor;

pub(super) struct Library<V: Vendor> {
    infos: Vec<KernelInfo>,
    globals: Vec<Global>,
    pub(super) code: Code<V>,
}

impl<V: Vendor> Library<V> {
    /// # Safety
    ///
    /// The image's code must be sound.
    pub(super) unsafe fn load(gpu: &Gpu<V>, image: &[u8]) -> Result<Self> {
        let library = read(gpu, image)?;
        let _current = gpu.enter()?;
        let mut code = Code::new();
        let mut infos = Vec::new();
        let mut globals = Vec::new();
        // SAFETY: the caller guarantees that the image's code is sound.
        unsafe { code.load(gpu, &library) }?;
        for kernel in &library.kernels {
            // Launches on all threads share the function, so its shared memory limit is set once,
            // to the most that any launch can request.
            let added = code.add(gpu, 0, kernel, |function| {
                // SAFETY: `code` keeps the function's module loaded.
                let interface = interface(gpu, kernel, unsafe { gpu.attributes(function) }?);
                let limit = interface.max_shared_memory;
                infos.push(KernelInfo::with_interface(kernel.name.clone(), interface));
                Ok(limit)
            });
            added.map_err(|error| error.context(format_args!("kernel {:?}", kernel.name)))?;
        }
        for name in library.globals {
            let location = gpu.find_global(code.module(0), &name)?;
            globals.extend(location.map(|(address, len)| Global { name, address, len }));
        }
        Ok(Self { infos, globals, code })
    }
}

impl<V: Vendor> BackendExecutable for Library<V> {
    fn kernels(&self) -> &[KernelInfo] {
        &self.infos
    }

    fn globals(&self) -> &[Global] {
        &self.globals
    }
}

/// Returns the part of `image` that suits the GPU, without calling the vendor's library.
pub(super) fn read<'a, V: Vendor>(gpu: &Gpu<V>, image: &'a [u8]) -> Result<kernel::Library<'a>> {
    let library = gpu.read_library(image)?;
    for Declaration { name, parameters, .. } in &library.kernels {
        ensure!(
            parameters.len() <= MAX_ARGUMENTS,
            Unsupported,
            "kernel {name:?} takes {} arguments, and the limit is {MAX_ARGUMENTS}; pass some \
                 in a struct",
            parameters.len()
        );
    }
    Ok(library)
}

fn interface<V: Vendor>(
    gpu: &Gpu<V>,
    kernel: &Declaration,
    attributes: FunctionAttributes,
) -> Interface {
    let limits = gpu.limits();
    Interface {
        parameters: kernel.parameters.clone(),
        workgroup_size: kernel.workgroup_size,
        max_threads: Some(attributes.threads),
        max_shared_memory: gpu.info().max_shared_memory.saturating_sub(attributes.shared_memory),
        supports_cooperative_launch: limits.supports_cooperative_launch,
    }
}
