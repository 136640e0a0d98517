//! The arrays that callers give us, and how they reach a device.

use std::ops::Range;
use std::{ptr, slice};

use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::intern;
use pyo3::prelude::*;
use trunnion::{BINDING_ALIGNMENT, Buffer, ElementType, MemoryKind, Result};

use crate::dlpack::{Loan, Memory};
use crate::error::invalid;
use crate::gather::Layout;
use crate::numpy;
use crate::opened::{HOST, Opened};
use crate::tensor::Tensor;

/// The host copies so many bytes twice sooner than a device is asked to copy them once.
const SMALL_LEN: usize = 1024;

pub enum Array {
    Ours(Tensor),
    Borrowed(Loan),
}

impl Array {
    pub fn of(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        let py = object.py();
        if let Ok(tensor) = object.cast::<Tensor>() {
            return Ok(Self::Ours(tensor.get().clone()));
        }
        let loan = if numpy::is_array(object)? {
            match Loan::of_numpy(object) {
                Err(error) if error.is_instance_of::<PyBufferError>(py) => adapted(object),
                outcome => outcome,
            }
        } else if numpy::is_scalar(object)? {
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
            | Self::Borrowed(Loan { memory: Memory::Gpu(own, _), .. }) => ptr::eq(&**own, opened),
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

    /// Its addresses, if it can be a tensor on a device with no copy.
    pub fn shareable(&self, opened: &Opened) -> Option<Range<u64>> {
        let start = match self {
            Self::Ours(ours) => ours.tensor.buffer().address(),
            Self::Borrowed(loan) => loan.address,
        };
        let addresses = start..start.saturating_add(self.len() as u64);
        self.obstacle(opened, BINDING_ALIGNMENT).is_none().then_some(addresses)
    }

    fn check_shareable(&self, opened: &Opened, alignment: usize) -> Result<()> {
        let Some(obstacle) = self.obstacle(opened, alignment) else { return Ok(()) };
        Err(invalid(format_args!(
            "{} cannot use the array in place, as {obstacle}; Device.tensor makes a copy that it \
             can use",
            opened.name()
        )))
    }

    /// Its own memory, for a user's kernel, whose image says what alignment it needs.
    pub fn into_buffer(self, opened: &Opened) -> Result<Buffer> {
        self.check_shareable(opened, 1)?;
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
        if !in_place {
            let buffer = opened.allocate(self.len())?;
            let copy = trunnion::Tensor::from_buffer(buffer, self.element_type(), self.shape())?;
            return self.copy_to(copy.buffer()).map(|()| copy);
        }
        self.check_shareable(opened, BINDING_ALIGNMENT)?;
        if let Self::Ours(ours) = self {
            return Ok(ours.tensor);
        }
        let (element_type, shape) = (self.element_type(), self.shape().to_vec());
        trunnion::Tensor::from_buffer(self.into_buffer(opened)?, element_type, &shape)
    }

    /// Its value, if it is one integer that the host can see at once.
    pub fn as_count(&self) -> Option<u64> {
        let Self::Borrowed(loan @ Loan { memory: Memory::Host, .. }) = self else { return None };
        let at = ptr::with_exposed_provenance::<u8>(loan.address as usize);
        // SAFETY: the loan keeps its one element.
        unsafe {
            match (loan.element_type, loan.len) {
                (ElementType::I32, 4) => {
                    Some(at.cast::<i32>().read_unaligned().unsigned_abs().into())
                }
                (ElementType::I64, 8) => Some(at.cast::<i64>().read_unaligned().unsigned_abs()),
                _ => None,
            }
        }
    }

    /// Copies its elements to a buffer of their length, on any device.
    pub fn copy_to(self, target: &Buffer) -> Result<()> {
        let mut loan = match self {
            Self::Ours(ours) if ours.opened.place == Some(HOST) && target.len() <= SMALL_LEN => {
                let bytes = &mut [0; SMALL_LEN][..target.len()];
                return ours.tensor.buffer().read(0, bytes).and_then(|()| target.write(0, bytes));
            }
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
        match (loan.memory.clone(), layout) {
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
            (Memory::Gpu(gpu, _), Layout::Dense) => {
                import(loan, &gpu, start, span)?.copy_to(target)
            }
            (Memory::Gpu(gpu, _), Layout::Strided(strides)) => {
                target.write(0, &strides.gather(&import(loan, &gpu, start, span)?.to_vec()?, len)?)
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

/// Borrows what numpy itself does not export.
fn adapted(array: &Bound<'_, PyAny>) -> PyResult<Loan> {
    let element_type = numpy::element_type(&array.getattr("dtype")?)?;
    Ok(Loan { element_type, ..Loan::of_numpy(&numpy::exportable(array)?)? })
}
