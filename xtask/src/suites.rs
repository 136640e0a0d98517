//! Other projects' test suites. `docs/compatibility.md` describes them.

use trunnion_testkit::{DEVICES, Target, conda, suite_folder};

use crate::{Result, cargo, run, script};

/// Becomes `scripts/suites/NAME`, with a fresh `trunnion` and the compiler's target for the device.
pub fn start(name: &str, args: &[&str]) -> Result {
    let words: Vec<_> = args.iter().flat_map(|arg| arg.splitn(2, '=')).collect();
    let device = words.windows(2).rfind(|pair| pair[0] == "--device");
    let driver = device.and_then(|pair| pair[1].split(':').next()).unwrap_or("local-task");
    if !DEVICES.contains(&driver) {
        return Err(format!("--device={driver} is none of {}", DEVICES.join(", ")).into());
    }
    run(&mut cargo("build --quiet --locked --package trunnion-cli"))?;
    // `cargo xtask` is built with the same profile, into the same folder.
    let trunnion = std::env::current_exe()?.with_file_name("trunnion");
    let defaults = [
        format!("--folder={}", suite_folder()?.display()),
        format!("--trunnion={}", trunnion.display()),
        format!("--target={}", Target::for_device(driver).name()),
    ];
    let defaults = defaults.each_ref().map(String::as_str);
    script(&format!("suites.{name}"), &[&defaults, args].concat())
}

/// The reference for the real models. PyPI's `torch` would bring gigabytes of CUDA with it.
const TORCH: [&str; 5] =
    ["python=3.12", "pytorch-cpu=2.10.0", "transformers=5.17.0", "onnx=1.21.0", "onnxscript=0.5.6"];

/// The same for `real_models`, which also needs PyTorch and the `generate` example.
pub fn real_models(args: &[&str]) -> Result {
    let torch = format!("--torch={}", conda(&TORCH)?.join("bin/python").display());
    run(&mut cargo("build --quiet --locked --package trunnion --example generate"))?;
    let example = std::env::current_exe()?.with_file_name("examples").join("generate");
    start("real_models", &[&[&*torch, &format!("--example={}", example.display())], args].concat())
}
