//! Modules joined to a device and to their weights.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use trunnion_hal::ensure;
use trunnion_hal::internal::InterruptibleMutex;
use trunnion_vm as vm;

use crate::imports::{self, Host, OnProgress};
use crate::isolation::{IntakeScratch, SharedResult};
use crate::scopes::Scopes;
use crate::supervisor::{self, Supervisor};
use crate::{
    Device, DeviceOptions, ErrorKind, Function, Module, Parameters, Result, Timepoint, Trace,
    from_vm, selection,
};

/// A module that is loaded on a device, with its weights and the state that it keeps between calls.
///
/// Clones share it. Any thread may call it, and calls take turns.
#[derive(Clone)]
pub struct Model(pub(crate) Arc<Loaded>);

pub(crate) struct Loaded {
    pub(crate) session: InterruptibleMutex<Session>,
    module: Module,
    checks_made: Arc<AtomicU64>,
    /// At least one.
    devices: Vec<Device>,
    /// Last, so that it releases the memory that the other fields have freed.
    pub(crate) supervisor: Supervisor,
}

/// What a call has to itself.
pub(crate) struct Session {
    pub(crate) context: vm::Context,
    /// When an earlier call's copies of the model's state are made. The next call must wait for it.
    pub(crate) state_copied: Option<Timepoint>,
    // Kept between calls for their capacity.
    pub(crate) intake: IntakeScratch,
    pub(crate) shared_results: Vec<SharedResult>,
    pub(crate) arguments: Vec<vm::Value>,
    pub(crate) results: Vec<vm::Value>,
}

impl Session {
    fn new(context: vm::Context) -> Self {
        Self {
            context,
            state_copied: None,
            intake: IntakeScratch::default(),
            shared_results: Vec::new(),
            arguments: Vec::new(),
            results: Vec::new(),
        }
    }

    /// Leaks all but the globals, in the child of a fork that came during another thread's call.
    fn forget_running_call(&mut self) {
        self.context.forget_running_call();
        // SAFETY: the context moves to the new session, and the old session is not dropped.
        unsafe { std::ptr::write(self, Self::new(std::ptr::read(&self.context))) };
    }
}

impl Model {
    /// Starts to describe how a module is to be loaded.
    pub fn builder(module: Module) -> ModelBuilder {
        ModelBuilder {
            module,
            libraries: Vec::new(),
            devices: Vec::new(),
            device_options: DeviceOptions::new(),
            scopes: Scopes::default(),
            on_progress: None,
            trace: None,
        }
    }

    /// The device that it runs on, which its inputs must be on too. Of several, the first.
    pub fn device(&self) -> &Device {
        &self.0.devices[0]
    }

    /// All the devices that it was given. An input or an output may be on any.
    pub fn devices(&self) -> &[Device] {
        &self.0.devices
    }

    /// The module whose functions it offers.
    pub fn module(&self) -> &Module {
        &self.0.module
    }

    /// How many assertions, such as `check.expect_eq`, its code has made. One that does not hold
    /// fails its call, so this tells a test that passed from one that checked nothing.
    pub fn checks_made(&self) -> u64 {
        self.0.checks_made.load(Relaxed)
    }

    /// The entry point with this name.
    pub fn function(&self, name: &str) -> Result<Function> {
        Ok(Function::new(self.clone(), self.module().function(name)?.clone()))
    }

    /// The entry point of a module that has only one.
    pub fn only_function(&self) -> Result<Function> {
        Ok(Function::new(self.clone(), self.module().only_function()?.clone()))
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Model").field(self.module()).field(self.device()).finish()
    }
}

/// Describes how a [`Model`] is to be loaded.
#[must_use = "nothing is loaded until `build` is called"]
pub struct ModelBuilder {
    module: Module,
    libraries: Vec<Module>,
    devices: Vec<Device>,
    device_options: DeviceOptions,
    scopes: Scopes,
    on_progress: Option<OnProgress>,
    trace: Option<Trace>,
}

impl ModelBuilder {
    /// The device to run on. Without one, the best that is present and can run the module is opened:
    /// a GPU before the CPU.
    ///
    /// Each call adds a device. A module that places work on several takes, for each, the first that
    /// fits, or the Nth if it was compiled for `cuda[N]`. One device may be given twice.
    pub fn device(mut self, device: &Device) -> Self {
        self.devices.push(device.clone());
        self
    }

