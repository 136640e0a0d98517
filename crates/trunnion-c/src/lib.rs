//! The C API of trunnion. `include/trunnion.h` is generated from this crate, including the doc
//! comments.

#![expect(clippy::missing_safety_doc, reason = "the top of the header states the pointer rules")]

pub mod device;
pub mod error;
pub mod function;
pub mod model;
pub mod options;
mod pointers;
pub mod port;
pub mod tensor;

use std::ffi::c_char;

/// Returns the library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn trunnion_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
