//! GPU vendors' C interfaces, loaded at run time: a table of just the calls that trunnion makes.
//!
//! This crate is an internal part of `trunnion`, and its interface may change in any release.

pub mod cuda;
pub mod hip;
pub mod hsa;
pub mod level_zero;
mod rocm;
mod table;

pub use table::{LoadError, Symbol};
