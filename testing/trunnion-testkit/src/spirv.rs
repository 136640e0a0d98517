//! Khronos's and LLVM's tools for SPIR-V, installed on first use. Their output is cached, and is
//! included in a pack in the same way as compiled modules.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::compile::cached;
use crate::{cache, conda, or_panic, temp_dir, try_stdout_of};

const KHRONOS: &[&str] = &["glslang=16.6.0", "spirv-tools=2026.4"];
const LLVM: &[&str] = &["clang-15=15.0.7", "llvm-spirv-15=15.0.5"];

/// Compiles a GLSL compute shader for Vulkan 1.1. Its entry point is `main`.
#[track_caller]
pub fn from_glsl(source: &str) -> Vec<u8> {
    build(KHRONOS, source, &["glslang --target-env vulkan1.1 -S comp source -o result"])
}

/// Compiles the source once for each of `kernels`, with `KERNEL_name` defined, and links the
/// results into one module with those entry points.
#[track_caller]
pub fn from_glsl_kernels(source: &str, kernels: &[&str]) -> Vec<u8> {
    let compile = "glslang --target-env vulkan1.1 -S comp --source-entrypoint main source";
    let each = kernels.iter().map(|name| format!("{compile} -DKERNEL_{name} -e {name} -o {name}"));
    let link = format!("spirv-link --target-env vulkan1.1 {} -o result", kernels.join(" "));
    let lines: Vec<_> = each.chain([link]).collect();
    build(KHRONOS, source, &lines.iter().map(String::as_str).collect::<Vec<_>>())
}

/// Compiles kernels in OpenCL C 2.0, for Level Zero.
#[track_caller]
pub fn from_opencl(source: &str) -> Vec<u8> {
    let clang = "clang-15 -target spir64 -x cl -cl-std=CL2.0 -Xclang -no-opaque-pointers -O1 \
        -Xclang -finclude-default-header -emit-llvm -c source -o bitcode";
    build(LLVM, source, &[clang, "llvm-spirv-15 --spirv-max-version=1.2 bitcode -o result"])
}

/// Assembles SPIR-V 1.3 from its text form, without validating it.
#[track_caller]
pub fn from_assembly(source: &str) -> Vec<u8> {
    build(KHRONOS, source, &["spirv-as --target-env spv1.3 source -o result"])
}

/// The text form of a module.
#[track_caller]
pub fn disassemble(module: &[u8]) -> String {
    or_panic(examine(module, "spirv-dis module"))
}

/// Validates a module for an `environment` such as `vulkan1.3` or `spv1.2`. The error is the output
/// of `spirv-val`.
pub fn validate(module: &[u8], environment: &str) -> Result<(), String> {
    examine(module, &format!("spirv-val --target-env {environment} module")).map(drop)
}

fn examine(module: &[u8], line: &str) -> Result<String, String> {
    let scratch = temp_dir();
    fs::write(scratch.path().join("module"), module).map_err(cache::at(scratch.path()))?;
    run(KHRONOS, line, scratch.path())
}

#[track_caller]
fn build(packages: &[&str], source: &str, lines: &[&str]) -> Vec<u8> {
    let key = cache::key(packages.iter().chain(lines).copied().chain([source]));
    let module = or_panic(cached(format!("{key}.spv"), &lines.join("; "), |draft| {
        let scratch = temp_dir();
        let directory = scratch.path();
        fs::write(directory.join("source"), source).map_err(cache::at(directory))?;
        lines.iter().try_for_each(|line| run(packages, line, directory).map(drop))?;
        fs::copy(directory.join("result"), draft).map(drop).map_err(cache::at(draft))
    }));
    or_panic(fs::read(&module).map_err(cache::at(&module)))
}

fn run(packages: &[&str], line: &str, directory: &Path) -> Result<String, String> {
    let mut words = line.split_whitespace();
    let program = conda(packages)?.join("bin").join(words.next().unwrap_or_default());
    try_stdout_of(Command::new(program).args(words).current_dir(directory))
}
