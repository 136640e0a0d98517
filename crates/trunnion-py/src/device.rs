//! `trunnion.Device`.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use trunnion::Driver;

use crate::array::Array;
use crate::dlpack::wait_for_other_libraries;
use crate::error::{invalid, noted};
use crate::kernels::{CommandBuffer, Completion, Executable, Recorder};
use crate::opened::Opened;
use crate::tensor::Tensor;
use crate::{numpy, options, wait};

/// A device, by a name such as `cpu`, `cuda` or `cuda:1`. All that name one device share it.
///
/// The keyword arguments are `threads`, `move_workers`, `cache_dir`, `cuda_rewrite` and
/// `cuda_programmatic_edges`. They apply when the device is first opened, and asking for other
/// options later raises `ValueError`.
#[pyclass(module = "trunnion", frozen)]
pub struct Device(pub Arc<Opened>);

/// The names of the devices that are present.
#[pyfunction]
pub fn devices(py: Python<'_>) -> PyResult<Vec<String>> {
    wait::on_this_thread(py, || {
        let present = Driver::all().flat_map(|driver| {
            let log = |reason: &_| tracing::debug!("{} has no devices: {reason}", driver.name());
            driver.devices().inspect_err(log).unwrap_or_default()
        });
        Ok(present.map(|info| info.name).collect())
    })
}

#[pymethods]
impl Device {
    #[new]
    #[pyo3(signature = (name, **options))]
    fn new(py: Python<'_>, name: &str, options: Option<&Bound<'_, PyDict>>) -> PyResult<Self> {
        Opened::with_options(py, name, &options::from_keywords(options)?).map(Self)
    }

    /// The name that opens it, such as `cuda:0`.
    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    /// The vendor's name for it.
    #[getter]
    fn description(&self) -> &str {
        &self.0.device.info().description
    }

    /// What to compile for, such as `sm_90`.
    #[getter]
    fn architecture(&self) -> &str {
        &self.0.device.info().architecture
    }

    /// The handle of the stream that its work is issued to, on `cuda` and `hip`.
    #[getter]
    fn stream(&self) -> Option<u64> {
        self.0.stream
    }

    /// A tensor with an array's values. With `copy=False` it is the array's own memory, or an error.
    #[pyo3(signature = (array, *, copy=true))]
    fn tensor(&self, py: Python<'_>, array: &Bound<'_, PyAny>, copy: bool) -> PyResult<Tensor> {
        let (opened, array) = (self.0.clone(), Array::of(array)?);
        wait::briefly(py, move || {
            opened.tidy()?;
            let is_queued = copy && array.is_on(&opened);
            let tensor = array.into_tensor(&opened, !copy)?;
            if is_queued {
                // The array is free to change once this returns.
                opened.device.wait_idle()?;
            }
            Ok(Tensor { opened, tensor })
        })
    }

    /// A tensor whose values are unspecified.
    fn empty(&self, shape: Vec<usize>, dtype: &Bound<'_, PyAny>) -> PyResult<Tensor> {
        let (opened, py, element_type) = (self.0.clone(), dtype.py(), numpy::element_type(dtype)?);
        wait::briefly(py, move || {
            opened.tidy()?;
            let len = (element_type.byte_len(&shape))
                .ok_or_else(|| invalid(format_args!("no tensor can have the shape {shape:?}")))?;
            let tensor =
                trunnion::Tensor::from_buffer(opened.allocate(len)?, element_type, &shape)?;
            Ok(Tensor { opened, tensor })
        })
    }

    /// Whether the device can run an image of kernels, judged by what the image declares and
    /// without loading it. Raises `ValueError` if the image is damaged.
    fn can_run(&self, py: Python<'_>, image: &[u8]) -> PyResult<bool> {
        let image = trunnion::Image::from(image.to_vec());
        wait::on_this_thread(py, || self.0.device.can_run(&image))
    }

    /// Loads an image of kernels, such as PTX or a cubin. It is native code: trust it as a library.
    fn load(&self, py: Python<'_>, image: &[u8]) -> PyResult<Executable> {
        let (opened, image) = (self.0.clone(), image.to_vec());
        // SAFETY: the caller vouches for the code, as for any extension that they import.
        wait::patiently(py, move || unsafe { opened.device.load(image) }).map(Executable)
    }

    /// Starts a command buffer that can be submitted any number of times.
    fn record(&self) -> Recorder {
        Recorder::new(self.0.clone())
    }

    /// Starts a command buffer after all earlier work, with an array of this device in each slot.
    #[pyo3(signature = (commands, /, *arrays))]
    fn submit(
        &self,
        commands: &CommandBuffer,
        arrays: &Bound<'_, PyTuple>,
    ) -> PyResult<Completion> {
        let (opened, py) = (self.0.clone(), arrays.py());
        let arrays = arrays.iter().enumerate().map(|(slot, array)| {
            Array::of(&array).map_err(|error| noted(py, error, format_args!("slot {slot}")))
        });
        let arrays = arrays.collect::<PyResult<Vec<_>>>()?;
        wait::briefly(py, move || {
            let buffers = arrays.into_iter().enumerate().map(|(slot, array)| {
                array
                    .into_buffer(&opened)
                    .map_err(|error| error.context(format_args!("slot {slot}")))
            });
            let buffers = buffers.collect::<Result<Vec<_>, _>>()?;
            let CommandBuffer { commands, kept } = commands;
            wait_for_other_libraries(&opened, kept)?;
            let completion = opened.device.submit(commands, &buffers)?;
            opened.note_submission(&completion);
            Ok(Completion(completion))
        })
    }

    /// Waits until it is idle, and gives the memory that no tensor uses back to the vendor.
    fn trim(&self, py: Python<'_>) -> PyResult<()> {
        let opened = self.0.clone();
        wait::patiently(py, move || opened.free_returned().and_then(|()| opened.device.trim()))
    }

    fn __eq__(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    fn __hash__(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    fn __repr__(&self) -> String {
        format!("trunnion.Device('{}')", self.name())
    }
}
