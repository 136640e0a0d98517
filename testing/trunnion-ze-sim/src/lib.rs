//! A Level Zero driver that runs kernels on Intel's OpenCL runtime for CPUs, and ends the process
//! when its caller breaks a rule of real devices. `docs/testing-intel.md` describes it.

mod argument;
mod calls;
mod chip;
mod command;
mod entry;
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
