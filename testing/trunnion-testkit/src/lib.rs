//! Shared tools and fixtures for trunnion's tests: the pinned compiler and Python, the workloads, a
//! counting allocator, and a way to run one test body on every device.
//!
//! Most functions here panic when they fail, since their callers are tests.
//!
//! # The cache
//!
//! The tools are installed on first use. They, and everything that they build, are cached in
//! `$XDG_CACHE_HOME/trunnion` or `~/.cache/trunnion`. That directory is safe to delete.
//!
//! With `TRUNNION_COMPILER_RELEASE=3.11.0`, [`compile`] installs and uses that release.
//!
//! # Packs
//!
//! `cargo xtask pack` copies test binaries into a *pack*: a directory that runs on a GPU machine
//! which has no compiler. So a test must not read the checkout at run time. Embed its sources with
//! `include_str!`, and start the CLI with [`workspace_binary`].
//!
//! A pack contains only the modules that the tests compiled on the machine that built the pack. So
//! a test must not compile a source only when a CUDA device is present.
//!
//! | variable | effect |
//! | --- | --- |
//! | `TRUNNION_COLLECT=DIR` | [`compile`] copies each module to `DIR`, and also compiles each CPU source for CUDA |
//! | `TRUNNION_PREBUILT=DIR` | nothing is installed: modules, workloads and tools come from `DIR`, and Python from `PATH` |
//! | `TRUNNION_REQUIRE_DEVICES=cuda,...` | these devices are not [hidden](gpu_hiding_variables), and their tests fail instead of being ignored if a device is absent |
//! | `CI` | the CPU devices are required in the same way |

mod allocator;
pub mod amd;
mod cache;
mod compile;
mod conda;
mod debian;
mod devices;
mod fork;
pub mod level_zero;
mod markdown;
pub mod mpi;
mod own_process;
pub mod ptx;
pub mod spirv;
mod tools;
mod visibility;
pub mod vulkan;
mod workloads;

use std::process::Command;

pub use allocator::{Allocations, CountingAllocator};
pub use compile::{Target, assemble, compile};
pub use conda::{cached_dir, conda};
pub use debian::debian;
pub use devices::{DEVICES, Devices, run_tests};
pub use fork::in_forked_child;
pub use libtest_mimic::{self, Trial};
pub use markdown::rust_blocks;
pub use own_process::{in_own_process, wait_for_other_threads_to_sleep};
pub use tempfile::TempDir;
pub use tools::{install, python, run_python, tool, workspace_binary};
pub use visibility::{gpu_hiding_variables, has_software_gpu};
pub use workloads::{WORKLOADS, Workload, has_workload, suite_dir, workload, workload_dir};

/// Creates an empty directory, which is removed when the value is dropped.
pub fn temp_dir() -> TempDir {
    tempfile::Builder::new().prefix("trunnion-").tempdir().expect("a temporary directory")
}

/// Runs `command` and returns its standard output. Panics with all of its output if it fails.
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
