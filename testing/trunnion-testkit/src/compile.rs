//! Compiles source text to modules, and caches them.

use std::fs;
use std::path::{Path, PathBuf};

use crate::{amd, cache, or_panic, temp_dir, tool, tools, try_stdout_of};

const TARGETS: &str = include_str!("../scripts/targets.txt");

/// What a module is compiled for. `scripts/targets.txt` has the flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Target {
    /// x86-64-v3.
    Cpu,
    /// Any x86-64 processor.
    CpuGeneric,
    /// NVIDIA's sm_80 and later.
    Cuda,
    /// AMD's gfx1100, or a real GPU's [architecture](amd::chip), through HIP.
    Hip,
    /// AMD's gfx1100, or a real GPU's [architecture](amd::chip), through HSA.
    Amdgpu,
    /// AMD's gfx942, through HIP.
    HipGfx942,
    /// AMD's gfx942, through HSA.
    AmdgpuGfx942,
    /// AMD's gfx1201, through HIP.
    HipGfx1201,
    /// AMD's gfx1201, through HSA.
    AmdgpuGfx1201,
    /// Portable Vulkan, where i64 becomes i32.
    Vulkan,
    /// No device flags: for code that runs only in the VM, or when the test passes all flags.
    Vm,
}

impl Target {
    /// The target to compile for to run on `device`, such as `local-sync` or `cuda:0`. For an AMD
    /// device, the target depends on [`amd::chip`].
    #[track_caller]
    pub fn for_device(device: &str) -> Self {
        match device.split_once(':').map_or(device, |(driver, _)| driver) {
            "cpu" | "local-sync" | "local-task" => Self::Cpu,
            "cuda" => Self::Cuda,
            "hip" if amd::chip() == "gfx942" => Self::HipGfx942,
            "amdgpu" if amd::chip() == "gfx942" => Self::AmdgpuGfx942,
            "hip" if amd::chip() == "gfx1201" => Self::HipGfx1201,
            "amdgpu" if amd::chip() == "gfx1201" => Self::AmdgpuGfx1201,
            "hip" => Self::Hip,
            "amdgpu" => Self::Amdgpu,
            "level-zero" | "vulkan" => Self::Vulkan,
            _ => panic!("no compiler target is known for the device {device:?}"),
        }
    }

    /// The target's name in `scripts/targets.txt`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::CpuGeneric => "cpu-generic",
            Self::Cuda => "cuda",
            Self::Hip => "hip",
            Self::Amdgpu => "amdgpu",
            Self::HipGfx942 => "hip-gfx942",
            Self::AmdgpuGfx942 => "amdgpu-gfx942",
            Self::HipGfx1201 => "hip-gfx1201",
            Self::AmdgpuGfx1201 => "amdgpu-gfx1201",
            Self::Vulkan => "vulkan",
            Self::Vm => "vm",
        }
    }

    /// The flags that select the target in `iree-compile`.
    pub fn flags(self) -> Vec<&'static str> {
        let rows = TARGETS.lines().map(str::split_whitespace);
        let flags = rows.filter_map(|mut row| (row.next() == Some(self.name())).then_some(row));
        let for_this_gpu = |flag| match flag {
            "--iree-rocm-target=gfx1100" => amd::flag_for_unlisted_architecture().unwrap_or(flag),
            _ => flag,
        };
        flags.flatten().map(for_this_gpu).collect()
    }
}

/// Compiles MLIR text with `iree-compile`, and returns the path of the cached module, which the
/// caller must not modify. Panics with the compiler's message if compilation fails.
#[track_caller]
pub fn compile(source: &str, target: Target, extra_flags: &[&str]) -> PathBuf {
    let compile_for = |target: Target| {
        translate("iree-compile", source, &[&target.flags(), extra_flags].concat(), "-o=")
    };
    let module = or_panic(compile_for(target));
    if target == Target::Cpu && collection().is_some() {
        // This may fail harmlessly: a CPU-only test can use features that CUDA lacks.
        if let Err(error) = compile_for(Target::Cuda) {
            eprintln!("not collected for CUDA: {error}");
        }
    }
    module
}

/// Assembles VM assembly with `iree-as-module`, and is otherwise like [`compile`].
#[track_caller]
pub fn assemble(source: &str) -> PathBuf {
    or_panic(translate("iree-as-module", source, &[], "--output="))
}

/// The directory into which `cargo xtask pack` collects the modules that the tests compile.
fn collection() -> Option<PathBuf> {
    cache::dir_from_env("TRUNNION_COLLECT")
}

fn translate(program: &str, source: &str, flags: &[&str], output: &str) -> Result<PathBuf, String> {
    let key = cache::key([&*tools::compiler_pin(), program, source].iter().chain(flags).copied());
    let recipe = format!("{program} {}", flags.join(" "));
    cached(format!("{key}.vmfb"), &recipe, |draft| run(program, source, flags, output, draft))
}

/// The path of the file `name` in the pack or in the cache. Calls `make` if the cache lacks the
/// file. `recipe` describes the file in the error for a pack that lacks it.
pub(crate) fn cached(
    name: String,
    recipe: &str,
    make: impl FnOnce(&Path) -> Result<(), String>,
) -> Result<PathBuf, String> {
    if let Some(directory) = cache::prebuilt() {
        let module = directory.join(name);
        return module.is_file().then(|| module.clone()).ok_or_else(|| {
            format!(
                "{} was not packed ({recipe}). Pack again, and make sure that the test also \
                 compiles this source on a machine that has only a CPU.",
                module.display()
            )
        });
    }
    let module = cache::root()?.join("modules").join(&name);
    if !module.is_file() {
        cache::write_atomically(&module, make)?;
    }
    if let Some(directory) = collection() {
        let copy = |draft: &Path| fs::copy(&module, draft).map(drop).map_err(cache::at(draft));
        cache::write_atomically(&directory.join(name), copy)?;
    }
    Ok(module)
}

fn run(program: &str, source: &str, flags: &[&str], output: &str, to: &Path) -> Result<(), String> {
    // The module records the source's path, so a fixed relative path keeps the output reproducible.
    const SOURCE: &str = "source.mlir";
    let scratch = temp_dir();
    fs::write(scratch.path().join(SOURCE), source).map_err(cache::at(scratch.path()))?;
    let mut command = tool(program);
    command.current_dir(&scratch).args(flags).arg(format!("{output}{}", to.display())).arg(SOURCE);
    try_stdout_of(&mut command).map(drop)
}
