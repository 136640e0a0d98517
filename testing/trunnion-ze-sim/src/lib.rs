//! A simulated Level Zero driver for tests. It runs kernels on Intel's OpenCL runtime for CPUs, and
//! terminates the process when the application breaks a rule that real devices impose.
//! `docs/testing-intel.md` lists the rules.
//!
//! The loader calls in through `entry`, which locks the `state` and runs a function in `calls`.
//! Submitted commands go into the dependency graph in `schedule`, and the `worker` thread runs
//! them.

mod argument;
mod calls;
mod command;
mod entry;
mod gpu;
mod hooks;
mod instrument;
mod layers;
mod memory;
mod native;
mod opencl;
mod program;
mod schedule;
mod slots;
mod state;
mod violation;
mod worker;
