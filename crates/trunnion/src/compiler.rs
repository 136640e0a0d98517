//! Runs IREE's compiler with the flags that suit a device.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use trunnion_compile as compile;
use trunnion_hal::error;

use crate::{Device, DeviceClass, DeviceInfo, Driver, Error, ErrorKind, Result};

/// Compiles ONNX and MLIR files into `.vmfb` bytes, which [`Module`](crate::Module) loads.
///
/// This type runs IREE's compiler, which must be installed separately:
/// `pip install 'iree-base-compiler==3.14.0'`.
///
/// # Examples
///
/// ```no_run
/// use trunnion::{Compiler, Device};
///
/// let device = Device::open("cuda")?;
/// let vmfb = Compiler::new().device(&device).compile("model.onnx")?;
/// std::fs::write("model.vmfb", vmfb)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "nothing is compiled until `compile` is called"]
pub struct Compiler {
    device: Option<DeviceInfo>,
    flags: Vec<String>,
    tools: compile::Tools,
}

impl Compiler {
    /// Creates a compiler that runs the `iree-compile` on `PATH`, and targets the best available
    /// device. A GPU is preferred to the CPU.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the device to compile for. CPU code may use every feature of this machine's processor.
    pub fn device(mut self, device: &Device) -> Self {
        self.device = Some(device.info().clone());
        self
    }

    /// Adds flags for `iree-compile`. A flag overrides trunnion's default flag of the same name.
    pub fn flags(mut self, flags: impl IntoIterator<Item: Into<String>>) -> Self {
        self.flags.extend(flags.into_iter().map(Into::into));
        self
    }

    /// Sets the directory that contains `iree-compile`, which is otherwise found on `PATH`.
    pub fn installed_in(mut self, directory: impl Into<PathBuf>) -> Self {
        self.tools.directory = Some(directory.into());
        self
    }

    /// Lets another thread or a signal handler cancel a compilation by setting `flag`. The compiler
    /// processes are then killed, their temporary files are removed, and `compile` fails.
    pub fn cancel_flag(mut self, flag: Arc<AtomicBool>) -> Self {
        self.tools.cancel_flag = Some(flag);
        self
    }

    /// Returns the flags for `iree-compile`: the device's defaults, followed by the added flags.
    pub fn all_flags(&self) -> Result<Vec<String>> {
        self.options()?.all_flags().map_err(from_compile)
    }

    /// Compiles an ONNX model (a file named `*.onnx`), or any file that `iree-compile` accepts, and
    /// returns the contents of the `.vmfb` file.
    ///
    /// The compiler's warnings are printed to stderr.
    pub fn compile(&self, source: impl AsRef<Path>) -> Result<Vec<u8>> {
        let (module, warnings) = self.compile_with_warnings(source)?;
        for warning in warnings {
            // Failing to print a warning must not discard the compiled module.
            let _ = writeln!(std::io::stderr(), "warning: {}", trunnion_formats::escaped(warning));
        }
        Ok(module)
    }

    /// Like [`compile`](Self::compile), but returns the warnings instead of printing them.
    pub fn compile_with_warnings(
        &self,
        source: impl AsRef<Path>,
    ) -> Result<(Vec<u8>, Vec<String>)> {
        let source = source.as_ref();
        let compile = || compile::compile(source, &self.options()?).map_err(from_compile);
        compile()
            .map(|compiled| (compiled.module, compiled.warnings))
            .map_err(|error| error.context(format_args!("cannot compile {}", source.display())))
    }

    fn options(&self) -> Result<compile::Options> {
        let target = target_of(&self.device.clone().map_or_else(best_device, Ok)?);
        Ok(compile::Options::new(target, self.flags.clone(), self.tools.clone()))
    }
}

fn from_compile(error: compile::Error) -> Error {
    let kind = match error.kind() {
        compile::ErrorKind::InvalidArgument => ErrorKind::InvalidArgument,
        compile::ErrorKind::InvalidData => ErrorKind::InvalidData,
        compile::ErrorKind::Unsupported => ErrorKind::Unsupported,
        compile::ErrorKind::Unavailable => ErrorKind::Unavailable,
        compile::ErrorKind::Io => ErrorKind::Io,
        compile::ErrorKind::Failed => ErrorKind::Failed,
    };
    Error::from_source(kind, error)
}

fn best_device() -> Result<DeviceInfo> {
    let mut best: Option<DeviceInfo> = None;
    let devices_of = |driver: Driver| {
        let log = |reason: &_| tracing::debug!("not compiling for {}: {reason}", driver.name());
        driver.devices().inspect_err(log).unwrap_or_default()
    };
    let present = Driver::all().flat_map(devices_of);
    for info in present.filter(|info| info.class != DeviceClass::Software) {
        // No class outranks a discrete GPU, and initializing the other vendors' libraries is slow.
        if info.class == DeviceClass::DiscreteGpu {
            return Ok(info);
        }
        best = best.into_iter().chain([info]).min_by_key(|info| info.class);
    }
    best.ok_or_else(|| error!(Unavailable, "no device is available to compile for"))
}

fn target_of(info: &DeviceInfo) -> compile::Target {
    compile::Target {
        has_float64: info.has_float64,
        workgroup_limits: Some((
            info.max_workgroup_threads.min(info.max_workgroup_size[0]),
            info.max_shared_memory,
        )),
        multiprocessors: Some(info.concurrency).filter(|&count| count > 1),
        ..compile::Target::new(info.driver, &info.architecture)
    }
}

#[cfg(test)]
mod tests {
    use trunnion_hal::internal::DescribeDevice;

    use super::*;

    #[test]
    fn every_driver_has_flags() {
        for driver in Driver::all() {
            let mut info = DeviceInfo::new(driver.name(), String::new(), DeviceClass::DiscreteGpu);
            info.architecture = "sm_80".into();
            assert!(Compiler { device: Some(info), ..Compiler::new() }.all_flags().is_ok());
        }
    }
}
