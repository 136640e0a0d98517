//! NVIDIA's assembler, which checks PTX without a GPU.

use std::fs;
use std::process::Command;

use crate::{cached_dir, install, or_panic, python, stdout_of, temp_dir};

const PACKAGE: &str = "nvidia-cuda-nvcc-cu12==12.9.86";

/// Panics unless `code` assembles for `architecture` without a warning.
#[track_caller]
pub fn assemble(code: &[u8], architecture: &str) {
    or_panic(install());
    let package = or_panic(cached_dir("ptxas", &[PACKAGE], |directory| {
        let pip = ["-m", "pip", "install", "--quiet", "--no-deps", PACKAGE, "--target"];
        stdout_of(python().args(pip).arg(directory));
        Ok(())
    }));
    let directory = temp_dir();
    fs::write(directory.path().join("in.ptx"), code).expect("a writable temporary directory");
    let flags = ["--warning-as-error", "-arch", architecture, "in.ptx"];
    let assembler = package.join("nvidia/cuda_nvcc/bin/ptxas");
    stdout_of(Command::new(assembler).args(flags).current_dir(&directory));
}
