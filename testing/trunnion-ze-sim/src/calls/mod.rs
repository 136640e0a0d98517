//! The Level Zero API functions, under their C names, and the objects that they operate on.

#![allow(non_snake_case, non_upper_case_globals, clippy::too_many_arguments)]

mod append;
mod context;
mod device;
mod event;
mod kernel;
mod list;
mod memory;
mod module;
mod queue;

pub use append::*;
pub use context::*;
pub use device::*;
pub use event::*;
pub use kernel::*;
pub use list::*;
pub use memory::*;
pub use module::*;
pub use queue::*;

/// The imports that every file in this module needs.
mod prelude {
    pub use trunnion_sys::level_zero::*;

    pub use super::*;
    pub use crate::argument::{Handles, In, Out};
    pub(crate) use crate::gpu;
    pub use crate::state::{Driver, Handle, Id, Object, Result, State};
    pub(crate) use crate::violation::{require, violation};
}

macro_rules! object {
    ($type:ty, $opaque:ty, $kind:literal) => {
        impl Object for $type {
            type Opaque = $opaque;
            const KIND: &'static str = $kind;
        }
    };
}
use object;
