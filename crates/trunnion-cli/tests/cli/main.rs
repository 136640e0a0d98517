//! End-to-end tests of the `trunnion` binary, on the CPU.

mod appends;
mod bench;
mod check;
mod collectives;
mod compat;
mod compile;
mod compile_options;
mod completions;
mod errors;
mod escaping;
mod faults;
mod file_modes;
mod file_variants;
mod files;
mod fixture;
mod flagfiles;
mod generated_cuda;
mod inspect;
mod interrupts;
mod iree_run_module;
mod limits;
mod onnx;
mod options;
mod overwrites;
mod profile;
mod progress;
