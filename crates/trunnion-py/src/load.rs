//! Loads models.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use trunnion::{Model, Module, Parameters, Result};

use crate::device::Device;
use crate::function::Function;
use crate::opened::Opened;
use crate::wait;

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
) -> PyResult<(Device, Vec<Function>)> {
    let mut devices: Vec<_> = devices.iter().map(|device| device.get().0.clone()).collect();
    // SAFETY: the caller vouches for the code and its files, as for an extension that they import.
    let module = wait::patiently(py, move || unsafe {
        match module {
            // Copied, since a module may write to its own constants.
            Source::Contents(bytes) => Module::from_bytes(bytes.to_vec()),
            Source::File(path) => Module::open(path),
        }
    })?;
    if devices.is_empty() {
        devices.push(wait::on_this_thread(py, || module.best_device().map(Opened::share))?);
    }
    wait::patiently(py, move || {
        let mut builder = Model::builder(module.clone());
        builder = devices.iter().fold(builder, |builder, opened| builder.device(&opened.device));
        for (scope, path) in parameters {
            // SAFETY: as above.
            builder = builder.parameters(scope, unsafe { Parameters::map(path) }?);
        }
        let model = builder.build()?;
        let functions = module.functions().iter().map(|signature| {
            Ok(Function::new(model.function(signature.name())?, devices.clone(), in_place))
        });
        Ok((Device(devices[0].clone()), functions.collect::<Result<_>>()?))
    })
}
