//! Opens the modules, weights and device that the flags name.

use std::ffi::OsStr;
use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use trunnion::{Device, DeviceOptions, ErrorKind, Model, ModelBuilder, Module, Parameters};
use trunnion_formats::stream::{self, Expected};

use crate::console::eprint_line;
use crate::flags::{FileMode, ModelFlags, ModuleFlags, is_on};
use crate::values::{as_path, split_at_equals};

/// The opened modules, weights and devices from which a model is built.
pub struct ModelSources {
    module: Module,
    libraries: Vec<Module>,
    parameters: Vec<(String, Parameters)>,
    devices: Vec<Device>,
    device_options: DeviceOptions,
}

impl ModelSources {
    pub fn open(module: Module, libraries: Vec<Module>, flags: &ModelFlags) -> Result<Self> {
        let parameters = flags.parameters.iter().map(|spec| parameters(spec, flags.parameter_mode));
        let parameters = parameters.collect::<Result<_>>()?;
        let device_options = flags.device_options();
        Ok(Self {
            module,
            libraries,
            parameters,
            devices: devices(&flags.machine.with_indices(&flags.device)?, &device_options)?,
            device_options,
        })
    }

    pub fn builder(&self) -> ModelBuilder {
        let mut builder =
            Model::builder(self.module.clone()).device_options(self.device_options.clone());
        builder = self.libraries.iter().cloned().fold(builder, ModelBuilder::library);
        for (scope, parameters) in &self.parameters {
            builder = builder.parameters(scope, parameters.clone());
        }
        self.devices.iter().fold(builder, ModelBuilder::device)
    }

    /// Builds the model. If a missing flag is the likely cause of a failure, the error names it.
    pub fn build(&self, builder: ModelBuilder) -> Result<Model> {
        builder.build().map_err(|error| match self.hint_for(error.kind()) {
            Some(hint) => anyhow!("{error}\nhint: {hint}"),
            None => error.into(),
        })
    }

    fn hint_for(&self, kind: ErrorKind) -> Option<String> {
        let mut modules = self.libraries.iter().chain([&self.module]);
        match kind {
            ErrorKind::NotFound => {
                let is_given =
                    |scope: &str| self.parameters.iter().any(|(given, _)| given == scope);
                let (module, missing) = modules.find_map(|module| {
                    let missing = module.parameters().into_iter().find(|it| !is_given(&it.scope));
                    Some((module, missing?))
                })?;
                let file = module.weights_file().unwrap_or("FILE").escape_debug();
                let scope = missing.scope.escape_debug();
                let equals = if missing.scope.is_empty() { "" } else { "=" };
                Some(format!("pass the weights with --parameters={scope}{equals}{file}"))
            }
            ErrorKind::InvalidArgument | ErrorKind::Unsupported => (self.devices.len() < 2
                && modules.any(Module::uses_several_devices))
            .then(|| "name each device with --device=A --device=B".into()),
            _ => None,
        }
    }

    /// If `--device` was not given, reports the device that `model` picked, and selects that device
    /// for later models.
    pub fn pin_device(&mut self, model: &Model) {
        if self.devices.is_empty() {
            let info = model.device().info();
            eprint_line(format_args!("running on {} ({})", info.name, info.description));
            self.devices.push(model.device().clone());
        }
    }
}

/// Opens the main module, and the library modules that it may import from.
pub fn modules(flags: &ModuleFlags) -> Result<(Module, Vec<Module>)> {
    let mut libraries =
        flags.paths().map(|path| module(path, flags)).collect::<Result<Vec<_>>>()?;
    Ok((libraries.pop().context("no module was given")?, libraries))
}

pub fn module(path: &Path, flags: &ModuleFlags) -> Result<Module> {
    let module = open_module(path, flags.module_mode)?;
    if is_on(flags.verify_weights) || flags.verify_weights.is_none() && module.has_checksums() {
        module.verify_weights()?;
    }
    Ok(module)
}

fn open_module(path: &Path, mode: Option<FileMode>) -> Result<Module> {
    if path.as_os_str() != "-" {
        // SAFETY: the user trusts a module on the command line as they would any program, and must
        // not change a mapped module during the run. `overwrite::check` keeps the CLI's own outputs
        // from writing to the file.
        return Ok(unsafe {
            if mode == Some(FileMode::Mmap) { Module::open(path) } else { Module::read(path) }
        }?);
    }
    ensure!(!io::stdin().is_terminal(), "- reads a module from stdin; pipe one in, or name a file");
    let bytes =
        stream::read(io::stdin(), Expected::Module).context("cannot read a module from stdin")?;
    // SAFETY: the user trusts a module on stdin as they would any program.
    unsafe { Module::from_slice(&bytes) }.context("cannot load the module from stdin")
}

/// Splits `[SCOPE=]FILE` into the scope and the path.
pub fn split_scope(spec: &OsStr) -> (String, &Path) {
    match split_at_equals(spec.as_bytes()) {
        // The `=` may be part of the path, as in `runs/rate=0.1/weights.irpa`.
        (scope, Some(path)) if as_path(path).exists() || !Path::new(spec).exists() => {
            (String::from_utf8_lossy(scope).into_owned(), as_path(path))
        }
        _ => (String::new(), Path::new(spec)),
    }
}

fn parameters(spec: &OsStr, mode: Option<FileMode>) -> Result<(String, Parameters)> {
    let (scope, path) = split_scope(spec);
    ensure!(!path.as_os_str().is_empty(), "--parameters needs a file: --parameters=[SCOPE=]FILE");
    let weights = if mode == Some(FileMode::Mmap) {
        // SAFETY: the user must not change a mapped file during the run. `overwrite::check` keeps
        // the CLI's own outputs from writing to the file.
        unsafe { Parameters::map(path) }
    } else {
        Parameters::read(path)
    };
    Ok((scope, weights?))
}

/// Opens the devices that `--device` names, in order. A repeated name is opened only once.
fn devices(names: &[String], options: &DeviceOptions) -> Result<Vec<Device>> {
    let mut devices: Vec<(&String, Device)> = Vec::new();
    for name in names {
        let earlier = devices.iter().find(|(earlier, _)| *earlier == name);
        let device = earlier
            .map_or_else(|| Device::open_with(name, options), |(_, device)| Ok(device.clone()))?;
        devices.push((name, device));
    }
    Ok(devices.into_iter().map(|(_, device)| device).collect())
}
