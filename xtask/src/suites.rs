//! Other projects' test suites. `docs/compatibility.md` describes them.

use std::path::PathBuf;

use trunnion_testkit::{DEVICES, Target, conda, suite_dir};

use crate::{Result, cargo, exec_script, run};

/// The packages that export real models and compute their expected results. They come from
/// conda-forge, because PyPI's `torch` depends on gigabytes of CUDA libraries.
const TORCH: [&str; 7] = [
    "python=3.12",
    "pytorch-cpu=2.10.0",
    "torchvision=0.25.0",
    "transformers=5.17.0",
    "onnx=1.21.0",
    "onnxscript=0.5.6",
    "gguf=0.17.1",
];

/// Installs [`TORCH`], and returns its Python.
pub fn torch_python() -> Result<PathBuf> {
    Ok(conda(&TORCH)?.join("bin/python"))
}

/// Returns the flag that names [`torch_python`] to a script.
pub fn torch_flag() -> Result<String> {
    Ok(format!("--torch={}", torch_python()?.display()))
}

/// Like [`exec_onnx`], for a suite that runs IREE's compiler itself. Its default target matches the
/// `--device` in `args`.
pub fn exec(name: &str, args: &[String]) -> Result {
    let words: Vec<_> = args.iter().flat_map(|arg| arg.splitn(2, '=')).collect();
    let device = words.windows(2).rfind(|pair| pair[0] == "--device");
    let driver = device.and_then(|pair| pair[1].split(':').next()).unwrap_or("local-task");
    if !DEVICES.contains(&driver) {
        return Err(format!("--device={driver} is not one of {}", DEVICES.join(", ")).into());
    }
    let target = format!("--target={}", Target::for_device(driver).name());
    exec_onnx(name, &[&[target], args].concat())
}

/// Builds the CLI, and replaces this process with `scripts/suites/NAME`, which tests that binary by
/// default.
pub fn exec_onnx(name: &str, args: &[String]) -> Result {
    run(&mut cargo("build --quiet --locked --package trunnion-cli"))?;
    // xtask is built with the same profile as the CLI, and so into the same directory.
    let trunnion = std::env::current_exe()?.with_file_name("trunnion");
    let defaults = [
        format!("--cache-dir={}", suite_dir()?.display()),
        format!("--trunnion={}", trunnion.display()),
    ];
    exec_script(&format!("suites.{name}"), &[&defaults, args].concat())
}

/// Like [`exec`], for the suite `real_models`, which also needs PyTorch and the `generate` example.
pub fn exec_real_models(args: &[String]) -> Result {
    let torch = torch_flag()?;
    run(&mut cargo("build --quiet --locked --package trunnion --example generate"))?;
    let example = std::env::current_exe()?.with_file_name("examples").join("generate");
    exec("real_models", &[&[torch, format!("--example={}", example.display())], args].concat())
}
