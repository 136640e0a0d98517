//! Generates `trunnion-sys`'s declarations from the vendor's packaged headers.

use std::fs;
use std::process::Command;

use crate::{Result, root, run};

const HEADERS: &str = "nvidia-cuda-runtime-cu12==12.9.79";
const PARSER: &str = "libclang==18.1.1";
const OUTPUT: &str = "crates/trunnion-sys/src/cuda/generated.rs";

/// The symbols, as the header's macros rename them.
const FUNCTIONS: &str = "
    cuInit cuGetErrorName cuGetErrorString cuThreadExchangeStreamCaptureMode
    cuDeviceGet cuDeviceGetAttribute cuDeviceGetCount cuDeviceGetName cuDeviceTotalMem_v2
    cuDevicePrimaryCtxRetain cuDevicePrimaryCtxRelease_v2 cuCtxPushCurrent_v2 cuCtxPopCurrent_v2
    cuMemAlloc_v2 cuMemAllocManaged cuMemFree_v2 cuMemHostAlloc cuMemFreeHost cuMemGetInfo_v2
    cuModuleLoadDataEx cuModuleUnload cuModuleGetFunction cuFuncSetAttribute
    cuStreamCreate cuStreamDestroy_v2 cuStreamQuery cuStreamSynchronize
    cuEventCreate cuEventDestroy_v2 cuEventRecord cuEventQuery cuEventSynchronize
    cuLaunchKernel cuMemcpyAsync cuMemsetD8Async cuMemsetD16Async cuMemsetD32Async
    cuGraphCreate cuGraphDestroy cuGraphAddEmptyNode cuGraphAddKernelNode_v2
    cuGraphInstantiateWithFlags cuGraphExecDestroy cuGraphExecKernelNodeSetParams_v2 cuGraphLaunch";

/// Flags that the functions take as plain integers.
const FLAGS: &str = "CUstream_flags|CUevent_flags|CUmemAttach_flags|CU_MEMHOSTALLOC_.*";

/// All that `cuda.h` needs of a C library, so that the result does not depend on this machine's.
const C_HEADERS: [(&str, &str); 2] = [
    ("stdlib.h", "typedef __SIZE_TYPE__ size_t;"),
    ("stdint.h", "typedef __UINT32_TYPE__ uint32_t; typedef __UINT64_TYPE__ uint64_t;"),
];

pub fn generate() -> Result {
    trunnion_testkit::install()?;
    let scratch = trunnion_testkit::temp_dir();
    let folder = scratch.path();
    let mut pip = trunnion_testkit::python();
    pip.args(["-m", "pip", "install", "--quiet", "--no-deps", HEADERS, PARSER, "--target"]);
    run(pip.arg(folder))?;
    for (name, text) in C_HEADERS {
        fs::write(folder.join(name), text)?;
    }
    // SAFETY: this program has one thread.
    unsafe { std::env::set_var("LIBCLANG_PATH", folder.join("clang/native")) };

    let bindings = bindgen::builder()
        .header(folder.join("nvidia/cuda_runtime/include/cuda.h").to_string_lossy())
        .detect_include_paths(false)
        .clang_args(["--target=x86_64-unknown-linux-gnu", "-nostdinc"])
        .clang_arg(format!("-I{}", folder.display()))
        .allowlist_function(FUNCTIONS.split_whitespace().collect::<Vec<_>>().join("|"))
        .allowlist_item(FLAGS)
        .generate_comments(false)
        .prepend_enum_name(false)
        .merge_extern_blocks(true)
        .use_core()
        .disable_header_comment()
        .formatter(bindgen::Formatter::Prettyplease)
        .generate()?;
    // The functions become the fields of a table, and so are not linked.
    let code = bindings.to_string().replace("unsafe extern \"C\" {", "crate::table::table! {");
    let output = root().join(OUTPUT);
    fs::write(&output, format!("// Made by `cargo xtask bindings` from {HEADERS}.\n\n{code}"))?;
    run(Command::new("rustfmt").arg("--edition=2024").arg(output))
}
