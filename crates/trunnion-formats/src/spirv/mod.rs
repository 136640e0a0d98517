//! SPIR-V: what a module needs of a device, and how its entry points are called.

pub mod addresses;
mod barriers;
mod declarations;
mod fold;
mod index;
mod inspect;
pub mod kernels;
mod patch;
mod shader;
mod types;
mod uniform;
mod words;
mod writes;

pub use barriers::add_missing_barriers;
pub use fold::{fold_grid, folded_grid};
pub use inspect::{Descriptor, DescriptorKind, EntryPoint, Interface, Module, Parameter};
pub use patch::{repair, specialize, specialize_by};
pub use shader::{CooperativeMatrix, OpenShape, cooperative_matrices, push_constants};
pub use spirv::Capability;
pub use words::words;
pub(crate) use writes::written_descriptors;
