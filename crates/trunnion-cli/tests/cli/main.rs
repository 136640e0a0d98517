//! The binary as its users meet it, on the CPU.

mod appends;
mod bench;
mod check;
mod compat;
mod compile;
mod completions;
mod errors;
mod faults;
mod files;
mod flagfiles;
mod inspect;
mod interrupts;
mod limits;
mod modes;
mod names;
mod options;
mod ordinary;
mod overwrites;
mod peer;
mod profile;
mod progress;
mod scene;
