//! The value syntax of `iree-run-module`: `2x3xf32=[1 2 3][4 5 6]`.
//!
//! Real floats and integers of 8, 16, 32 and 64 bits are written as numbers. Every other element
//! (boolean, complex, opaque, or an integer of another width) is written as its bytes in hex.

mod number;
mod parse;
mod print;

pub use parse::{parse_array, parse_scalar, parse_type};
pub(crate) use print::print_element;
pub use print::{print_array, print_float};
