//! Builds the kernels of the example and of the conformance suite. The images are checked in.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use trunnion_testkit::amd::CLANG;
use trunnion_testkit::spirv::{from_glsl_kernels, from_opencl};
use trunnion_testkit::{conda, temp_dir};

use crate::{Result, root, run};

/// Provides `clang-offload-bundler`. conda-forge lacks this package for the version in [`CLANG`].
const BUNDLER: [&str; 1] = ["clang-tools=22.1.0"];
const NVCC: [&str; 1] = ["cuda-nvcc-impl=12.9.86"];

const EXAMPLE: &str = "crates/trunnion/examples/jacobi";
const SUITE: &str = "testing/trunnion-conformance/tests/conformance/user_kernels";

const CLANG_FLAGS: &str = "--offload-device-only -nogpuinc -nogpulib -fno-ident -fuse-cuid=none \
    -O2 -Wall -Wextra -Werror";

/// An old architecture and an old version of PTX, so that every CUDA driver accepts the image.
const PTX: &str = "-x cuda --offload-arch=sm_60 --cuda-feature=+ptx70 -S";
const HIP: &str = "-x hip -mcode-object-version=5";
const ARCHITECTURES: &str = "--offload-arch=gfx1100,gfx1201,gfx942";
const COMPRESSED: &str = "--offload-compress";
const UNBUNDLED: &str = "--no-gpu-bundle-output";

/// Each image's directory, name and flags.
const BY_CLANG: [(&str, &str, &[&str]); 8] = [
    (EXAMPLE, "kernels.ptx", &[PTX]),
    (EXAMPLE, "kernels.hipfb", &[HIP, ARCHITECTURES]),
    (SUITE, "kernels.ptx", &[PTX]),
    (SUITE, "kernels.hipfb", &[HIP, ARCHITECTURES]),
    (SUITE, "compressed.hipfb", &[HIP, ARCHITECTURES, COMPRESSED]),
    (SUITE, "gfx1100.hsaco", &[HIP, UNBUNDLED, "--offload-arch=gfx1100"]),
    (SUITE, "gfx1201.hsaco", &[HIP, UNBUNDLED, "--offload-arch=gfx1201"]),
    (SUITE, "gfx942.hsaco", &[HIP, UNBUNDLED, "--offload-arch=gfx942"]),
];

/// Both layouts of a cubin, and each way to pack a fatbin.
const BY_NVCC: [(&str, &str); 5] = [
    ("sm_80.cubin", "-cubin -arch=sm_80"),
    ("sm_100.cubin", "-cubin -arch=sm_100"),
    ("plain.fatbin", "-fatbin --compress-mode=none -gencode=arch=compute_75,code=compute_75"),
    ("lz4.fatbin", "-fatbin --compress-mode=speed -Xfatbin=-compress-all -arch=sm_80"),
    (
        "zstd.fatbin",
        "-fatbin --compress-mode=size -Xfatbin=-compress-all \
         -gencode=arch=compute_80,code=[sm_80,sm_86,compute_80] -gencode=arch=compute_90a,code=sm_90a",
    ),
];

const SHADERS: [(&str, &[&str]); 2] =
    [(EXAMPLE, &["sweep", "differ", "reduce"]), (SUITE, &["echo", "place", "advance", "reverse"])];

pub fn build() -> Result {
    for (directory, kernels) in SHADERS {
        let source = fs::read_to_string(root().join(directory).join("kernels.comp"))?;
        let module = from_glsl_kernels(&source, kernels);
        fs::write(root().join(directory).join("images/shaders.spv"), module)?;
    }
    for directory in [EXAMPLE, SUITE].map(|directory| root().join(directory)) {
        let module = from_opencl(&fs::read_to_string(directory.join("kernels.cl"))?);
        fs::write(directory.join("images/opencl.spv"), module)?;
    }
    for (directory, name, flags) in BY_CLANG {
        build_one(clang(flags)?, directory, &checked_in(directory, name))?;
    }
    let nvcc = conda(&NVCC)?.join("bin/nvcc");
    for (name, flags) in BY_NVCC {
        let mut compile = Command::new(&nvcc);
        compile.args(flags.split_whitespace());
        build_one(compile, SUITE, &checked_in(SUITE, name))?;
    }
    Ok(())
}

/// Builds the conformance suite's images for one AMD architecture, into `directory`.
pub fn build_for_amd(architecture: &str, directory: &Path) -> Result {
    let architecture = format!("--offload-arch={architecture}");
    let forms =
        [("kernels.hipfb", ""), ("compressed.hipfb", COMPRESSED), ("kernels.hsaco", UNBUNDLED)];
    for (name, form) in forms {
        build_one(clang(&[HIP, &architecture, form])?, SUITE, &directory.join(name))?;
    }
    Ok(())
}

fn clang(flags: &[&str]) -> Result<Command> {
    let tools = conda(&CLANG)?.join("bin");
    let mut compile = Command::new(tools.join("clang-22"));
    compile.arg("-B").arg(tools).arg("-B").arg(conda(&BUNDLER)?.join("bin"));
    compile.args(flags.iter().chain([&CLANG_FLAGS]).flat_map(|group| group.split_whitespace()));
    compile.arg("-include").arg(root().join("xtask/src/images/builtins.h"));
    Ok(compile)
}

fn checked_in(directory: &str, name: &str) -> PathBuf {
    root().join(directory).join("images").join(name)
}

fn build_one(mut compile: Command, directory: &str, image: &Path) -> Result {
    let scratch = temp_dir();
    let built = scratch.path().join(image.file_name().unwrap_or_default());
    run(compile.current_dir(root().join(directory)).arg("kernels.cu").arg("-o").arg(&built))?;
    // `fs::copy` would keep the executable permission that the linker sets.
    Ok(fs::write(image, fs::read(built)?)?)
}
