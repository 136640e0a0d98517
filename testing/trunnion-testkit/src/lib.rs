//! What trunnion's tests share: the pinned compiler and Python, the workloads, an allocator that
//! counts, and a way to run one test body on every device.
//!
//! Functions here panic when they fail, since their callers are tests.
//!
//! # Where things are kept
//!
//! The tools are installed on first use, and they and all that they build are cached in
//! `$XDG_CACHE_HOME/trunnion` or `~/.cache/trunnion`. It is safe to delete that folder.
//!
//! With `TRUNNION_COMPILER_RELEASE=3.11.0`, [`compile`] installs and uses that release.
//!
//! # Tests that travel
//!
//! A test binary can be carried to a GPU machine that has no compiler, so it must not read the
//! checkout at run time: embed sources with `include_str!`, and start the CLI with [`own_binary`].
//!
//! | variable | effect |
//! | --- | --- |
//! | `TRUNNION_COLLECT=DIR` | [`compile`] copies each result to `DIR`, and for the CPU also compiles the same source for CUDA |
//! | `TRUNNION_PREBUILT=DIR` | nothing is installed: modules, workloads and tools come from `DIR`, and Python from `PATH` |
//! | `TRUNNION_REQUIRE_DEVICES=cuda,...` | these devices fail, and are not ignored, when absent |
//! | `CI` | the same for the devices that need no hardware |
//!
//! Only what a test compiles on the collecting machine travels, so a source must not be compiled
//! solely inside a CUDA trial.

mod allocator;
mod alone;
pub mod amd;
mod cache;
mod compile;
mod conda;
mod debian;
mod devices;
mod fork;
pub mod level_zero;
mod markdown;
pub mod spirv;
mod tools;
pub mod vulkan;
mod workloads;

use std::process::Command;

pub use allocator::{Allocations, CountingAllocator};
pub use alone::{alone, let_other_threads_settle};
pub use compile::{Target, assemble, compile};
pub use conda::{cached_folder, conda};
pub use debian::debian;
pub use devices::{DEVICES, Devices, run_trials};
pub use fork::in_forked_child;
pub use libtest_mimic::{self, Trial};
pub use markdown::rust_blocks;
pub use tempfile::TempDir;
pub use tools::{install, own_binary, python, run_python, tool};
pub use workloads::{WORKLOADS, Workload, has_workload, suite_folder, workload, workload_folder};

/// A fresh folder, removed when the value is dropped.
pub fn temp_dir() -> TempDir {
    tempfile::Builder::new().prefix("trunnion-").tempdir().expect("a temporary folder")
}

/// Runs `command` and returns what it printed. Panics, with its output, unless it succeeds.
#[track_caller]
pub fn stdout_of(command: &mut Command) -> String {
    or_panic(try_stdout_of(command))
}

fn try_stdout_of(command: &mut Command) -> Result<String, String> {
    let output = command.output().map_err(|error| format!("cannot start {command:?}: {error}"))?;
    let stdout = String::from_utf8_lossy(&output.stdout);
    if output.status.success() {
        return Ok(stdout.into_owned());
    }
    let stderr = String::from_utf8_lossy(&output.stderr);
    Err(format!("{command:?} failed ({})\n{stdout}{stderr}", output.status))
}

/// Unlike `unwrap`, keeps the line breaks of a tool's message.
#[track_caller]
fn or_panic<T>(result: Result<T, String>) -> T {
    match result {
        Ok(value) => value,
        Err(message) => panic!("{message}"),
    }
}
