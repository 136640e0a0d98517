//! The two sides of the DLPack protocol.

mod export;
mod import;

use std::ffi::CStr;

pub use export::{Request, export};
pub use import::{Loan, Memory};

const VERSIONED: &CStr = c"dltensor_versioned";
const LEGACY: &CStr = c"dltensor";

/// The first with 8-bit floats.
const VERSION: (u32, u32) = (1, 1);
