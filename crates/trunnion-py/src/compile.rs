//! Compiles models.

use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use pyo3::prelude::*;
use trunnion::Compiler;

use crate::device::Device;
use crate::error::{invalid, to_exception};
use crate::wait;

/// How long an interrupted call waits for the compiler's processes to exit and for its temporary
/// files to be removed.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(5);

fn parse<T: FromStr<Err: Display>>(name: &str) -> PyResult<T> {
    name.parse().map_err(|cause| to_exception(invalid(cause)))
}

/// Implements `trunnion.compile`. `directory` contains the compiler's executables. Returns the
/// module and the compiler's warnings.
#[pyfunction]
#[expect(clippy::too_many_arguments, reason = "each is an argument of the Python function")]
pub fn compile(
    py: Python<'_>,
    source: PathBuf,
    device: Option<Py<Device>>,
    flags: Vec<String>,
    target: Option<String>,
    shapes: Vec<(String, Vec<usize>)>,
    weights: Option<PathBuf>,
    kernels: &str,
    precision: &str,
    directory: Option<PathBuf>,
) -> PyResult<(Vec<u8>, Vec<String>)> {
    let is_cancelled = Arc::new(AtomicBool::new(false));
    let mut compiler = Compiler::new()
        .flags(flags)
        .kernels(parse(kernels)?)
        .precision(parse(precision)?)
        .cancel_flag(is_cancelled.clone());
    compiler = target.into_iter().fold(compiler, Compiler::target);
    compiler = weights.into_iter().fold(compiler, Compiler::weights);
    for (name, shape) in shapes {
        compiler = compiler.shape(name, &shape);
    }
    compiler = directory.into_iter().fold(compiler, Compiler::installed_in);
    compiler =
        device.iter().fold(compiler, |compiler, device| compiler.device(&device.get().0.device));
    // Without a device, `all_flags` picks the best one, which may load a vendor's library.
    wait::run_uninterruptible(py, || compiler.all_flags())?;

    // Nothing is sent: the channel disconnects when the compilation has ended.
    let (running, ended) = mpsc::channel::<()>();
    let outcome = wait::run_interruptible(py, move || {
        let _running = running;
        compiler.compile_with_warnings(source)
    });
    if outcome.is_err() {
        is_cancelled.store(true, Relaxed);
        let _ = py.detach(move || ended.recv_timeout(CLEANUP_TIMEOUT));
        // A terminal's Ctrl-C also reaches the compiler, whose failure may be noticed first.
        py.check_signals()?;
    }
    outcome
}
