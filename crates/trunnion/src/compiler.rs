//! Runs IREE's compiler with the flags that suit a device.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use trunnion_hal::{ensure, error};

use crate::{Device, DeviceClass, DeviceInfo, Driver, Result};

/// What to ask pip for: the release whose modules we run.
const REQUIREMENT: &str = "iree-base-compiler[onnx]==3.14.0";

/// The compiler lacks many operators of the sets before this, so older models are upgraded.
const ONNX_OPSET: &str = "--opset-version=17";

/// The compiler fails on some later architectures, which all run code for this one.
const NEWEST_CUDA_TARGET: u32 = 80;

/// A message may quote a whole program, weights and all.
const MAX_MESSAGE_LINES: usize = 30;
const MAX_LINE_CHARACTERS: usize = 300;

/// Compiles ONNX and MLIR files into the contents of a [`Module`](crate::Module), by running IREE's
/// compiler, which is installed apart: `pip install 'iree-base-compiler[onnx]==3.14.0'`.
///
/// ```no_run
/// use trunnion::{Compiler, Device};
///
/// let module = Compiler::new().device(&Device::open("cuda")?).compile("model.onnx")?;
/// std::fs::write("model.vmfb", module)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "nothing is compiled until `compile` is called"]
pub struct Compiler {
    device: Option<DeviceInfo>,
    flags: Vec<String>,
    folder: Option<PathBuf>,
}

impl Compiler {
    /// The compiler that is on `PATH`, for the best device that is present: a GPU before the CPU.
    pub fn new() -> Self {
        Self::default()
    }

    /// The device to compile for. Code for the CPU uses all the features of this one.
    pub fn device(mut self, device: &Device) -> Self {
        self.device = Some(device.info().clone());
        self
    }

    /// More flags for `iree-compile`. One replaces our own of the same name.
    pub fn flags(mut self, flags: impl IntoIterator<Item: Into<String>>) -> Self {
        self.flags.extend(flags.into_iter().map(Into::into));
        self
    }

    /// The folder that has `iree-compile` and `iree-import-onnx`, in place of those on `PATH`.
    pub fn installed_in(mut self, folder: impl Into<PathBuf>) -> Self {
        self.folder = Some(folder.into());
        self
    }

    /// All the flags that `iree-compile` gets: those for the device, and then yours.
    pub fn all_flags(&self) -> Result<Vec<String>> {
        let mut flags = flags_for(&self.device.clone().map_or_else(best_device, Ok)?)?;
        flags.retain(|ours| self.flags.iter().all(|theirs| name_of(theirs) != name_of(ours)));
        flags.extend(self.flags.iter().cloned());
        Ok(flags)
    }

    /// Compiles a file whose name ends in `.onnx`, or one that `iree-compile` reads.
    pub fn compile(&self, source: impl AsRef<Path>) -> Result<Vec<u8>> {
        let source = source.as_ref();
        let compile = || {
            std::fs::metadata(source).map_err(|cause| error!(Io, "{cause}"))?;
            let flags = self.all_flags()?;
            let mut arguments: Vec<&OsStr> = flags.iter().map(AsRef::as_ref).collect();
            // So that a name which starts with a dash is no flag.
            let path = Path::new(".").join(source);
            let is_onnx = source.extension().is_some_and(|end| end.eq_ignore_ascii_case("onnx"));
            let imported = match is_onnx {
                true => self.run("iree-import-onnx", &[path.as_ref(), ONNX_OPSET.as_ref()], &[])?,
                false => Vec::new(),
            };
            arguments.push(if is_onnx { "-".as_ref() } else { path.as_ref() });
            let module = self.run("iree-compile", &arguments, &imported)?;
            ensure!(!module.is_empty(), InvalidArgument, "with {flags:?}, it gives no module");
            Ok(module)
        };
        compile()
            .map_err(|error| error.context(format_args!("cannot compile {}", source.display())))
    }

