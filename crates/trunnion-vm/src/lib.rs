//! Verifies, translates and runs IREE's bytecode, for trunnion.
//!
//! A [`Module`] is verified and decoded once, at load. A [`Context`] links modules to each other
//! and to [`NativeModule`]s, holds their globals, and calls their [`Export`]s. The VM knows nothing
//! about devices: it sees them as opaque [`Object`]s, which the functions of a [`FunctionTable`]
//! create and use.
//!
//! The VM has no scheduler. A yield op continues immediately, and an import that would yield in
//! IREE's runtime blocks the calling thread instead.
//!
//! This crate is an internal part of `trunnion`, and its interface may change in any release.

#![forbid(unsafe_code)]

mod buffer;
mod bytecode;
mod context;
mod error;
pub mod limits;
mod link;
mod list;
mod module;
mod native;
mod poll;
mod registers;
mod signature;
mod stack;
mod value;

pub use buffer::{Buffer, ExternalBytes};
pub use context::Context;
pub use error::{Error, Result};
pub use list::{ElementType, List};
pub use module::{Export, ImportCall, Module, ObjectSource};
pub use native::{
    Argument, Arguments, Call, FunctionTable, NativeError, NativeFunction, NativeModule,
    NativeResult, Returned, TypedFunction, Variadic,
};
pub use poll::Poll;
pub use signature::{Parameter, Signature, ValueType};
pub use trunnion_formats::module::{Attributes, Dependency, Import, Rodata};
pub use value::{Object, Ref, Value};
