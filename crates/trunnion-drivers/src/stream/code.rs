//! Loaded kernels, and their rewritten variants for use in graphs.

use std::collections::HashMap;
use std::sync::OnceLock;

use trunnion_formats::kernel::{Declaration, Library};
use trunnion_hal::Result;
use trunnion_hal::backend::{Dispatch, LaunchConfig};
use trunnion_rewrite::ptx::{Changes, rewrite};

use super::gpu::{Gpu, Handle, Module};
use super::operation::Kernel;
use super::vendor::Vendor;

/// The modules of one executable.
pub(super) struct Code<V: Vendor> {
    /// Indexed by kernel ordinal.
    functions: Vec<Function<V>>,
    modules: Vec<ModuleEntry<V>>,
}

struct ModuleEntry<V: Vendor> {
    variant: ModuleVariant<V>,
    /// The original code, if it may be loaded a second time as `table_variant`.
    source: Option<Vec<u8>>,
    /// The variant whose kernels read the dense binding table, loaded when a graph first needs it.
    table_variant: OnceLock<Option<ModuleVariant<V>>>,
}

/// A loaded module, and the rewrites that were applied to each of its kernels.
struct ModuleVariant<V: Vendor> {
    module: Module<V>,
    changes: HashMap<String, Changes>,
}

struct Function<V: Vendor> {
    module_index: usize,
    symbol: String,
    parameters: usize,
    native: Handle<V::Function>,
    waits_for_predecessor: bool,
    /// The most dynamic shared memory that a launch of the function may use.
    shared_memory: u32,
    /// The function's variant that reads the dense binding table, and that variant's thread limit.
    table_kernel: OnceLock<Option<(Handle<V::Function>, u32)>>,
}

impl<V: Vendor> ModuleVariant<V> {
    /// Rewrites and loads PTX. Returns `None` if no rewrite applies, or if the vendor's driver
    /// rejects the result. If the original is at fault, loading it then reports the real error.
    ///
    /// # Safety
    ///
    /// As for [`Gpu::load`].
    unsafe fn rewritten(gpu: &Gpu<V>, code: &[u8], read_table: bool) -> Option<Self> {
        let wanted = Changes { start_early: gpu.rewrites().start_early, read_table };
        let rewritten = (wanted != Changes::default()).then(|| rewrite(code, wanted))??;
        let log = |error: &_| {
            tracing::info!(
                "using the original PTX, because the rewritten PTX cannot load: {error}"
            );
        };
        // SAFETY: the caller guarantees that `code` is sound, and the rewrite preserves its
        // behaviour.
        let module = unsafe { gpu.load(&rewritten.code) }.inspect_err(log).ok()?;
        Some(Self { module, changes: rewritten.kernels })
    }

    fn changes_of(&self, symbol: &str) -> Changes {
        self.changes.get(symbol).copied().unwrap_or_default()
    }
}

/// Methods that take a [`Gpu`] require the thread to have entered it.
impl<V: Vendor> Code<V> {
    pub(super) fn new() -> Self {
        Self { functions: Vec::new(), modules: Vec::new() }
    }

    /// Loads the next module.
    ///
    /// # Safety
    ///
    /// The library's code must be sound.
    pub(super) unsafe fn load(&mut self, gpu: &Gpu<V>, library: &Library) -> Result<()> {
        // SAFETY: the caller guarantees that the library's code is sound.
        let variant = unsafe {
            match ModuleVariant::rewritten(gpu, &library.code, false) {
                Some(variant) => variant,
                None => ModuleVariant { module: gpu.load(&library.code)?, changes: HashMap::new() },
            }
        };
        // A second copy of the module would have separate global variables.
        let may_reload = gpu.rewrites().read_table && library.globals.is_empty();
        if gpu.rewrites().read_table && !may_reload {
            tracing::debug!("a module is not rewritten to read a table, because it has globals");
        }
        let source = may_reload.then(|| library.code.to_vec());
        self.modules.push(ModuleEntry { variant, source, table_variant: OnceLock::new() });
        Ok(())
    }

    pub(super) fn module(&self, index: usize) -> &Module<V> {
        &self.modules[index].variant.module
    }

