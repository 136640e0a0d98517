//! Turns the bytes of modules, executables, tensors and weights into checked values.
//!
//! This crate is an internal part of `trunnion`, and its interface may change in any release.

#![forbid(unsafe_code)]

mod array;
mod element;
mod error;
mod flatbuffer;

pub use array::{Array, TensorType};
pub use element::{Element, ElementType};
pub use error::{Error, Result};
