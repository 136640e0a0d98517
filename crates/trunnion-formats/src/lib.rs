//! Parses and validates modules, executables, tensors and weights.
//!
//! This crate is an internal part of `trunnion`, and its interface may change in any release.

#![forbid(unsafe_code)]

pub mod amd;
mod array;
pub mod bindings;
pub mod compare;
pub mod cpu;
mod cursor;
pub mod debug_info;
mod element;
mod error;
mod escape;
pub mod executable;
mod fallible;
mod flatbuffer;
mod float8;
pub mod intel;
pub mod kernel;
pub mod metadata;
pub mod module;
pub mod native;
pub mod npy;
pub mod nvidia;
pub mod parameters;
mod scalar;
pub mod source;
pub mod spirv;
pub mod stream;
pub mod text;
mod unpack;
pub mod vulkan;
mod zip;

pub use array::{Array, TensorType};
pub use element::{Element, ElementType, ParseElementTypeError};
pub use error::{Error, Result};
pub use escape::escaped;

/// The start of the name of every kernel that trunnion's compiler generates itself.
pub const GENERATED_KERNEL_PREFIX: &str = "generated_";
