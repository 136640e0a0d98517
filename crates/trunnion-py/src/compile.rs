//! Compiles models.

use std::fmt::Display;
use std::path::PathBuf;
use std::ptr;
use std::str::FromStr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use pyo3::ffi;
use pyo3::prelude::*;
use trunnion_hal::internal::move_bytes;

use crate::device::Device;
use crate::error::{invalid, to_exception};
use crate::wait;

/// How long an interrupted call waits for the compiler's processes to exit and for its temporary
/// files to be removed.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(5);

fn parse<T: FromStr<Err: Display>>(name: &str) -> PyResult<T> {
    name.parse().map_err(|cause| to_exception(invalid(cause)))
}

/// The options of one compilation.
#[pyclass(module = "trunnion._native", frozen)]
pub struct Compiler(pub trunnion::Compiler);

#[pymethods]
impl Compiler {
    /// `directory` contains the compiler's executables.
    #[new]
    #[expect(clippy::too_many_arguments, reason = "each is an argument of `trunnion.compile`")]
    fn new(
        device: Option<Py<Device>>,
        flags: Vec<String>,
        target: Option<String>,
        shapes: Vec<(String, Vec<usize>)>,
        weights: Option<PathBuf>,
        kernels: &str,
        precision: &str,
        directory: Option<PathBuf>,
    ) -> PyResult<Self> {
        use trunnion::Compiler as Inner;
        let mut compiler = Inner::new()
            .flags(flags)
            .kernels(parse(kernels)?)
            .precision(parse(precision)?)
            .show_progress(true);
        compiler = target.into_iter().fold(compiler, Inner::target);
        compiler = weights.into_iter().fold(compiler, Inner::weights);
        for (name, shape) in shapes {
            compiler = compiler.shape(name, &shape);
        }
        compiler = directory.into_iter().fold(compiler, Inner::installed_in);
        let device = device.iter().map(|device| &device.get().0.device);
        Ok(Self(device.fold(compiler, Inner::device)))
    }
}

/// Implements `trunnion.compile`. Returns the module and the compiler's warnings.
#[pyfunction]
pub fn compile<'py>(
    py: Python<'py>,
    source: PathBuf,
    compiler: &Compiler,
) -> PyResult<(Bound<'py, PyAny>, Vec<String>)> {
    let (module, warnings) =
        run(py, compiler.0.clone(), |compiler| compiler.compile_with_warnings(source))?;
    Ok((into_bytes(py, module)?, warnings))
}

/// PyO3's conversions touch all of the new object first, which doubles a large module's memory.
fn into_bytes(py: Python<'_>, module: Vec<u8>) -> PyResult<Bound<'_, PyAny>> {
    let len = module.len().cast_signed();
    // SAFETY: with a null pointer, the function returns a new `bytes` of `len` uninitialized bytes,
    // or null with an exception set.
    let bytes = unsafe {
        Bound::from_owned_ptr_or_err(py, ffi::PyBytes_FromStringAndSize(ptr::null(), len))
    }?;
    // SAFETY: `bytes` is a live `bytes` object.
    let start = unsafe { ffi::PyBytes_AsString(bytes.as_ptr()) }.cast::<u8>();
    // SAFETY: the chunks cover exactly the `len` bytes of the object, which no other code has seen.
    move_bytes(module, |at, chunk| unsafe { start.add(at).copy_from(chunk.as_ptr(), chunk.len()) });
    Ok(bytes)
}

/// Runs `work` with the compiler, in such a way that Ctrl-C ends the compiler's processes.
pub fn run<T: Send + 'static>(
    py: Python<'_>,
    compiler: trunnion::Compiler,
    work: impl FnOnce(trunnion::Compiler) -> trunnion::Result<T> + Send + 'static,
) -> PyResult<T> {
    let is_cancelled = Arc::new(AtomicBool::new(false));
    let compiler = compiler.cancel_flag(is_cancelled.clone());
    // Without a device, `all_flags` picks the best one, which may load a vendor's library.
    wait::run_uninterruptible(py, || compiler.all_flags())?;

    // Nothing is sent: the channel disconnects when the compilation has ended.
    let (running, ended) = mpsc::channel::<()>();
    let outcome = wait::run_interruptible(py, move || {
        let _running = running;
        work(compiler)
    });
    if outcome.is_err() {
        is_cancelled.store(true, Relaxed);
        let _ = py.detach(move || ended.recv_timeout(CLEANUP_TIMEOUT));
        // A terminal's Ctrl-C also reaches the compiler, whose failure may be noticed first.
        py.check_signals()?;
    }
    outcome
}
