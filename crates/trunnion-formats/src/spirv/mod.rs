//! SPIR-V: what a module needs of a device, and how its entry points are called.

mod index;
mod inspect;
mod types;
mod words;

pub use inspect::{Descriptor, DescriptorKind, EntryPoint, Interface, Module, Parameter};
pub use spirv::Capability;
pub use words::words;
