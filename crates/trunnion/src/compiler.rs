//! Runs IREE's compiler with the flags that suit a device.

mod cache;
mod key;
mod progress;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use trunnion_compile as compile;
pub use trunnion_compile::{Compiled, Kernels, Precision};
use trunnion_hal::error;

use self::progress::Progress;
use crate::{Device, DeviceClass, DeviceInfo, Driver, Error, ErrorKind, Result};

/// Compiles ONNX and MLIR files into `.vmfb` bytes, which [`Module`](crate::Module) loads. Or
/// [loads](Self::load) an ONNX model directly, through a cache.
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
///
/// For a GPU that this machine does not have, with a fixed shape and with separate weights:
///
/// ```no_run
/// let vmfb = trunnion::Compiler::new()
///     .target("cuda:sm_90")
///     .shape("input_ids", &[1, 128])
///     .weights("model.safetensors")
///     .compile("model.onnx")?;
/// # Ok::<(), trunnion::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "nothing is compiled until `compile` is called"]
pub struct Compiler {
    target: TargetChoice,
    flags: Vec<String>,
    tools: compile::Tools,
    kernels: Kernels,
    precision: Precision,
    shapes: Vec<(String, Vec<usize>)>,
    weights: Option<PathBuf>,
    cache_dir: Option<PathBuf>,
    cache_limit: Option<u64>,
    shows_progress: bool,
}

#[derive(Clone, Debug, Default)]
enum TargetChoice {
    #[default]
    BestDevice,
    Device(compile::Target),
    Named(String),
}

impl Compiler {
    /// Creates a compiler that runs the `iree-compile` on `PATH`, and targets the best available
    /// device. A GPU is preferred to the CPU.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the device to compile for, in place of any [`target`](Self::target). CPU code may use
    /// every feature of this machine's processor.
    pub fn device(mut self, device: &Device) -> Self {
        self.target = TargetChoice::Device(target_of(device.info()));
        self
    }

    /// Sets the processor to compile for by its name, in place of any [`device`](Self::device). No
    /// such device needs to be present. Compiling fails if the name is not known.
    ///
    /// | name | processor |
    /// | --- | --- |
    /// | `cpu` | this machine's |
    /// | `cpu:x86-64-v3`, `cpu:znver4` | a CPU, as LLVM names it |
    /// | `cuda:sm_90` | an NVIDIA GPU |
    /// | `hip:gfx942`, `amdgpu:gfx942` | an AMD GPU, for one of its two drivers |
    /// | `vulkan`, `level-zero` | any GPU of that driver |
    pub fn target(mut self, name: impl Into<String>) -> Self {
        self.target = TargetChoice::Named(name.into());
        self
    }

    /// Fixes the shape of an ONNX model's input. The module then accepts no other shape.
    ///
    /// A named dimension, such as `batch`, gets the same size in the other inputs that have it.
    pub fn shape(mut self, input: impl Into<String>, dimensions: &[usize]) -> Self {
        self.shapes.push((input.into(), dimensions.into()));
        self
    }

    /// Keeps an ONNX model's weights out of the module, and saves them under their original names
    /// in a safetensors file. Small constants stay in the module.
    ///
    /// To run the module, pass the file to [`ModelBuilder::parameters`] with the scope `"model"`.
    /// The file is replaced in one step, once the compilation has succeeded. It must not be a file
    /// that the compilation reads.
    ///
    /// [`ModelBuilder::parameters`]: crate::ModelBuilder::parameters
    pub fn weights(mut self, path: impl Into<PathBuf>) -> Self {
        self.weights = Some(path.into());
        self
    }

    /// Chooses who generates the kernels of an ONNX model. The default is trunnion.
    pub fn kernels(mut self, kernels: Kernels) -> Self {
        self.kernels = kernels;
        self
    }

    /// Lets an ONNX model's `f32` products use a lower precision. The default keeps the model's.
    pub fn precision(mut self, precision: Precision) -> Self {
        self.precision = precision;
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

    /// Shows the stage of a compilation on stderr, if that is a terminal. The default is off.
    pub fn show_progress(mut self, enable: bool) -> Self {
        self.shows_progress = enable;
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
        print_warnings(&warnings);
        Ok(module)
    }

    /// Like [`compile`](Self::compile), but returns the warnings instead of printing them.
    pub fn compile_with_warnings(
        &self,
        source: impl AsRef<Path>,
    ) -> Result<(Vec<u8>, Vec<String>)> {
        let path = self.weights.as_deref();
        path.map_or(Ok(()), compile::files::check_writable).map_err(from_compile)?;
        let compiled = self.compile_in_memory(source)?;
        if let Some((path, weights)) = path.zip(compiled.weights) {
            compile::files::save(path, &weights).map_err(from_compile)?;
        }
        Ok((compiled.module, compiled.warnings))
    }

    /// Like [`compile`](Self::compile), but prints nothing and writes no file. The caller saves any
    /// separate [`weights`](Self::weights).
    pub fn compile_in_memory(&self, source: impl AsRef<Path>) -> Result<Compiled> {
        let source = source.as_ref();
        let compile = || {
            let mut options = self.options()?;
            let _progress = self.shows_progress.then(|| Progress::start(source, &mut options));
            compile::compile(source, &options).map_err(from_compile)
        };
        compile().map_err(|error| cannot_compile(source, error))
    }

    /// Finds `path` among the files that compiling `source` reads: the source, its external data,
    /// and the files that the flags name. Returns that file's name, even if `path` is a link to it.
    ///
    /// Use this method to avoid saving a module over one of its own inputs.
    pub fn find_input(
        &self,
        source: impl AsRef<Path>,
        path: impl AsRef<Path>,
    ) -> Result<Option<PathBuf>> {
        compile::files::find_input(source.as_ref(), &self.flags, path.as_ref())
            .map_err(from_compile)
    }

    fn options(&self) -> Result<compile::Options> {
        let target = match &self.target {
            TargetChoice::BestDevice => target_of(&best_device()?),
            TargetChoice::Device(target) => target.clone(),
            TargetChoice::Named(name) => name.parse().map_err(from_compile)?,
        };
        let mut options = compile::Options::new(target, self.flags.clone(), self.tools.clone());
        options.kernels = self.kernels;
        options.precision = self.precision;
        options.shapes.clone_from(&self.shapes);
        options.weights.clone_from(&self.weights);
        Ok(options)
    }
}

fn print_warnings(warnings: &[String]) {
    for warning in warnings {
        // Failing to print a warning must not discard the compiled module.
        let _ = writeln!(std::io::stderr(), "warning: {}", trunnion_formats::escaped(warning));
    }
}

fn cannot_compile(source: &Path, error: Error) -> Error {
    error.context(format_args!("cannot compile {}", source.display()))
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
        // A CPU's count of threads does not change its code, and so must not change a cache key.
        multiprocessors: Some(info.concurrency)
            .filter(|&count| count > 1 && info.class != DeviceClass::Cpu),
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
            let target = TargetChoice::Device(target_of(&info));
            assert!(Compiler { target, ..Compiler::new() }.all_flags().is_ok());
        }
    }
}
