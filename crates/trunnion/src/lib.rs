//! A GPU runtime. It runs the models that `iree-compile` emits, and replays recorded work with new
//! buffers at little more than the hardware's own cost.
//!
//! # Running a model
//!
//! ```
//! use trunnion::{Model, Module, Tensor};
//!
//! # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../..")).unwrap();
//! // SAFETY: a module is native code. We trust this one, and nothing changes its file.
//! let module = unsafe { Module::open("models/digits/digits.vmfb") }?;
//! let model = Model::builder(module).build()?; // On the best device that can run it.
//!
//! let image = Tensor::from_npy(model.device(), std::fs::read("models/digits/seven.npy")?)?;
//! let outputs = model.function("main")?.call(&[image])?;
//!
//! let scores = outputs[0].to_vec::<f32>()?;
//! assert!(scores.iter().all(|&score| score <= scores[7]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Recording work of your own
//!
//! ```
//! use trunnion::{Device, MemoryKind};
//!
//! let device = Device::open("cpu")?;
//! let mut recorder = device.record();
//! let (source, target) = (recorder.slot(), recorder.slot());
//! recorder.copy(source.at_least(4), target.at_least(4))?;
//! let step = recorder.finish()?; // Validated and compiled here, once.
//!
//! let (a, b) = (device.upload(b"ping")?, device.allocate(MemoryKind::Device, 4)?);
//! device.submit(&step, &[&a, &b])?.wait()?;
//! assert_eq!(b.to_vec()?, b"ping");
//! # Ok::<(), trunnion::Error>(())
//! ```
//!
//! # Safety
//!
//! Mapping a file, loading native code, recording a kernel, and taking another library's raw memory
//! or handles are `unsafe`. The rest is sound. In particular, the host cannot touch a buffer while
//! work in flight uses it.
//!
//! # Features
//!
//! `amdgpu`, `cpu`, `cuda`, `hip` and `level-zero` each build a driver, and are on by default. No
//! vendor's library is linked.

mod device;
mod file;
mod function;
mod group;
mod imports;
mod intake;
#[cfg(feature = "level-zero")]
mod level_zero;
mod model;
mod module;
mod parameters;
mod selection;
mod signature;
mod target;
mod tensor;
mod value;

pub use bytes::Bytes;
pub use device::{Device, Driver};
pub use function::Function;
pub use group::DeviceGroup;
#[cfg(feature = "level-zero")]
pub use level_zero::{LevelZeroContext, LevelZeroQueue};
pub use model::{Model, ModelBuilder};
pub use module::{Module, ParameterUse};
pub use parameters::Parameters;
pub use signature::{Signature, ValueKind, ValueType};
pub use target::Target;
pub use tensor::Tensor;
pub use trunnion_formats::{Element, ElementType};
pub use trunnion_hal::{
    Argument, BINDING_ALIGNMENT, Binding, BindingTable, Buffer, CommandBuffer, Completion,
    CpuArgument, CpuFunction, CpuKernel, DeviceClass, DeviceInfo, DispatchTime, Error, ErrorKind,
    Executable, Image, Kernel, KernelInfo, KernelSource, Location, Mapping, MappingMut, MemoryKind,
    NativeHandle, Queue, Recorder, Result, Semaphore, Slot, SourceFile, SourceLocation, Span,
    Statistics, Timepoint, Workgroup, args,
};
pub use value::Value;

/// Some of `items` for a message, and how many were left out.
fn listed(items: impl IntoIterator<Item: std::fmt::Display>) -> String {
    const SHOWN: usize = 12;
    let mut items = items.into_iter();
    let shown: Vec<_> = items.by_ref().take(SHOWN).map(|item| item.to_string()).collect();
    match items.count() {
        _ if shown.is_empty() => "none".into(),
        0 => shown.join(", "),
        rest => format!("{}, and {rest} more", shown.join(", ")),
    }
}

/// Gives an error of the VM the kind of its cause, or `kind` if no import caused it.
#[cold]
fn from_vm(error: &trunnion_vm::Error, kind: ErrorKind) -> Error {
    Error::new(error.downcast_ref().map_or(kind, Error::kind), error)
}
