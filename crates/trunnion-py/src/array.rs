//! The arrays that callers give us, and how they reach a device.

use std::sync::Arc;
use std::{ptr, slice};

use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::intern;
use pyo3::prelude::*;
use trunnion::{BINDING_ALIGNMENT, Buffer, ElementType, ErrorKind, MemoryKind, Result};

use crate::dlpack::{Loan, Memory, Share};
use crate::error::invalid;
use crate::gather::Layout;
use crate::numpy;
use crate::opened::{HOST, Opened};
use crate::tensor::Tensor;

/// The host copies so many bytes twice sooner than a device is asked to copy them once.
const SMALL_LEN: usize = 1024;

const READ_ONLY: &str = "it is read-only, or had to be converted";
const NOT_CONTIGUOUS: &str = "it is not contiguous in row-major order";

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

    pub fn is_writable(&self) -> bool {
        match self {
            Self::Ours(ours) => !ours.tensor.buffer().is_read_only(),
            Self::Borrowed(loan) => loan.is_writable || loan.len == 0,
        }
    }

    /// Why a device cannot read it where it lies, if that is so.
    fn obstacle(&self, opened: &Opened, alignment: usize) -> Option<&'static str> {
        let address = match self {
            _ if !self.is_on(opened) => return Some("it is on another device"),
            _ if self.len() == 0 => return None,
            Self::Borrowed(Loan { layout: Layout::Strided(_), .. }) => return Some(NOT_CONTIGUOUS),
            Self::Borrowed(loan) => loan.address,
            Self::Ours(ours) => ours.tensor.buffer().address(),
        };
        (!address.is_multiple_of(alignment as u64)).then_some("it is not aligned to 64 bytes")
    }

    /// Whether it can be a tensor on a device with no copy.
    pub fn is_shareable(&self, opened: &Opened) -> bool {
        self.obstacle(opened, BINDING_ALIGNMENT).is_none()
    }

    fn check_writable_in_place(&self, opened: &Opened, alignment: usize) -> Result<()> {
        let read_only = (!self.is_writable()).then_some(READ_ONLY);
        let Some(obstacle) = read_only.or(self.obstacle(opened, alignment)) else { return Ok(()) };
        Err(invalid(format_args!(
            "{} cannot use the array in place, as {obstacle}; Device.tensor makes a copy that it \
             can use",
            opened.name()
        )))
    }

    /// Its own memory, for a user's kernel, whose image says what alignment it needs.
    pub fn into_buffer(self, opened: &Opened) -> Result<Buffer> {
        self.check_writable_in_place(opened, 1)?;
        match self {
            Self::Ours(ours) => {
                ours.wait_for_other_libraries().map(|()| ours.tensor.buffer().clone())
            }
            Self::Borrowed(loan) => import_whole(loan, opened),
        }
    }

    /// A writable tensor on a device, in the array's own memory or else in a copy.
    pub fn into_tensor(self, opened: &Opened, in_place: bool) -> Result<trunnion::Tensor> {
        if !in_place {
            tracing::trace!(
                "copying an array of {} bytes to {}, as {}",
                self.len(),
                opened.name(),
                self.obstacle(opened, BINDING_ALIGNMENT).unwrap_or("it must not be shared")
            );
            let buffer = opened.allocate(self.len())?;
            let copy = trunnion::Tensor::from_buffer(buffer, self.element_type(), self.shape())?;
            return self.copy_to(copy.buffer()).map(|()| copy);
        }
        self.check_writable_in_place(opened, BINDING_ALIGNMENT)?;
        self.into_shared_tensor(opened)
    }

    /// A tensor in the memory of an array that [is shareable](Self::is_shareable). Nothing may write
    /// the tensor unless the array [is writable](Self::is_writable).
    pub fn into_shared_tensor(self, opened: &Opened) -> Result<trunnion::Tensor> {
        match self {
            Self::Ours(ours) => ours.wait_for_other_libraries().map(|()| ours.tensor),
            Self::Borrowed(mut loan) => {
                let (element_type, shape) = (loan.element_type, std::mem::take(&mut loan.shape));
                trunnion::Tensor::from_buffer(import_whole(loan, opened)?, element_type, &shape)
            }
        }
    }

    /// Fails unless [`copy_from`](Self::copy_from) can give the array new values.
    pub fn check_updatable(&self) -> Result<()> {
        let obstacle = match self {
            _ if !self.is_writable() => READ_ONLY,
            Self::Borrowed(Loan { layout: Layout::Strided(_), .. }) => NOT_CONTIGUOUS,
            _ => return Ok(()),
        };
        Err(invalid(format_args!(
            "the function declares that it writes this array, but {obstacle}; pass the copy that \
             Device.tensor makes"
        )))
    }

    /// Gives the array the values in a buffer of its length, on any device.
    pub fn copy_from(self, source: &Buffer) -> Result<()> {
        self.check_updatable()?;
        let (opened, target) = match self {
            Self::Ours(ours) => (ours.opened, ours.tensor.buffer().clone()),
            Self::Borrowed(loan) => match loan.memory.clone() {
                Memory::Gpu(gpu, _) => (gpu.clone(), import_whole(loan, &gpu)?),
                Memory::Host if loan.len == 0 => return Ok(()),
                Memory::Host => {
                    let first = ptr::with_exposed_provenance_mut(loan.address as usize);
                    // SAFETY: the loan keeps these bytes, which are dense and writable. A program
                    // must not use an array on one thread while a call updates it on another.
                    return source.read(0, unsafe { slice::from_raw_parts_mut(first, loan.len) });
                }
            },
        };
        source.copy_to(&target).and_then(|()| opened.device.wait_idle())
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
            Self::Ours(ours) => {
                ours.wait_for_other_libraries()?;
                return ours.tensor.buffer().copy_to(target);
            }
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

fn import_whole(loan: Loan, opened: &Opened) -> Result<Buffer> {
    let (address, len) = (loan.address, loan.len);
    import(loan, opened, address, len)
}

/// A buffer of some of a loan's bytes, on the device that has them.
fn import(loan: Loan, opened: &Opened, address: u64, len: usize) -> Result<Buffer> {
    let device = &opened.device;
    let Memory::Gpu(_, labelled) = loan.memory else {
        // SAFETY: the capsule keeps the memory, which the CPU's kernels reach as their own.
        return unsafe { device.import_raw(MemoryKind::Device, address, len, loan.capsule) };
    };
    let owner = Arc::new((loan.capsule, Share::new(opened, address)));
    // SAFETY: the capsule keeps the memory, and its producer has ordered its work before ours. The
    // driver checks the kind.
    let import_as = |kind| unsafe { device.import_raw(kind, address, len, owner.clone()) };
    let buffer = match import_as(labelled) {
        // A library with a managed allocator, such as PyTorch with RMM, labels it as device memory.
        Err(error) if error.kind() == ErrorKind::InvalidArgument => {
            import_as(MemoryKind::Shared).map_err(|_| error)
        }
        outcome => outcome,
    }?;
    if let (MemoryKind::Shared, Some(stream)) = (buffer.kind(), opened.stream) {
        // The host may read such memory directly, which no stream would order.
        // SAFETY: the stream is the device's own.
        unsafe { device.wait_for_stream(stream) }?.wait()?;
    }
    Ok(buffer)
}

/// Borrows what numpy itself does not export.
fn adapted(array: &Bound<'_, PyAny>) -> PyResult<Loan> {
    let element_type = numpy::element_type(&array.getattr("dtype")?)?;
    Ok(Loan { element_type, ..Loan::of_numpy(&numpy::exportable(array)?)? })
}
