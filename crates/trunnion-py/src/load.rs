//! Loads models.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyDict;
use trunnion::{Model, Module, Parameters, Result};

use crate::device::Device;
use crate::fork_safe::ForkSafe;
use crate::function::Function;
use crate::registry::DeviceState;
use crate::{options, wait};

#[derive(FromPyObject)]
pub enum Source {
    Contents(PyBackedBytes),
    File(PathBuf),
}

/// Implements `trunnion.load`. Returns the model's first device and the model's functions.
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
    // SAFETY: `trunnion.load` requires the Python caller to trust the module's native code, and to
    // leave the file unchanged if `mmap` is set.
    let module = wait::run_interruptible(py, move || unsafe {
        match &*module {
            // The bytes are copied, because a module may write to its own constants.
            Source::Contents(bytes) => Module::from_slice(bytes),
            Source::File(path) if mmap => Module::open(path),
            Source::File(path) => Module::read(path),
        }
    })?;
    if devices.is_empty() {
        let open = || DeviceState::register(module.best_device_with(&options)?, &options);
        devices.push(wait::run_uninterruptible(py, open)?);
    }
    wait::run_interruptible(py, move || {
        let mut builder = Model::builder(module.clone());
        builder = devices
            .iter()
            .fold(builder, |builder, device_state| builder.device(&device_state.device));
        for (scope, path) in parameters {
            let weights = if mmap {
                // SAFETY: `trunnion.load` requires a caller who sets `mmap` to leave the files
                // unchanged.
                unsafe { Parameters::map(path) }
            } else {
                Parameters::read(path)
            };
            builder = builder.parameters(scope, weights?);
        }
        let model = builder.build()?;
        // SAFETY: the module was loaded above for this model alone, and the model has not been
        // called yet.
        unsafe { model.free_uploaded_weights() };
        let functions = module.functions().iter().map(|signature| {
            Ok(Function::new(model.function(signature.name())?, devices.clone(), in_place))
        });
        Ok((Device(devices[0].clone()), functions.collect::<Result<_>>()?))
    })
}
