//! Source text to cached modules.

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
    /// AMD's gfx1100, or a real GPU's [chip](amd::chip), through HIP.
    Hip,
    /// The same, through HSA.
    Amdgpu,
    /// AMD's gfx942, through HIP.
    HipGfx942,
    /// AMD's gfx942, through HSA.
    AmdgpuGfx942,
    /// Portable Vulkan, where i64 becomes i32.
    Vulkan,
    /// No device flags: for code that runs only in the VM, or to give all the flags yourself.
    Vm,
}

impl Target {
    /// The target whose modules `device`, such as `local-sync` or `cuda:0`, runs. For AMD's,
    /// that follows [`amd::chip`].
    #[track_caller]
    pub fn for_device(device: &str) -> Self {
        match device.split_once(':').map_or(device, |(driver, _)| driver) {
            "cpu" | "local-sync" | "local-task" => Self::Cpu,
            "cuda" => Self::Cuda,
            "hip" if amd::chip() == "gfx942" => Self::HipGfx942,
            "amdgpu" if amd::chip() == "gfx942" => Self::AmdgpuGfx942,
            "hip" => Self::Hip,
            "amdgpu" => Self::Amdgpu,
            "level-zero" | "vulkan" => Self::Vulkan,
            _ => panic!("no compiler target is known for the device {device:?}"),
        }
    }

    /// Its name in `scripts/targets.txt`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::CpuGeneric => "cpu-generic",
            Self::Cuda => "cuda",
            Self::Hip => "hip",
            Self::Amdgpu => "amdgpu",
            Self::HipGfx942 => "hip-gfx942",
            Self::AmdgpuGfx942 => "amdgpu-gfx942",
            Self::Vulkan => "vulkan",
            Self::Vm => "vm",
        }
    }

    /// The flags that select it in `iree-compile`.
    pub fn flags(self) -> Vec<&'static str> {
        let rows = TARGETS.lines().map(str::split_whitespace);
        let own = rows.filter_map(|mut row| (row.next() == Some(self.name())).then_some(row));
        let for_this_chip = |flag| match flag {
            "--iree-rocm-target=gfx1100" => amd::flag_for_other_chip().unwrap_or(flag),
            _ => flag,
        };
        own.flatten().map(for_this_chip).collect()
    }
}

/// Compiles MLIR text with `iree-compile`, and returns the cached output, which is not to be
/// changed. Panics, with the compiler's message, if it fails.
#[track_caller]
pub fn compile(source: &str, target: Target, extra_flags: &[&str]) -> PathBuf {
    let compile_for = |target: Target| {
        translate("iree-compile", source, &[&target.flags(), extra_flags].concat(), "-o=")
    };
    let module = or_panic(compile_for(target));
    if target == Target::Cpu && collection().is_some() {
        // A test of the CPU alone may use what CUDA lacks.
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

fn collection() -> Option<PathBuf> {
    cache::folder_from_env("TRUNNION_COLLECT")
}

fn translate(program: &str, source: &str, flags: &[&str], output: &str) -> Result<PathBuf, String> {
    let key = cache::key([&*tools::compiler_pin(), program, source].iter().chain(flags).copied());
    let recipe = format!("{program} {}", flags.join(" "));
    cached(format!("{key}.vmfb"), &recipe, |draft| run(program, source, flags, output, draft))
}

/// The file `name` in the cache or the pack, which `make` writes if need be.
pub(crate) fn cached(
    name: String,
    recipe: &str,
    make: impl FnOnce(&Path) -> Result<(), String>,
) -> Result<PathBuf, String> {
    if let Some(folder) = cache::prebuilt() {
        let module = folder.join(name);
        return module.is_file().then(|| module.clone()).ok_or_else(|| {
            format!(
                "{} was not packed ({recipe}). Pack again, and see that the test also \
                 compiles this source on a machine that has only a CPU.",
                module.display()
            )
        });
    }
    let module = cache::root()?.join("modules").join(&name);
    if !module.is_file() {
        cache::write_atomically(&module, make)?;
    }
    if let Some(folder) = collection() {
        let copy = |draft: &Path| fs::copy(&module, draft).map(drop).map_err(cache::at(draft));
        cache::write_atomically(&folder.join(name), copy)?;
    }
    Ok(module)
}

fn run(program: &str, source: &str, flags: &[&str], output: &str, to: &Path) -> Result<(), String> {
    // The source's path ends up in the module, so it is the same relative one each time.
    const SOURCE: &str = "source.mlir";
    let scratch = temp_dir();
    fs::write(scratch.path().join(SOURCE), source).map_err(cache::at(scratch.path()))?;
    let mut command = tool(program);
    command.current_dir(&scratch).args(flags).arg(format!("{output}{}", to.display())).arg(SOURCE);
    try_stdout_of(&mut command).map(drop)
}
