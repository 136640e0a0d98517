//! Rewrites that drivers apply to PTX and SPIR-V when they load an executable.
//!
//! This crate is an internal part of `trunnion`, and its interface may change in any release.

#![forbid(unsafe_code)]

pub mod ptx;
pub mod spirv;
