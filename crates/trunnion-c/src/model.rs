//! Loading a model.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;

use trunnion::{Module, Result};

use crate::device::Device;
use crate::error::{Error, free};
use crate::pointers::{self, give, required, slice, text};

/// A module that is loaded on a device, with its weights and the state that it keeps between calls.
pub struct Model(pub(crate) trunnion::Model);

/// A file of weights.
#[repr(C)]
pub struct Parameters {
    /// The scope that the module names, which is often "model". Null means "".
    pub scope: *const c_char,
    /// An .irpa, .safetensors or .gguf file.
    pub path: *const c_char,
}

/// Reads a .vmfb file and its weights. The model does not depend on the files afterwards. If `device`
/// is null, the best one that can run the module is opened.
///
/// A module is native code, to be trusted like a library. Unless `trunnion compile` built it from
/// ONNX, its kernels check no bounds, so the caller also vouches for the values that it will get, such
/// as indices. Types and shapes are checked.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn trunnion_model_open(
    path: *const c_char,
    device: Option<&Device>,
    parameters: *const Parameters,
    parameter_count: usize,
    model: Option<&mut MaybeUninit<Option<Box<Model>>>>,
) -> Option<Box<Error>> {
    // SAFETY: the caller vouches for the pointers and the code.
    give(model, "model", || unsafe {
        let parameters = slice(parameters, parameter_count, "parameters")?;
        build(Module::read(pointers::path(path, "path")?)?, device, parameters, Weights::Read)
    })
}

/// As trunnion_model_open, but maps the files, so that processes share large weights on the CPU and
/// unused weights are never read. The files must not change while the model is in use.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn trunnion_model_map(
    path: *const c_char,
    device: Option<&Device>,
    parameters: *const Parameters,
    parameter_count: usize,
    model: Option<&mut MaybeUninit<Option<Box<Model>>>>,
) -> Option<Box<Error>> {
    // SAFETY: the caller vouches for the pointers and the code, and leaves the files unchanged.
    give(model, "model", || unsafe {
        let parameters = slice(parameters, parameter_count, "parameters")?;
        build(Module::open(pointers::path(path, "path")?)?, device, parameters, Weights::Mapped)
    })
}

/// As trunnion_model_open, from a copy of the contents of a .vmfb file.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn trunnion_model_from_bytes(
    data: *const c_void,
    size: usize,
    device: Option<&Device>,
    parameters: *const Parameters,
    parameter_count: usize,
    model: Option<&mut MaybeUninit<Option<Box<Model>>>>,
) -> Option<Box<Error>> {
    // SAFETY: the caller vouches for the pointers and the code.
    give(model, "model", || unsafe {
        let parameters = slice(parameters, parameter_count, "parameters")?;
        let module = Module::from_slice(slice(data.cast(), size, "data")?)?;
        build(module, device, parameters, Weights::Read)
    })
}

enum Weights {
    Read,
    Mapped,
}

/// # Safety
///
/// The pointers in `files` are null or valid, files that are mapped do not change, and no other
/// model is built from `module`.
unsafe fn build(
    module: Module,
    device: Option<&Device>,
    files: &[Parameters],
    access: Weights,
) -> Result<Model> {
    let mut builder = trunnion::Model::builder(module);
    if let Some(device) = device {
        builder = builder.device(&device.inner);
    }
    for file in files {
        // SAFETY: the caller guarantees that the pointers are valid, and that mapped files stay
        // unchanged.
        builder = unsafe {
            let path = pointers::path(file.path, "parameters.path")?;
            let weights = match access {
                Weights::Read => trunnion::Parameters::read(path),
                Weights::Mapped => trunnion::Parameters::map(path),
            }?;
            builder.parameters(text(file.scope, "parameters.scope")?.unwrap_or_default(), weights)
        };
    }
    let model = builder.build()?;
    // SAFETY: the caller guarantees that this is the module's only model, and it has had no call.
    unsafe { model.free_uploaded_weights() };
    Ok(Model(model))
}

/// Gives the device that a model runs on, which its inputs must be on too.
#[unsafe(no_mangle)]
pub extern "C" fn trunnion_model_device(
    model: Option<&Model>,
    device: Option<&mut MaybeUninit<Option<Box<Device>>>>,
) -> Option<Box<Error>> {
    give(device, "device", || Ok(Device::new(required(model, "model")?.0.device().clone())))
}

/// Frees a model. It is unloaded with the last of its functions.
#[unsafe(no_mangle)]
pub extern "C" fn trunnion_model_free(model: Option<Box<Model>>) {
    free(model);
}
