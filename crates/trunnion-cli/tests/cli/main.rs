//! The binary as its users meet it, on the CPU.

mod bench;
mod check;
mod compile;
mod completions;
mod errors;
mod faults;
mod files;
mod flagfiles;
mod inspect;
mod peer;
mod progress;
mod scene;