    /// Sets the options for the device that [`build`](Self::build) opens if it is given none. A
    /// device that is passed to [`device`](Self::device) keeps the options that it was opened with.
    pub fn device_options(mut self, options: DeviceOptions) -> Self {
        self.device_options = options;
        self
    }

    /// Weights for a scope, which is often `model` and may be empty. A scope may be given several
    /// files, as for a model that is split over them.
    pub fn parameters(mut self, scope: impl Into<String>, parameters: Parameters) -> Self {
        self.scopes.add(scope.into(), parameters);
        self
    }

    /// A module whose functions the main one imports. Each may import from those given before it.
    pub fn library(mut self, module: Module) -> Self {
        self.libraries.push(module);
        self
    }

    /// Is told, as [`build`](Self::build) goes on, how many bytes of code and weights have been
    /// loaded, and about how many there are.
    pub fn on_progress(mut self, report: impl FnMut(u64, u64) + Send + 'static) -> Self {
        self.on_progress = Some(Box::new(report));
        self
    }

    /// Has a trace [watch](Trace::watch) the model's devices, from the start of its load.
    pub fn trace(mut self, trace: &Trace) -> Self {
        self.trace = Some(trace.clone());
        self
    }

    /// Loads the code and the weights on the device, and runs the module's set-up.
    pub fn build(self) -> Result<Model> {
        let Self {
            module,
            libraries: mut modules,
            mut devices,
            device_options,
            mut scopes,
            on_progress,
            trace,
        } = self;
        modules.push(module.clone());
        modules.iter().try_for_each(refuse_what_stays_out)?;
        match devices.is_empty() {
            true => devices.push(selection::best_device(&modules, &device_options)?),
            false => selection::check(&modules, &devices)?,
        }

        if let Some(trace) = &trace {
            devices.iter().try_for_each(|device| trace.watch(device))?;
        }
        let activity = devices[0].0.trace_activity("load model");
        let _open_files = scopes.prepare(&modules)?;

        let assuming =
            |device: &Device| (device.clone(), selection::subgroup_size(&modules, device));
        let host = Arc::new(Host::new(devices.iter().map(assuming), scopes, modules.clone()));
        if let Some(report) = on_progress {
            let weights = modules.iter().flat_map(Module::parameters).map(|weight| weight.len);
            let total = weights.chain(modules.iter().map(Module::constant_len));
            host.start_progress(total.fold(0, u64::saturating_add), report);
        }
        let programs: Vec<_> = modules.iter().map(|module| module.0.program.clone()).collect();
        let tables = imports::tables(&host);
        let natives: Vec<_> = tables.iter().map(|table| table as &dyn vm::NativeModule).collect();
        let context = vm::Context::with_poll(&natives, &programs, supervisor::poll);
        host.end_progress();
        drop(activity);
        let context = context.map_err(|error| {
            let (label, device) = (&module.0.label, selection::names(&devices));
            let kind =
                if error.failure().is_some() { ErrorKind::Failed } else { ErrorKind::Unsupported };
            from_vm(error, kind).context(format_args!("cannot load {label} on {device}"))
        })?;

        let supervisor = Supervisor::new(&module, &context, &devices)?;
        let session = InterruptibleMutex::new(Session::new(context), Session::forget_running_call);
        let checks_made = host.checks_made.clone();
        Ok(Model(Arc::new(Loaded { session, module, checks_made, devices, supervisor })))
    }
}

fn refuse_what_stays_out(Module(module): &Module) -> Result<()> {
    let imports = |prefix| module.program.imports().iter().any(|i| i.name.starts_with(prefix));
    ensure!(
        !imports("hal.channel."),
        Unsupported,
        "{} uses collective operations, which trunnion does not run",
        module.label
    );
    let mut formats = module.requirements.targets().map(|target| &target.format).peekable();
    let is_all_vmvx = formats.peek().is_some() && formats.all(|format| format.starts_with("vmvx"));
    ensure!(
        !imports("vmvx.") && !is_all_vmvx,
        Unsupported,
        "{} was compiled for the vmvx interpreter, which trunnion does not have; compile it with \
         --iree-hal-local-target-device-backends=llvm-cpu",
        module.label
    );
    Ok(())
}

impl fmt::Debug for ModelBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ModelBuilder")
            .field("module", &self.module)
            .field("devices", &self.devices)
            .field("parameters", &self.scopes)
            .finish_non_exhaustive()
    }
}
