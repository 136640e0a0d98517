//! Opens the modules, weights and device that the flags name.

use std::ffi::OsStr;
use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use trunnion::{Device, Model, ModelBuilder, Module, Parameters};
use trunnion_formats::stream::{self, Expected};

use crate::console::tell;
use crate::flags::{ModelFlags, ModuleFlags};
use crate::values::{as_path, split_at_equals};

/// All that a model is built from.
pub struct Parts {
    module: Module,
    libraries: Vec<Module>,
    parameters: Vec<(String, Parameters)>,
    devices: Vec<Device>,
}

impl Parts {
    pub fn open(module: Module, libraries: Vec<Module>, flags: &ModelFlags) -> Result<Self> {
        let parameters = flags.parameters.iter().map(|spec| parameters(spec));
        let parameters = parameters.collect::<Result<_>>()?;
        Ok(Self {
            module,
            libraries,
            parameters,
            devices: devices(&flags.machine.with_indices(&flags.device)?)?,
        })
    }

    pub fn builder(&self) -> ModelBuilder {
        let mut builder = Model::builder(self.module.clone());
        builder = self.libraries.iter().cloned().fold(builder, ModelBuilder::library);
        for (scope, parameters) in &self.parameters {
            builder = builder.parameters(scope, parameters.clone());
        }
        self.devices.iter().fold(builder, ModelBuilder::device)
    }

    /// If no device was named, says which one was picked, and uses that from now on.
    pub fn keep_device_of(&mut self, model: &Model) {
        if self.devices.is_empty() {
            let info = model.device().info();
            tell(format_args!("running on {} ({})", info.name, info.description));
            self.devices.push(model.device().clone());
        }
    }
}

/// The main module, and those that it may import from.
pub fn modules(flags: &ModuleFlags) -> Result<(Module, Vec<Module>)> {
    let mut libraries =
        flags.paths().map(|path| module(path, flags)).collect::<Result<Vec<_>>>()?;
    Ok((libraries.pop().context("no module was given")?, libraries))
}

pub fn module(path: &Path, flags: &ModuleFlags) -> Result<Module> {
    let module = open_module(path)?;
    if flags.verify_weights {
        module.verify_weights()?;
    }
    Ok(module)
}

fn open_module(path: &Path) -> Result<Module> {
    if path.as_os_str() != "-" {
        // SAFETY: whoever names a module trusts it as they would a program, and leaves it unchanged
        // while it runs. Our own outputs replace files, and never change one in place.
        return Ok(unsafe { Module::open(path) }?);
    }
    ensure!(!io::stdin().is_terminal(), "- reads a module from stdin; pipe one in, or name a file");
    let bytes =
        stream::read(io::stdin(), Expected::Module).context("cannot read a module from stdin")?;
    // SAFETY: whoever gives a module trusts it as they would a program.
    unsafe { Module::from_bytes(bytes) }.context("cannot load the module from stdin")
}

/// The scope and the weights of `[SCOPE=]FILE`.
fn parameters(spec: &OsStr) -> Result<(String, Parameters)> {
    let (scope, path) = match split_at_equals(spec.as_bytes()) {
        // The = may be a part of the path, as in runs/rate=0.1/weights.irpa.
        (scope, Some(path)) if as_path(path).exists() || !Path::new(spec).exists() => {
            (String::from_utf8_lossy(scope).into_owned(), as_path(path))
        }
        _ => (String::new(), Path::new(spec)),
    };
    ensure!(!path.as_os_str().is_empty(), "--parameters needs a file: --parameters=[SCOPE=]FILE");
    // SAFETY: as for a module, the user leaves the file unchanged while it is in use.
    Ok((scope, unsafe { Parameters::map(path) }?))
}

/// The devices that `--device` names, in order. One that is named twice is opened once.
fn devices(names: &[String]) -> Result<Vec<Device>> {
    let mut devices: Vec<(&String, Device)> = Vec::new();
    for name in names {
        let earlier = devices.iter().find(|(earlier, _)| *earlier == name);
        let device =
            earlier.map_or_else(|| Device::open(name), |(_, device)| Ok(device.clone()))?;
        devices.push((name, device));
    }
    Ok(devices.into_iter().map(|(_, device)| device).collect())
}
