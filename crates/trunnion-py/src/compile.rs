//! Compiles models.

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use pyo3::prelude::*;
use trunnion::Compiler;

use crate::device::Device;
use crate::wait;

/// How long an interrupted call waits for the compiler's processes and files to be gone.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(5);

/// What `trunnion.compile` does. The compiler's programs are looked for in `folder`. Returns the
/// module and the warnings.
#[pyfunction]
pub fn compile(
    py: Python<'_>,
    source: PathBuf,
    device: Option<Py<Device>>,
    flags: Vec<String>,
    folder: Option<PathBuf>,
) -> PyResult<(Vec<u8>, Vec<String>)> {
    let is_cancelled = Arc::new(AtomicBool::new(false));
    let mut compiler = Compiler::new().flags(flags).cancel_flag(is_cancelled.clone());
    compiler = folder.into_iter().fold(compiler, Compiler::installed_in);
    compiler = device.iter().fold(compiler, |compiler, on| compiler.device(&on.get().0.device));
    // This finds the best device, if none was given.
    wait::on_this_thread(py, || compiler.all_flags())?;

    // Nothing is sent: the channel disconnects when the compilation has ended.
    let (running, ended) = mpsc::channel::<()>();
    let outcome = wait::patiently(py, move || {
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
