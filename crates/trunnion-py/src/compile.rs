//! Compiles models.

use std::path::PathBuf;

use pyo3::prelude::*;
use trunnion::Compiler;

use crate::device::Device;
use crate::wait;

/// What `trunnion.compile` does. The compiler's programs are looked for in `folder`.
#[pyfunction]
pub fn compile(
    py: Python<'_>,
    source: PathBuf,
    device: Option<Py<Device>>,
    flags: Vec<String>,
    folder: Option<PathBuf>,
) -> PyResult<Vec<u8>> {
    let mut compiler = Compiler::new().flags(flags);
    compiler = folder.into_iter().fold(compiler, Compiler::installed_in);
    compiler = device.iter().fold(compiler, |compiler, on| compiler.device(&on.get().0.device));
    // This finds the best device, if none was given.
    wait::on_this_thread(py, || compiler.all_flags())?;
    wait::patiently(py, move || compiler.compile(source))
}
