//! The two sides of the DLPack protocol.

mod export;
mod import;
mod sharing;

use std::ffi::CStr;

pub use export::{Request, export};
pub use import::{Loan, Memory};
pub use sharing::{Share, wait_for_other_libraries};

const VERSIONED: &CStr = c"dltensor_versioned";
const LEGACY: &CStr = c"dltensor";

/// The first with 8-bit floats.
const VERSION: (u32, u32) = (1, 1);
