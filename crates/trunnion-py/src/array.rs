//! The arrays that callers give us, and how they reach a device.

use std::{ptr, slice};

use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyType;
use trunnion::{BINDING_ALIGNMENT, Buffer, ElementType, MemoryKind, Result};

use crate::dlpack::{Loan, Memory};
use crate::element;
use crate::error::invalid;
use crate::gather::Layout;
use crate::opened::{HOST, Opened};
use crate::tensor::Tensor;

pub enum Array {
    Ours(Tensor),
    Borrowed(Loan),
}

pub fn is_numpy_scalar(object: &Bound<'_, PyAny>) -> PyResult<bool> {
    static GENERIC: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    object.is_instance(GENERIC.import(object.py(), "numpy", "generic")?)
}

impl Array {
    pub fn of(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        static NDARRAY: PyOnceLock<Py<PyType>> = PyOnceLock::new();
        let py = object.py();
        if let Ok(tensor) = object.cast::<Tensor>() {
            return Ok(Self::Ours(tensor.get().clone()));
        }
        let loan = if object.is_instance(NDARRAY.import(py, "numpy", "ndarray")?)? {
            match Loan::on_host(object) {
                Err(error) if error.is_instance_of::<PyBufferError>(py) => adapted(object),
                outcome => outcome,
            }
        } else if is_numpy_scalar(object)? {
            adapted(object)
        } else if object.hasattr(intern!(py, "__dlpack__"))? {
            Loan::of(object)
        } else {
            Err(PyTypeError::new_err(format!(
                "expected an array from numpy, or from another library with DLPack, not {}",
                object.get_type().name()?
            )))
        };
        loan.map(Self::Borrowed)
    }

    pub fn element_type(&self) -> ElementType {
        match self {
            Self::Ours(ours) => ours.tensor.element_type(),
            Self::Borrowed(loan) => loan.element_type,
        }
    }

    pub fn shape(&self) -> &[usize] {
        match self {
            Self::Ours(ours) => ours.tensor.shape(),
            Self::Borrowed(loan) => &loan.shape,
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Ours(ours) => ours.tensor.buffer().len(),
            Self::Borrowed(loan) => loan.len,
        }
    }

    pub fn is_on(&self, opened: &Opened) -> bool {
        match self {
            Self::Ours(Tensor { opened: own, .. })
            | Self::Borrowed(Loan { memory: Memory::Gpu(own, _), .. }) => ptr::eq(*own, opened),
            Self::Borrowed(_) => opened.place == Some(HOST),
        }
    }

