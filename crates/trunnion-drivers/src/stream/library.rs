//! Loads users' images.

use trunnion_formats::kernel::Declaration;
use trunnion_hal::backend::{Global, Interface, Loaded, Shape};
use trunnion_hal::internal::DescribeKernel;
use trunnion_hal::{KernelInfo, Result, ensure};

use super::gpu::{Gpu, Handle, Module};
use super::operation::{Kernel, MAX_ARGUMENTS};
use super::vendor::Vendor;

pub(super) struct Library<V: Vendor> {
    infos: Vec<KernelInfo>,
    functions: Vec<Handle<V::Function>>,
    globals: Vec<Global>,
    _module: Module<V>,
}

impl<V: Vendor> Library<V> {
    /// # Safety
    ///
    /// The image's code must be sound.
    pub(super) unsafe fn load(gpu: &Gpu<V>, image: &[u8]) -> Result<Self> {
        let library = gpu.read_library(image)?;
        for Declaration { name, parameters, .. } in &library.kernels {
            ensure!(
                parameters.len() <= MAX_ARGUMENTS,
                Unsupported,
                "kernel {name:?} takes {} arguments, and the limit is {MAX_ARGUMENTS}; gather some \
                 in a struct",
                parameters.len()
            );
        }
        let _current = gpu.enter()?;
        // SAFETY: the caller vouches for the code.
        let module = unsafe { gpu.load(&library.code) }?;
        let (mut infos, mut functions, mut globals) = (Vec::new(), Vec::new(), Vec::new());
        for kernel in library.kernels {
            let (function, interface) = find_kernel(gpu, &module, &kernel)
                .map_err(|error| error.context(format_args!("kernel {:?}", kernel.name)))?;
            functions.push(function);
            infos.push(KernelInfo::with_interface(kernel.name, interface));
        }
        for name in library.globals {
            let place = gpu.find_global(&module, &name)?;
            globals.extend(place.map(|(address, len)| Global { name, address, len }));
        }
        Ok(Self { infos, functions, globals, _module: module })
    }

    pub(super) fn kernel(&self, ordinal: usize, shape: &Shape) -> Kernel<V> {
        Kernel { function: self.functions[ordinal], shape: *shape }
    }
}

impl<V: Vendor> Loaded for Library<V> {
    fn kernels(&self) -> &[KernelInfo] {
        &self.infos
    }

    fn globals(&self) -> &[Global] {
        &self.globals
    }
}

fn find_kernel<V: Vendor>(
    gpu: &Gpu<V>,
    module: &Module<V>,
    kernel: &Declaration,
) -> Result<(Handle<V::Function>, Interface)> {
    let (function, limits) = (gpu.find_function(module, &kernel.name)?, gpu.limits());
    // SAFETY: its module is loaded.
    let footprint = unsafe { gpu.footprint(function.0) }?;
    let max_shared_memory = limits.shared_memory.saturating_sub(footprint.shared_memory);
    // Launches on any thread share the function, so it is allowed once all that any can ask for.
    // SAFETY: as above.
    unsafe { gpu.allow_shared_memory(function.0, max_shared_memory) }?;
    let interface = Interface {
        parameters: kernel.parameters.clone(),
        workgroup_size: kernel.workgroup_size,
        max_workgroup_size: limits.block,
        max_threads: footprint.threads,
        max_shared_memory,
        can_cooperate: limits.can_cooperate,
    };
    Ok((function, interface))
}
