//! Imports and exports arrays through the DLPack protocol.

mod export;
mod import;
mod sharing;

use std::ffi::CStr;

pub use export::{Request, export};
pub use import::{ExternalArray, Memory};
pub use sharing::{ExternalAccess, wait_for_other_libraries};

const VERSIONED: &CStr = c"dltensor_versioned";
const LEGACY: &CStr = c"dltensor";

/// DLPack 1.1 is the first version with 8-bit floats.
const VERSION: (u32, u32) = (1, 1);
