//! Rewrites that drivers apply to PTX and SPIR-V when they load an executable.
//!
//! When a rewrite skips code that it cannot prove safe to change, it logs the kernel and the reason
//! at `tracing`'s debug level.
//!
//! This crate is an internal part of `trunnion`, and its interface may change in any release.

#![forbid(unsafe_code)]

pub mod ptx;
pub mod spirv;
