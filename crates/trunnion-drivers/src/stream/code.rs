//! Loaded kernels, and the forms of them that a graph can use.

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
    /// By ordinal.
    functions: Vec<Function<V>>,
    units: Vec<Unit<V>>,
}

struct Unit<V: Vendor> {
    form: Form<V>,
    /// The text as it was given, if it may be loaded once more.
    source: Option<Vec<u8>>,
    /// The form that reads the dense table, loaded when a graph first wants it.
    table_form: OnceLock<Option<Form<V>>>,
}

/// A module, and what was made of its kernels.
struct Form<V: Vendor> {
    module: Module<V>,
    changes: HashMap<String, Changes>,
}

struct Function<V: Vendor> {
    unit: usize,
    symbol: String,
    parameters: usize,
    native: Handle<V::Function>,
    can_wait: bool,
    /// The dynamic shared memory that its launches may have.
    shared_memory: u32,
    /// Its form that reads the dense table, and the most threads that that can have.
    reader: OnceLock<Option<(Handle<V::Function>, u32)>>,
}

impl<V: Vendor> Form<V> {
    /// Gives `None` where the driver refuses our text too: the text as it was given then tells why.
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
        // SAFETY: the rewritten code does what the caller's does.
        let module = unsafe { gpu.load(&rewritten.code) }.inspect_err(log).ok()?;
        Some(Self { module, changes: rewritten.kernels })
    }

    fn changes_of(&self, symbol: &str) -> Changes {
        self.changes.get(symbol).copied().unwrap_or_default()
    }
}

/// The device must be entered for each call that takes it.
impl<V: Vendor> Code<V> {
    pub(super) fn new() -> Self {
        Self { functions: Vec::new(), units: Vec::new() }
    }

    /// Loads the next module.
    ///
    /// # Safety
    ///
    /// The library's code is sound.
    pub(super) unsafe fn load(&mut self, gpu: &Gpu<V>, library: &Library) -> Result<()> {
        // SAFETY: the caller vouches for the code.
        let form = unsafe {
            match Form::rewritten(gpu, &library.code, false) {
                Some(form) => form,
                None => Form { module: gpu.load(&library.code)?, changes: HashMap::new() },
            }
        };
        // A second module would have variables of its own.
        let may_repeat = gpu.rewrites().read_table && library.globals.is_empty();
        if gpu.rewrites().read_table && !may_repeat {
            tracing::debug!("a module is not rewritten to read a table, because it has globals");
        }
        let source = may_repeat.then(|| library.code.to_vec());
        self.units.push(Unit { form, source, table_form: OnceLock::new() });
        Ok(())
    }

    pub(super) fn module(&self, index: usize) -> &Module<V> {
        &self.units[index].form.module
    }

    /// Gives a module's kernel the next ordinal. `shared_memory` tells, from its function, how much
    /// dynamic shared memory its launches may have.
    pub(super) fn add(
        &mut self,
        gpu: &Gpu<V>,
        unit: usize,
        declaration: &Declaration,
        shared_memory: impl FnOnce(V::Function) -> Result<u32>,
    ) -> Result<()> {
        let (form, symbol) = (&self.units[unit].form, &declaration.name);
        let native = gpu.find_function(&form.module, symbol)?;
        let shared_memory = shared_memory(native.0)?;
        if shared_memory > 0 {
            // SAFETY: its module is loaded.
            unsafe { gpu.allow_shared_memory(native.0, shared_memory) }?;
        }
        self.functions.push(Function {
            unit,
            symbol: symbol.clone(),
            parameters: declaration.parameters.len(),
            native,
            can_wait: form.changes_of(symbol).start_early,
            shared_memory,
            reader: OnceLock::new(),
        });
        Ok(())
    }

    pub(super) fn kernel(&self, ordinal: usize, shape: LaunchConfig) -> Kernel<V> {
        let Function { native, can_wait, .. } = self.functions[ordinal];
        Kernel { function: native, shape, can_wait }
    }

    /// A dispatch's kernel as one that reads the dense table, if it can be. It can wait if the
    /// other can.
    pub(super) fn reader(
        &self,
        gpu: &Gpu<V>,
        of: &Dispatch,
        shape: LaunchConfig,
    ) -> Option<Kernel<V>> {
        let entry = &self.functions[of.ordinal];
        // The compiler's code may leave out the last of its arguments, where ours would go.
        if of.launch_config().is_none()
            && of.bindings.len() + of.constants.len() != entry.parameters
        {
            log_node_updates(&entry.symbol, "its code declares fewer parameters than it is passed");
            return None;
        }
        let (function, most) = (*entry.reader.get_or_init(|| self.find_reader(gpu, entry)))?;
        // It keeps its pointers in registers, which may leave room for fewer threads.
        let fits = shape.workgroup_size.into_iter().fold(1, u32::saturating_mul) <= most;
        if !fits {
            log_node_updates(&entry.symbol, "reading the table would need too many registers");
        }
        fits.then_some(Kernel { function, shape, can_wait: entry.can_wait })
    }

    fn find_reader(&self, gpu: &Gpu<V>, of: &Function<V>) -> Option<(Handle<V::Function>, u32)> {
        let Unit { source, table_form, .. } = &self.units[of.unit];
        // SAFETY: the caller of `load` vouched for the source.
        let load = || unsafe { Form::rewritten(gpu, source.as_ref()?, true) };
        let form = table_form.get_or_init(load).as_ref()?;
        let made = form.changes_of(&of.symbol);
        if !made.read_table || (of.can_wait && !made.start_early) {
            log_node_updates(&of.symbol, "the PTX rewrite did not apply to it");
            return None;
        }
        let configure = |function: Handle<V::Function>| {
            // SAFETY: `form` keeps the function's module loaded.
            unsafe {
                gpu.allow_shared_memory(function.0, of.shared_memory)?;
                Ok((function, gpu.footprint(function.0)?.threads))
            }
        };
        let reader = gpu.find_function(&form.module, &of.symbol).and_then(configure);
        reader.inspect_err(|error| log_node_updates(&of.symbol, error)).ok()
    }
}

/// Logs why a kernel's new buffers are patched into its graph node instead of read from the table.
fn log_node_updates(symbol: &str, reason: impl std::fmt::Display) {
    tracing::debug!("kernel {symbol:?} gets new buffers through graph node updates: {reason}");
}
