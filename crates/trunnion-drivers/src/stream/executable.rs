//! Loads the compiler's executables, and finds their kernels for commands.

use trunnion_formats::cuda::Export;
use trunnion_hal::backend::{Address, Command, Grid, Loaded};
use trunnion_hal::{KernelInfo, Result, ensure, error};

use super::vendor::{Addresses, Kernel, Launch, MAX_BINDINGS, MAX_CONSTANTS, Operation, Vendor};

pub(super) struct Executable<V: Vendor> {
    infos: Vec<KernelInfo>,
    kernels: Vec<Kernel<V>>,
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
            let Export { name, module, block, shared_memory, .. } = *export;
            let function = vendor.find_function(&modules[module], export).map_err(|error| {
                error.context(format_args!("kernel {name:?} of module {module}"))
            })?;
            kernels.push(Kernel { function, block, shared_memory });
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

/// Gives `call` what a command does in the submission that has this dense table. `counts` are what
/// was read for an indirect dispatch.
pub(super) fn resolve<V: Vendor, T>(
    command: &Command,
    table: &[Address],
    counts: Option<[u32; 3]>,
    call: impl FnOnce(Operation<'_, V>) -> Result<T>,
) -> Result<T> {
    match *command {
        Command::Barrier => Err(error!(Failed, "a barrier is no operation")),
        Command::Copy { source, target } => call(Operation::Copy {
            source: source.address(table),
            target: target.address(table),
            len: source.len,
        }),
        Command::Fill { target, pattern } => {
            call(Operation::Fill { target: target.address(table), len: target.len, pattern })
        }
        Command::Dispatch(ref dispatch) => {
            let grid = match dispatch.grid {
                Grid::Fixed(grid) => grid,
                Grid::Indirect(_) => counts.ok_or_else(|| error!(Failed, "no counts were read"))?,
            };
            let executable = (dispatch.executable::<Executable<V>>())
                .ok_or_else(|| error!(InvalidArgument, "the kernel is another driver's"))?;
            let mut addresses = Addresses::new();
            addresses.extend(dispatch.bindings.iter().map(|binding| binding.address(table)));
            call(Operation::Launch(Launch {
                kernel: &executable.kernels[dispatch.ordinal],
                grid,
                addresses: &addresses,
                constants: &dispatch.constants,
            }))
        }
    }
}