    /// Runs one of the compiler's programs, and gives what it wrote to stdout.
    fn run(&self, program: &str, arguments: &[&OsStr], input: &[u8]) -> Result<Vec<u8>> {
        let mut command = Command::new(self.folder.clone().unwrap_or_default().join(program));
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => {
                let place = self.folder.as_ref().map(|folder| format!("in {}", folder.display()));
                not_installed(&format!(
                    "{program} is not {}",
                    place.as_deref().unwrap_or("on PATH")
                ))
            }
            _ => error!(Io, "cannot start {program}: {cause}"),
        })?;
        let stdin = child.stdin.take();
        let output = std::thread::scope(|scope| {
            // If it stops reading, its own message says why.
            std::thread::Builder::new()
                .spawn_scoped(scope, || stdin.map(|mut pipe| pipe.write_all(input)))?;
            child.wait_with_output()
        });
        let output = output.map_err(|cause| error!(Io, "cannot run {program}: {cause}"))?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        let said = String::from_utf8_lossy(&output.stderr);
        if said.contains("No module named 'onnx'") {
            return Err(not_installed(&format!("{program} lacks the onnx package")));
        }
        Err(error!(Failed, "{program} failed ({}):\n{}", output.status, shortened(&said)))
    }
}

fn not_installed(finding: &str) -> crate::Error {
    error!(Unavailable, "{finding}; install IREE's compiler with: pip install '{REQUIREMENT}'")
}

fn name_of(flag: &str) -> &str {
    flag.split_once('=').map_or(flag, |(name, _)| name).trim_start_matches('-')
}

fn best_device() -> Result<DeviceInfo> {
    let mut best: Option<DeviceInfo> = None;
    let present = Driver::all().filter_map(|driver| driver.devices().ok()).flatten();
    for info in present.filter(|info| info.class != DeviceClass::Software) {
        // Nothing is better, and starting another vendor's library is slow.
        if info.class == DeviceClass::DiscreteGpu {
            return Ok(info);
        }
        best = best.into_iter().chain([info]).min_by_key(|info| info.class);
    }
    best.ok_or_else(|| error!(Unavailable, "there is no device here to compile for"))
}

fn flags_for(info: &DeviceInfo) -> Result<Vec<String>> {
    flags_for_chip(info.driver, &info.architecture)
        .ok_or_else(|| error!(Unsupported, "no flags are known for {}", info.name))
}

fn flags_for_chip(driver: &str, architecture: &str) -> Option<Vec<String>> {
    let (device, rest) = match driver {
        "local-task" | "local-sync" => {
            let backend = "--iree-hal-local-target-device-backends=llvm-cpu";
            ("local", vec![backend.into(), "--iree-llvmcpu-target-cpu=host".into()])
        }
        "cuda" => {
            let level: u32 = architecture.strip_prefix("sm_")?.parse().ok()?;
            ("cuda", vec![format!("--iree-cuda-target=sm_{}", level.min(NEWEST_CUDA_TARGET))])
        }
        "hip" | "amdgpu" => {
            // Code that states no features, such as `:xnack-`, runs with any.
            (driver, vec![format!("--iree-rocm-target={}", architecture.split(':').next()?)])
        }
        "vulkan" | "level-zero" => ("vulkan", vec!["--iree-input-demote-i64-to-i32".into()]),
        _ => return None,
    };
    Some([format!("--iree-hal-target-device={device}")].into_iter().chain(rest).collect())
}

/// The start and the end of a long message: a compiler gives its reason first, and Python last.
fn shortened(message: &str) -> String {
    let clip = |line: &str| match line.char_indices().nth(MAX_LINE_CHARACTERS) {
        Some((end, _)) => format!("{}...", &line[..end]),
        None => line.into(),
    };
    let mut lines: Vec<_> = message.trim_end().lines().collect();
    if lines.len() > MAX_MESSAGE_LINES {
        lines.splice(MAX_MESSAGE_LINES - 6..lines.len() - 5, ["..."]);
    }
    lines.into_iter().map(clip).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_gets_the_newest_target_that_it_runs() {
        let target = |driver, chip| flags_for_chip(driver, chip).unwrap().pop().unwrap();
        assert_eq!(target("cuda", "sm_75"), "--iree-cuda-target=sm_75");
        assert_eq!(target("cuda", "sm_90"), "--iree-cuda-target=sm_80");
        assert_eq!(target("cuda", "sm_120"), "--iree-cuda-target=sm_80");
        assert_eq!(target("amdgpu", "gfx942:sramecc+:xnack-"), "--iree-rocm-target=gfx942");
    }

    #[test]
    fn every_driver_has_flags() {
        assert!(Driver::all().all(|driver| flags_for_chip(driver.name(), "sm_80").is_some()));
    }

    #[test]
    fn a_long_message_keeps_its_two_ends() {
        let message = format!("first\n{}\n{}last\n", "é".repeat(9999), "middle\n".repeat(999));
        let short = shortened(&message);
        assert!(short.starts_with("first\né") && short.ends_with("\nlast") && short.len() < 1000);
    }
}
