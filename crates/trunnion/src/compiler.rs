//! Runs IREE's compiler with the flags that suit a device.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use trunnion_compile as compile;
use trunnion_hal::error;

use crate::{Device, DeviceClass, DeviceInfo, Driver, Error, ErrorKind, Result};

/// Compiles ONNX and MLIR files into the contents of a [`Module`](crate::Module), by running IREE's
/// compiler, which is installed apart: `pip install 'iree-base-compiler==3.14.0'`.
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
    tools: compile::Tools,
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

    /// The folder that has `iree-compile`, in place of the one on `PATH`.
    pub fn installed_in(mut self, folder: impl Into<PathBuf>) -> Self {
        self.tools.directory = Some(folder.into());
        self
    }

    /// A flag that cancels a compilation when another thread, or a signal handler, sets it. The
    /// compiler's processes are then killed, their temporary files are removed, and `compile` fails.
    pub fn cancel_flag(mut self, flag: Arc<AtomicBool>) -> Self {
        self.tools.cancel_flag = Some(flag);
        self
    }

    /// All the flags that `iree-compile` gets: those for the device, and then yours.
    pub fn all_flags(&self) -> Result<Vec<String>> {
        self.options()?.all_flags().map_err(from_compile)
    }

    /// Compiles a file whose name ends in `.onnx`, or one that `iree-compile` reads.
    ///
    /// The compiler's warnings are printed to stderr.
    pub fn compile(&self, source: impl AsRef<Path>) -> Result<Vec<u8>> {
        let (module, warnings) = self.compile_with_warnings(source)?;
        for warning in warnings {
            // A warning that cannot be printed is no reason to lose the module.
            let _ = writeln!(std::io::stderr(), "warning: {}", trunnion_formats::escaped(warning));
        }
        Ok(module)
    }

    /// As [`compile`](Self::compile), but returns the warnings with the module, and prints nothing.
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
        // Nothing is better, and starting another vendor's library is slow.
        if info.class == DeviceClass::DiscreteGpu {
            return Ok(info);
        }
        best = best.into_iter().chain([info]).min_by_key(|info| info.class);
    }
    best.ok_or_else(|| error!(Unavailable, "there is no device here to compile for"))
}

fn target_of(info: &DeviceInfo) -> compile::Target {
    compile::Target {
        driver: info.driver.into(),
        architecture: info.architecture.clone(),
        has_float64: info.has_float64,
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
