//! Loads models.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyDict;
use trunnion::{Model, Module, Parameters, Result};

use crate::device::Device;
use crate::fork_safe::ForkSafe;
use crate::function::Function;
use crate::opened::Opened;
use crate::{options, wait};

#[derive(FromPyObject)]
pub enum Source {
    Contents(PyBackedBytes),
    File(PathBuf),
}

/// What `trunnion.load` does. Gives the model's first device, and its functions.
#[pyfunction]
pub fn load(
    py: Python<'_>,
    module: Source,
    devices: Vec<Py<Device>>,
    parameters: Vec<(String, PathBuf)>,
    in_place: bool,
    mmap: bool,
    options: &Bound<'_, PyDict>,
) -> PyResult<(Device, Vec<Function>)> {
    let mut devices: Vec<_> = devices.iter().map(|device| device.get().0.clone()).collect();
    let options = options::from_keywords(Some(options))?;
    let module = ForkSafe::new(module);
    // SAFETY: the caller vouches for the code, as for an extension that they import, and leaves the
    // files unchanged if they asked for them to be mapped.
    let module = wait::patiently(py, move || unsafe {
        match &*module {
            // Copied, since a module may write to its own constants.
            Source::Contents(bytes) => Module::from_slice(bytes),
            Source::File(path) if mmap => Module::open(path),
            Source::File(path) => Module::read(path),
        }
    })?;
    if devices.is_empty() {
        let open = || Opened::share(module.best_device_with(&options)?, &options);
        devices.push(wait::on_this_thread(py, open)?);
    }
    wait::patiently(py, move || {
        let mut builder = Model::builder(module.clone());
        builder = devices.iter().fold(builder, |builder, opened| builder.device(&opened.device));
        for (scope, path) in parameters {
            let weights = if mmap {
                // SAFETY: a caller who asks for mapping leaves the files unchanged.
                unsafe { Parameters::map(path) }
            } else {
                Parameters::read(path)
            };
            builder = builder.parameters(scope, weights?);
        }
        let model = builder.build()?;
        // SAFETY: the module was loaded above for this model alone, which has had no call.
        unsafe { model.free_uploaded_weights() };
        let functions = module.functions().iter().map(|signature| {
            Ok(Function::new(model.function(signature.name())?, devices.clone(), in_place))
        });
        Ok((Device(devices[0].clone()), functions.collect::<Result<_>>()?))
    })
}
