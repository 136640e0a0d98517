//! `trunnion.Profile`.

use std::fs::File;
use std::path::PathBuf;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Duration;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use trunnion::{KernelTime, Trace};

use crate::function::Function;
use crate::wait;

/// Records all work on a model's devices during a `with` block. `Model.profile` creates one.
#[pyclass(module = "trunnion", frozen)]
pub struct Profile {
    model: trunnion::Model,
    /// Present until the block ends.
    trace: Mutex<Option<Trace>>,
    events: OnceLock<trunnion::Profile>,
}

impl Profile {
    fn events(&self) -> PyResult<&trunnion::Profile> {
        let unfinished = || PyRuntimeError::new_err("read a profile after its `with` block");
        self.events.get().ok_or_else(unfinished)
    }
}

#[pymethods]
impl Profile {
    #[new]
    fn new(function: &Function) -> Self {
        let trace = Mutex::new(Some(Trace::new()));
        Self { model: function.model().clone(), trace, events: OnceLock::new() }
    }

    fn __enter__(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        let Self { model, trace, .. } = this.get();
        let trace = trace.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let trace = trace.ok_or_else(|| PyRuntimeError::new_err("a profile records only once"))?;
        let watch = || model.devices().iter().try_for_each(|device| trace.watch(device));
        wait::run_inline(this.py(), watch)?;
        Ok(this)
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        let trace = self.trace.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Some(trace) = trace {
            let events = wait::run_inline(_exception.py(), || Ok(trace.finish()))?;
            self.events.get_or_init(|| events);
        }
        Ok(())
    }

    /// The kernels that ran, from the longest total time to the shortest.
    #[getter]
    fn kernels<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let class = py.import("trunnion._records")?.getattr("KernelTime")?;
        let describe = |KernelTime { name, device, dispatches, total, .. }| {
            let origin = self.model.module().kernel_origin(&name);
            let node = origin.and_then(|origin| origin.first_node);
            class.call1((name, node, device, dispatches, total.as_secs_f64()))
        };
        self.events()?.kernels().into_iter().map(describe).collect()
    }

    /// The duration of each call, in seconds.
    #[getter]
    fn calls(&self) -> PyResult<Vec<f64>> {
        Ok(self.events()?.calls().iter().map(Duration::as_secs_f64).collect())
    }

    /// Why events are missing, or `None` if the profile is complete.
    #[getter]
    fn omission(&self) -> PyResult<Option<&str>> {
        Ok(self.events()?.omission())
    }

    /// Writes every event to a JSON file, which https://ui.perfetto.dev opens.
    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        let events = self.events()?;
        Ok(py.detach(|| events.write_json(File::create(path)?))?)
    }
}