    /// Why a device cannot use it where it lies, if that is so.
    fn obstacle(&self, opened: &Opened, alignment: usize) -> Option<&'static str> {
        let (address, is_writable) = match self {
            _ if !self.is_on(opened) => return Some("it is on another device"),
            _ if self.len() == 0 => return None,
            Self::Borrowed(Loan { layout: Layout::Strided(_), .. }) => {
                return Some("it is not contiguous in row-major order");
            }
            Self::Borrowed(loan) => (loan.address, loan.is_writable),
            Self::Ours(Tensor { tensor, .. }) => {
                (tensor.buffer().address(), !tensor.buffer().is_read_only())
            }
        };
        if !is_writable {
            return Some("it is read-only, or had to be converted");
        }
        (!address.is_multiple_of(alignment as u64)).then_some("it is not aligned to 64 bytes")
    }

    /// Whether it can be a tensor on a device, with no copy.
    pub fn can_be_shared(&self, opened: &Opened) -> bool {
        self.obstacle(opened, BINDING_ALIGNMENT).is_none()
    }

    /// Its own memory, for a user's kernel, whose image says what alignment it needs.
    pub fn into_buffer(self, opened: &Opened) -> Result<Buffer> {
        self.share(opened, 1)
    }

    fn share(self, opened: &Opened, alignment: usize) -> Result<Buffer> {
        if let Some(obstacle) = self.obstacle(opened, alignment) {
            return Err(invalid(format_args!(
                "{} cannot use the array in place, as {obstacle}; Device.tensor makes a copy that \
                 it can use",
                opened.name()
            )));
        }
        match self {
            Self::Ours(ours) => Ok(ours.tensor.buffer().clone()),
            Self::Borrowed(loan) => {
                let (address, len) = (loan.address, loan.len);
                import(loan, opened, address, len)
            }
        }
    }

    /// A tensor on a device, in the array's own memory or else in a copy.
    pub fn into_tensor(self, opened: &Opened, in_place: bool) -> Result<trunnion::Tensor> {
        let (element_type, shape) = (self.element_type(), self.shape().to_vec());
        let buffer = if in_place {
            self.share(opened, BINDING_ALIGNMENT)?
        } else {
            let copy = opened.allocate(self.len())?;
            self.copy_to(&copy)?;
            copy
        };
        trunnion::Tensor::from_buffer(buffer, element_type, &shape)
    }

    /// Copies its elements to a buffer of their length, on any device.
    pub fn copy_to(self, target: &Buffer) -> Result<()> {
        let mut loan = match self {
            Self::Ours(ours) => return ours.tensor.buffer().copy_to(target),
            Self::Borrowed(loan) if loan.len == 0 => return Ok(()),
            Self::Borrowed(loan) => loan,
        };
        let (len, layout) = (loan.len, std::mem::replace(&mut loan.layout, Layout::Dense));
        let (start, span) = match &layout {
            Layout::Dense => (loan.address, len),
            Layout::Strided(strides) => {
                (loan.address.wrapping_sub(strides.first as u64), strides.span)
            }
        };
        match (loan.memory, layout) {
            (Memory::Host, layout) => {
                let first = ptr::with_exposed_provenance(start as usize);
                // SAFETY: the loan keeps these bytes. As with numpy's own functions, a program must
                // not change an array on one thread while it passes it on another.
                let spanned = unsafe { slice::from_raw_parts(first, span) };
                let overlaps =
                    start < target.address() + len as u64 && target.address() < start + span as u64;
                match layout {
                    Layout::Dense if overlaps => target.write(0, &Vec::from(spanned)),
                    Layout::Dense => target.write(0, spanned),
                    Layout::Strided(strides) => target.write(0, &strides.gather(spanned, len)?),
                }
            }
            (Memory::Gpu(gpu, _), Layout::Dense) => import(loan, gpu, start, span)?.copy_to(target),
            (Memory::Gpu(gpu, _), Layout::Strided(strides)) => {
                target.write(0, &strides.gather(&import(loan, gpu, start, span)?.to_vec()?, len)?)
            }
        }
    }
}

/// A buffer of some of a loan's bytes, on the device that has them.
fn import(loan: Loan, opened: &Opened, address: u64, len: usize) -> Result<Buffer> {
    let kind = match loan.memory {
        Memory::Gpu(_, kind) => kind,
        Memory::Host => MemoryKind::Device,
    };
    if let (MemoryKind::Shared, Some(stream)) = (kind, opened.stream) {
        // The host may read such memory directly, which no stream would order.
        // SAFETY: the stream is the device's own.
        unsafe { opened.device.wait_for_stream(stream) }?.wait()?;
    }
    // SAFETY: the capsule keeps the memory, and its producer has ordered its work before ours.
    unsafe { opened.device.import_raw(kind, address, len, loan.capsule) }
}

/// Borrows what numpy itself does not export, such as a scalar or an array of `bfloat16`.
fn adapted(array: &Bound<'_, PyAny>) -> PyResult<Loan> {
    let py = array.py();
    let name: String = array.getattr("dtype")?.getattr("name")?.extract()?;
    let element_type = element::from_name(&name)
        .ok_or_else(|| PyTypeError::new_err(format!("a tensor cannot have elements of {name}")))?;
    let exportable = py.import("trunnion._numpy")?.call_method1("exportable", (array,))?;
    Ok(Loan { element_type, ..Loan::on_host(&exportable)? })
}