    /// Adds a kernel of a loaded module, with the next ordinal. `shared_memory` returns how much
    /// dynamic shared memory launches of the function may use.
    pub(super) fn add(
        &mut self,
        gpu: &Gpu<V>,
        module_index: usize,
        declaration: &Declaration,
        shared_memory: impl FnOnce(V::Function) -> Result<u32>,
    ) -> Result<()> {
        let variant = &self.modules[module_index].variant;
        let symbol = &declaration.name;
        let native = gpu.find_function(&variant.module, symbol)?;
        let shared_memory = shared_memory(native.0)?;
        if shared_memory > 0 {
            // SAFETY: `variant` keeps the function's module loaded.
            unsafe { gpu.allow_shared_memory(native.0, shared_memory) }?;
        }
        self.functions.push(Function {
            module_index,
            symbol: symbol.clone(),
            parameters: declaration.parameters.len(),
            native,
            waits_for_predecessor: variant.changes_of(symbol).start_early,
            shared_memory,
            table_kernel: OnceLock::new(),
        });
        Ok(())
    }

    pub(super) fn kernel(&self, ordinal: usize, config: LaunchConfig) -> Kernel<V> {
        let Function { native, waits_for_predecessor, .. } = self.functions[ordinal];
        Kernel { function: native, config, waits_for_predecessor }
    }

    /// Returns the variant of a dispatch's kernel that reads the dense binding table, if there is
    /// one. The variant waits for its predecessor whenever the ordinary kernel does.
    pub(super) fn table_kernel(
        &self,
        gpu: &Gpu<V>,
        dispatch: &Dispatch,
        config: LaunchConfig,
    ) -> Option<Kernel<V>> {
        let entry = &self.functions[dispatch.ordinal];
        // IREE's code may omit trailing parameters, and the rewrite's parameters would take their
        // positions.
        if dispatch.launch_config().is_none()
            && dispatch.bindings.len() + dispatch.constants.len() != entry.parameters
        {
            log_node_updates(&entry.symbol, "its code declares fewer parameters than it is passed");
            return None;
        }
        let (function, limit) =
            (*entry.table_kernel.get_or_init(|| self.load_table_kernel(gpu, entry)))?;
        // The variant keeps its pointers in registers, which may lower its thread limit.
        let fits = config.workgroup_size.into_iter().fold(1, u32::saturating_mul) <= limit;
        if !fits {
            log_node_updates(&entry.symbol, "reading the table would need too many registers");
        }
        fits.then_some(Kernel {
            function,
            config,
            waits_for_predecessor: entry.waits_for_predecessor,
        })
    }

    fn load_table_kernel(
        &self,
        gpu: &Gpu<V>,
        entry: &Function<V>,
    ) -> Option<(Handle<V::Function>, u32)> {
        let ModuleEntry { source, table_variant, .. } = &self.modules[entry.module_index];
        // SAFETY: the caller of `load` guaranteed that the source is sound.
        let load = || unsafe { ModuleVariant::rewritten(gpu, source.as_ref()?, true) };
        let variant = table_variant.get_or_init(load).as_ref()?;
        let made = variant.changes_of(&entry.symbol);
        if !made.read_table || (entry.waits_for_predecessor && !made.start_early) {
            log_node_updates(&entry.symbol, "the PTX rewrite did not apply to it");
            return None;
        }
        let configure = |function: Handle<V::Function>| {
            // SAFETY: `variant` keeps the function's module loaded.
            unsafe {
                gpu.allow_shared_memory(function.0, entry.shared_memory)?;
                Ok((function, gpu.attributes(function.0)?.threads))
            }
        };
        let table_kernel = gpu.find_function(&variant.module, &entry.symbol).and_then(configure);
        table_kernel.inspect_err(|error| log_node_updates(&entry.symbol, error)).ok()
    }
}

/// Logs why a kernel's new buffers are patched into its graph node instead of read from the table.
fn log_node_updates(symbol: &str, reason: impl std::fmt::Display) {
    tracing::debug!("kernel {symbol:?} gets new buffers through graph node updates: {reason}");
}
