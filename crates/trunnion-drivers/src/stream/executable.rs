//! Loads the compiler's executables.

use trunnion_formats::cuda::Export;
use trunnion_hal::backend::Loaded;
use trunnion_hal::{KernelInfo, Result, ensure};

use super::vendor::{Kernel, MAX_BINDINGS, MAX_CONSTANTS, Vendor};

pub(super) struct Executable<V: Vendor> {
    infos: Vec<KernelInfo>,
    pub(super) kernels: Vec<Kernel<V>>,
    _modules: Vec<V::Module>,
}

impl<V: Vendor> Executable<V> {
    /// # Safety
    ///
    /// The image's code must be sound.
    pub(super) unsafe fn load(vendor: &V, image: &[u8]) -> Result<Self> {
        let executable = vendor.read_executable(image)?;
        executable.exports.iter().try_for_each(|export| check_fits(vendor, export))?;

        let _current = vendor.enter()?;
        let mut modules = Vec::new();
        for (index, code) in executable.modules.iter().enumerate() {
            // SAFETY: the caller vouches for the code.
            let module = unsafe { vendor.load_module(code) };
            modules.push(module.map_err(|error| error.context(format_args!("module {index}")))?);
        }
        let (mut infos, mut kernels) = (Vec::new(), Vec::new());
        for export in &executable.exports {
            let Export { name, module, .. } = *export;
            let kernel = find_kernel(vendor, &modules[module], export).map_err(|error| {
                error.context(format_args!("kernel {name:?} of module {module}"))
            })?;
            kernels.push(kernel);
            infos.push(KernelInfo::new(name.into(), export.constant_count, export.binding_count));
        }
        Ok(Self { infos, kernels, _modules: modules })
    }
}

impl<V: Vendor> Loaded for Executable<V> {
    fn kernels(&self) -> &[KernelInfo] {
        &self.infos
    }
}

fn find_kernel<V: Vendor>(vendor: &V, module: &V::Module, export: &Export) -> Result<Kernel<V>> {
    let function = vendor.find_function(module, export.symbol)?;
    if export.shared_memory > 0 {
        // SAFETY: its module is loaded.
        unsafe { vendor.allow_shared_memory(function, export.shared_memory) }?;
    }
    Ok(Kernel::new(function, export.block, export.shared_memory))
}

fn check_fits(vendor: &impl Vendor, export: &Export<'_>) -> Result<()> {
    let limits = vendor.limits();
    let [x, y, z] = export.block.map(u64::from);
    for (what, needed, limit) in [
        ("threads along x", x, limits.block[0].into()),
        ("threads along y", y, limits.block[1].into()),
        ("threads along z", z, limits.block[2].into()),
        ("threads in a workgroup", (x * y).saturating_mul(z), limits.threads.into()),
        ("bytes of shared memory", export.shared_memory.into(), limits.shared_memory.into()),
        ("bindings", export.binding_count as u64, MAX_BINDINGS as u64),
        ("constants", export.constant_count as u64, MAX_CONSTANTS as u64),
    ] {
        let info = vendor.info();
        ensure!(
            needed <= limit,
            Unsupported,
            "kernel {:?} needs {needed} {what}, and the limit of {} ({}) is {limit}",
            export.name,
            info.name,
            info.architecture
        );
    }
    Ok(())
}
