//! Lends a tensor to another library.

use std::ffi::CStr;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use dlpark::DlpackFlags;
use dlpark::ffi::{
    DLDevice, DLDeviceType, DLManagedTensor, DLManagedTensorVersioned, DLPackVersion, DLTensor,
};
use pyo3::exceptions::{PyBufferError, PyValueError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use trunnion::{Buffer, MemoryKind};

use super::{LEGACY, Share, VERSION, VERSIONED};
use crate::opened::{HOST, Opened};
use crate::tensor::Tensor;
use crate::{element, wait};

/// The arguments of `__dlpack__`.
pub struct Request {
    pub stream: Option<i64>,
    pub max_version: Option<(u32, u32)>,
    pub dl_device: Option<(u32, i32)>,
    pub copy: Option<bool>,
}

pub fn export<'py>(
    py: Python<'py>,
    Tensor { opened, tensor }: &Tensor,
    request: &Request,
) -> PyResult<Bound<'py, PyCapsule>> {
    let (source, name) = (tensor.buffer().clone(), opened.name());
    let dtype = element::to_dlpack(tensor.element_type()).ok_or_else(|| {
        PyBufferError::new_err(format!("DLPack has no type for {}", tensor.element_type()))
    })?;
    let (lender, device) = match (opened.place, request.dl_device) {
        (Some(place), wanted) if wanted.is_none_or(|wanted| wanted == place.into()) => {
            (opened.clone(), place)
        }
        (_, wanted) if wanted.is_none_or(|wanted| wanted == HOST.into()) => {
            (Opened::named(py, "local-sync")?, HOST)
        }
        _ => {
            let message = format!("a tensor on {name} can be exported only there, or to the CPU");
            return Err(PyBufferError::new_err(message));
        }
    };
    // Not every library heeds the flag for what is read-only, and a write might crash.
    let can_lend = Arc::ptr_eq(&lender, opened)
        && !source.is_read_only()
        && source.kind() == MemoryKind::Device;
    if !can_lend && request.copy == Some(false) {
        return Err(PyBufferError::new_err(format!("this tensor on {name} can only be copied")));
    }
    let (is_copy, stream) = (!can_lend || request.copy == Some(true), consumer(device, request)?);
    if device == HOST {
        opened.settle(py)?;
    }
    let original = is_copy.then(|| Tensor { opened: opened.clone(), tensor: tensor.clone() });
    let (lender, buffer) = wait::briefly(py, move || {
        lender.tidy()?;
        original.iter().try_for_each(Tensor::wait_for_other_libraries)?;
        let buffer = match is_copy {
            true => {
                lender.allocate(source.len()).and_then(|to| source.copy_to(&to).map(|()| to))?
            }
            false => source,
        };
        match stream {
            // SAFETY: the protocol has the consumer name a live stream of this device.
            Some(stream) => unsafe { lender.device.make_stream_wait(stream) }?,
            None if device == HOST => lender.device.wait_idle()?,
            None => {}
        }
        Ok((lender, buffer))
    })?;

    let mut lists = shape_and_strides(tensor.shape());
    let (shape, rank) = (lists.as_mut_ptr(), tensor.shape().len());
    let dl_tensor = DLTensor {
        data: ptr::with_exposed_provenance_mut(buffer.address() as usize),
        device,
        ndim: rank as i32,
        dtype,
        shape,
        strides: shape.wrapping_add(rank),
        byte_offset: 0,
    };
    let share = Share::new(&lender, buffer.address());
    let (kept, manager_ctx) = (Kept { lender, buffer, share, _lists: lists }, ptr::null_mut());
    if request.max_version.is_none_or(|(major, _)| major < VERSION.0) {
        let header = DLManagedTensor { dl_tensor, manager_ctx, deleter: Some(delete) };
        return Lent { header, kept }.into_capsule(py);
    }
    let header = DLManagedTensorVersioned {
        version: DLPackVersion { major: VERSION.0, minor: VERSION.1 },
        manager_ctx,
        deleter: Some(delete),
        flags: if is_copy { DlpackFlags::IS_COPIED } else { DlpackFlags::empty() },
        dl_tensor,
    };
    Lent { header, kept }.into_capsule(py)
}

/// The stream that must wait for our work, if any.
fn consumer(device: DLDevice, request: &Request) -> PyResult<Option<u64>> {
    const CUDA_LEGACY_DEFAULT: u64 = 1;
    const CUDA_PER_THREAD: i64 = 2;
    Ok(match (device.device_type, request.stream) {
        (DLDeviceType::CPU, _) | (_, Some(-1)) => None,
        // We may be on another thread by then. Each thread's stream waits for the legacy one.
        (DLDeviceType::CUDA, None | Some(0..=CUDA_PER_THREAD)) => Some(CUDA_LEGACY_DEFAULT),
        (_, None | Some(0)) => Some(0),
        (_, Some(stream @ 3..)) => Some(stream.cast_unsigned()),
        (_, Some(other)) => return Err(PyValueError::new_err(format!("{other} names no stream"))),
    })
}

fn shape_and_strides(shape: &[usize]) -> Vec<i64> {
    let sizes = || shape.iter().map(|&size| size as i64);
    let stride = |axis: usize| sizes().skip(axis + 1).fold(1, i64::wrapping_mul);
    sizes().chain((0..shape.len()).map(stride)).collect()
}

/// The structure that a consumer sees, in either version.
trait Header {
    const CAPSULE: &CStr;
}

impl Header for DLManagedTensor {
    const CAPSULE: &CStr = LEGACY;
}

impl Header for DLManagedTensorVersioned {
    const CAPSULE: &CStr = VERSIONED;
}

#[repr(C)]
struct Lent<H> {
    header: H,
    kept: Kept,
}

/// What a header points into.
struct Kept {
    lender: Arc<Opened>,
    buffer: Buffer,
    share: Option<Share>,
    _lists: Vec<i64>,
}

impl<H: Header> Lent<H> {
    fn into_capsule(self, py: Python<'_>) -> PyResult<Bound<'_, PyCapsule>> {
        let lent = NonNull::from(Box::leak(Box::new(self)));
        // SAFETY: the pointer is valid until it is deleted, by the capsule or else by its consumer.
        unsafe {
            let destructor = Some(delete_unless_consumed::<H> as _);
            PyCapsule::new_with_pointer_and_destructor(py, lent.cast(), H::CAPSULE, destructor)
                .inspect_err(|_| delete(lent.cast::<H>().as_ptr()))
        }
    }
}

/// May be called on any thread, with the GIL or without.
///
/// # Safety
///
/// The header is that of a boxed [`Lent`], which is not used again.
unsafe extern "C" fn delete<H>(header: *mut H) {
    // SAFETY: the header is the first field, so the caller's promise covers the whole.
    let Kept { lender, buffer, share, .. } =
        unsafe { Box::from_raw(header.cast::<Lent<H>>()) }.kept;
    lender.take_back(buffer);
    drop(share);
}

/// # Safety
///
/// The capsule was made by [`Lent::into_capsule`], and is being destroyed.
unsafe extern "C" fn delete_unless_consumed<H: Header>(capsule: *mut ffi::PyObject) {
    let name = H::CAPSULE.as_ptr();
    // SAFETY: a consumer renames the capsule, so with this name it still owns the pointer.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, name) != 0 {
            delete(ffi::PyCapsule_GetPointer(capsule, name).cast::<H>());
        }
    }
}
