//! `trunnion.Tensor`.

use std::slice;
use std::sync::Arc;

use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyTuple};
use trunnion::{Buffer, ElementType};

use crate::array::Array;
use crate::device::Device;
use crate::dlpack::{Request, export, wait_for_other_libraries};
use crate::error::raise;
use crate::opened::{HOST, Opened};
use crate::{element, numpy, wait};

/// A dense, row-major array in a device's memory. Other libraries take it through DLPack.
#[pyclass(module = "trunnion", frozen)]
#[derive(Clone)]
pub struct Tensor {
    pub opened: Arc<Opened>,
    pub tensor: trunnion::Tensor,
}

impl Tensor {
    pub fn of_bytes(opened: Arc<Opened>, buffer: Buffer) -> PyResult<Self> {
        let shape = [buffer.len()];
        let tensor = trunnion::Tensor::from_buffer(buffer, ElementType::UI8, &shape);
        Ok(Self { opened, tensor: tensor.map_err(raise)? })
    }

    /// Waits for the work that another library may have queued on this tensor's memory.
    pub fn wait_for_other_libraries(&self) -> trunnion::Result<()> {
        wait_for_other_libraries(&self.opened, slice::from_ref(self.tensor.buffer()))
    }
}

#[pymethods]
impl Tensor {
    /// The dimensions, outermost first.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.tensor.shape())
    }

    /// The type of its elements, by numpy's name where there is one: `float32`, `bfloat16`, `i4`.
    #[getter]
    fn dtype(&self) -> String {
        let element_type = self.tensor.element_type();
        let known = element::index_and_name(element_type);
        known.map_or_else(|| element_type.to_string(), |(_, name)| name.into())
    }

    /// The device whose memory it is in.
    #[getter]
    fn device(&self) -> Device {
        Device(self.opened.clone())
    }

    /// A copy on the host, once the work that writes the tensor is over.
    fn numpy<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let Self { opened, tensor } = self;
        opened.settle(py)?;
        numpy::array(py, tensor.element_type(), tensor.shape(), |bytes| {
            let read =
                || self.wait_for_other_libraries().and_then(|()| tensor.buffer().read(0, bytes));
            wait::briefly(py, read)
        })
    }

    /// Gives it the values of an array of the same shape and type, after the work that uses it.
    fn write(&self, py: Python<'_>, array: &Bound<'_, PyAny>) -> PyResult<()> {
        let (array, Self { opened, tensor }) = (Array::of(array)?, self.clone());
        let (given, own) = (array.element_type(), tensor.element_type());
        if array.shape() != tensor.shape() || !given.is_compatible_with(own) {
            return Err(PyValueError::new_err(format!(
                "the tensor is {:?} of {own}, but the array is {:?} of {given}",
                tensor.shape(),
                array.shape()
            )));
        }
        opened.settle(py)?;
        // The array is free to change once this returns.
        wait::briefly(py, move || {
            wait_for_other_libraries(&opened, slice::from_ref(tensor.buffer()))?;
            array.copy_to(tensor.buffer()).and_then(|()| opened.device.wait_idle())
        })
    }

    #[pyo3(signature = (dtype=None, copy=None))]
    fn __array__<'py>(
        &self,
        py: Python<'py>,
        dtype: Option<Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        if copy == Some(false) {
            return Err(PyValueError::new_err("only numpy.from_dlpack can avoid a copy"));
        }
        let array = self.numpy(py)?;
        match dtype {
            Some(dtype) => array.call_method1(intern!(py, "astype"), (dtype,)),
            None => Ok(array),
        }
    }

    #[pyo3(signature = (*, stream=None, max_version=None, dl_device=None, copy=None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<i64>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(u32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        export(py, self, &Request { stream, max_version, dl_device, copy })
    }

    fn __dlpack_device__(&self) -> (u32, i32) {
        self.opened.place.unwrap_or(HOST).into()
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        Ok(format!(
            "<trunnion.Tensor {} of {} on {}>",
            self.shape(py)?,
            self.dtype(),
            self.opened.name()
        ))
    }
}
