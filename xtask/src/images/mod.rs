//! Builds the kernels of the example and of the conformance suite, whose images are checked in.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use trunnion_testkit::amd::CLANG;
use trunnion_testkit::spirv::{from_glsl_kernels, from_opencl};
use trunnion_testkit::{conda, temp_dir};

use crate::{Result, root, run};

/// Only for `clang-offload-bundler`. There is no such package for the compiler's own version.
const BUNDLER: [&str; 1] = ["clang-tools=22.1.0"];
const NVCC: [&str; 1] = ["cuda-nvcc-impl=12.9.86"];

const EXAMPLE: &str = "crates/trunnion/examples/jacobi";
const SUITE: &str = "testing/trunnion-conformance/tests/conformance/own";

const CLANG_FLAGS: &str = "--offload-device-only -nogpuinc -nogpulib -fno-ident -fuse-cuid=none \
    -O2 -Wall -Wextra -Werror";

/// An old chip and an old version of PTX, so that any driver takes it.
const PTX: &str = "-x cuda --offload-arch=sm_60 --cuda-feature=+ptx70 -S";
const HIP: &str = "-x hip -mcode-object-version=5";
const CHIPS: &str = "--offload-arch=gfx1100,gfx942";
const COMPRESSED: &str = "--offload-compress";
const UNBUNDLED: &str = "--no-gpu-bundle-output";

/// Each image's folder, name and flags.
const BY_CLANG: [(&str, &str, &[&str]); 7] = [
    (EXAMPLE, "kernels.ptx", &[PTX]),
    (EXAMPLE, "kernels.hipfb", &[HIP, CHIPS]),
    (SUITE, "kernels.ptx", &[PTX]),
    (SUITE, "kernels.hipfb", &[HIP, CHIPS]),
    (SUITE, "compressed.hipfb", &[HIP, CHIPS, COMPRESSED]),
    (SUITE, "gfx1100.hsaco", &[HIP, UNBUNDLED, "--offload-arch=gfx1100"]),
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
    for (folder, kernels) in SHADERS {
        let source = fs::read_to_string(root().join(folder).join("kernels.comp"))?;
        let module = from_glsl_kernels(&source, kernels);
        fs::write(root().join(folder).join("images/shaders.spv"), module)?;
    }
    for folder in [EXAMPLE, SUITE].map(|folder| root().join(folder)) {
        let module = from_opencl(&fs::read_to_string(folder.join("kernels.cl"))?);
        fs::write(folder.join("images/opencl.spv"), module)?;
    }
    for (folder, name, flags) in BY_CLANG {
        build_one(clang(flags)?, folder, &checked_in(folder, name))?;
    }
    let nvcc = conda(&NVCC)?.join("bin/nvcc");
    for (name, flags) in BY_NVCC {
        let mut compile = Command::new(&nvcc);
        compile.args(flags.split_whitespace());
        build_one(compile, SUITE, &checked_in(SUITE, name))?;
    }
    Ok(())
}

/// Fills a folder with the conformance suite's images for any one of AMD's chips.
pub fn build_for_amd(chip: &str, folder: &Path) -> Result {
    let chip = format!("--offload-arch={chip}");
    let forms =
        [("kernels.hipfb", ""), ("compressed.hipfb", COMPRESSED), ("kernels.hsaco", UNBUNDLED)];
    for (name, form) in forms {
        build_one(clang(&[HIP, &chip, form])?, SUITE, &folder.join(name))?;
    }
    Ok(())
}

fn clang(flags: &[&str]) -> Result<Command> {
    let tools = conda(&CLANG)?.join("bin");
    let mut compile = Command::new(tools.join("clang-22"));
    compile.arg("-B").arg(tools).arg("-B").arg(conda(&BUNDLER)?.join("bin"));
    compile.args(flags.iter().chain([&CLANG_FLAGS]).flat_map(|some| some.split_whitespace()));
    compile.arg("-include").arg(root().join("xtask/src/images/builtins.h"));
    Ok(compile)
}

fn checked_in(folder: &str, name: &str) -> PathBuf {
    root().join(folder).join("images").join(name)
}

fn build_one(mut compile: Command, folder: &str, image: &Path) -> Result {
    let scratch = temp_dir();
    let built = scratch.path().join(image.file_name().unwrap_or_default());
    run(compile.current_dir(root().join(folder)).arg("kernels.cu").arg("-o").arg(&built))?;
    // Not a copy, which would keep the linker's permission to execute.
    Ok(fs::write(image, fs::read(built)?)?)
}
