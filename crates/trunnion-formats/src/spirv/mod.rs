//! SPIR-V: what a module requires of a device, and how its entry points are called.
//!
//! [`index`], [`types`] and [`mod@words`] are the low-level parser, which `trunnion-rewrite`
//! shares.

pub mod index;
mod inspect;
mod shader;
pub mod types;
pub mod words;
mod writes;

pub use inspect::{
    Descriptor, DescriptorKind, EntryPoint, Interface, Module, Parameter, descriptor,
};
pub use shader::{
    CooperativeMatrix, SpecializableLaunch, cooperative_matrices, function_of, push_constants,
};
pub use spirv::Capability;
pub use words::words;
pub(crate) use writes::written_descriptors;
