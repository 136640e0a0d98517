//! Borrows another library's array.

use std::slice;
use std::sync::Arc;

use dlpark::DlpackFlags;
use dlpark::ffi::{DLDeviceType, DLManagedTensor, DLManagedTensorVersioned, DLTensor};
use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{IntoPyDict, PyCapsule, PyDict};
use trunnion::{ElementType, MemoryKind};

use super::{LEGACY, VERSION, VERSIONED};
use crate::element;
use crate::fork_safe::ForkSafe;
use crate::gather::Layout;
use crate::opened::{HOST, Opened};

#[derive(Clone)]
pub enum Memory {
    Host,
    /// The device's later work is ordered after the work that writes it.
    Gpu(Arc<Opened>, MemoryKind),
}

pub struct Loan {
    /// Keeps the memory. Nobody else has seen the capsule, so it is left unconsumed, and its own
    /// destructor ends the loan. That can then be asked for on any thread, and runs with the GIL.
    pub capsule: ForkSafe<Py<PyCapsule>>,
    pub memory: Memory,
    /// Of the first element.
    pub address: u64,
    pub element_type: ElementType,
    pub shape: Vec<usize>,
    pub layout: Layout,
    /// The bytes of the elements, once they are dense.
    pub len: usize,
    /// Whether writing to it would rightly change the array.
    pub is_writable: bool,
}

impl Loan {
    pub fn of(array: &Bound<'_, PyAny>) -> PyResult<Self> {
        let py = array.py();
        let (device_type, id): (u32, i32) =
            array.call_method0(intern!(py, "__dlpack_device__"))?.extract()?;
        let request = PyDict::new(py);
        let memory = if is_on_host(DLDeviceType(device_type)) {
            Memory::Host
        } else if let Some((driver, kind)) = driver_for(device_type) {
            Memory::Gpu(Opened::named(py, &format!("{driver}:{id}"))?, kind)
        } else {
            tracing::trace!(
                "copying an array to the host: no driver has DLPack type {device_type}"
            );
            request.set_item("dl_device", <(u32, i32)>::from(HOST))?;
            request.set_item("copy", true)?;
            Memory::Host
        };
        if let Memory::Gpu(gpu, _) = &memory {
            request.set_item(intern!(py, "stream"), gpu.stream)?;
        }
        request.set_item(intern!(py, "max_version"), VERSION)?;
        let export = || match &memory {
            Memory::Gpu(..) => ask_gpu(array, id, &request),
            Memory::Host => ask(array, &request),
        };
        let capsule = match export() {
            // A library from before DLPack 1.0.
            Err(error) if error.is_instance_of::<PyTypeError>(py) => {
                request.del_item(intern!(py, "max_version"))?;
                export()
            }
            outcome => outcome,
        };
        Self::open(capsule?, memory)
    }

    /// The same, and sooner, for an array from numpy.
    pub fn of_numpy(array: &Bound<'_, PyAny>) -> PyResult<Self> {
        static REQUEST: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
        let py = array.py();
        let request = REQUEST.get_or_try_init(py, || {
            [(intern!(py, "max_version"), VERSION)].into_py_dict(py).map(Bound::unbind)
        })?;
        Self::open(ask(array, request.bind(py))?, Memory::Host)
    }

    fn open(capsule: Bound<'_, PyCapsule>, memory: Memory) -> PyResult<Self> {
        let (tensor, flags) = contents(&capsule)?;
        let malformed = || PyBufferError::new_err("the array's DLPack description is malformed");
        if matches!(memory, Memory::Host) != is_on_host(tensor.device.device_type) {
            return Err(PyBufferError::new_err("the array is not on the device that it named"));
        }
        let element_type = element::from_dlpack(tensor.dtype).ok_or_else(|| {
            PyTypeError::new_err(format!("a tensor cannot have elements of {:?}", tensor.dtype))
        })?;
        let rank = usize::try_from(tensor.ndim).map_err(|_| malformed())?;
        // SAFETY: a list that is not null has a number for each axis, and the capsule keeps it.
        let list =
            |at: *mut i64| (!at.is_null()).then(|| unsafe { slice::from_raw_parts(at, rank) });
        let shape = list(tensor.shape).or((rank == 0).then_some(&[])).ok_or_else(malformed)?;
        let shape: Option<Vec<_>> = shape.iter().map(|&size| size.try_into().ok()).collect();
        let shape = shape.ok_or_else(malformed)?;
        let len = element_type.byte_len(&shape).ok_or_else(malformed)?;
        let layout = list(tensor.strides).map_or(Some(Layout::Dense), |strides| {
            Layout::of(&shape, strides, element_type.bit_width() / 8)
        });
        if tensor.data.is_null() && len > 0 {
            return Err(malformed());
        }
        Ok(Self {
            address: (tensor.data.expose_provenance() as u64).wrapping_add(tensor.byte_offset),
            layout: layout.ok_or_else(malformed)?,
            is_writable: !flags.intersects(DlpackFlags::READ_ONLY | DlpackFlags::IS_COPIED),
            capsule: ForkSafe::new(capsule.unbind()),
            memory,
            element_type,
            shape,
            len,
        })
    }
}

fn ask<'py>(
    array: &Bound<'py, PyAny>,
    request: &Bound<'py, PyDict>,
) -> PyResult<Bound<'py, PyCapsule>> {
    Ok(array.call_method(intern!(array.py(), "__dlpack__"), (), Some(request))?.cast_into()?)
}

fn ask_gpu<'py>(
    array: &Bound<'py, PyAny>,
    index: i32,
    request: &Bound<'py, PyDict>,
) -> PyResult<Bound<'py, PyCapsule>> {
    static EXPORT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let export = EXPORT.import(array.py(), "trunnion._dlpack", "export_from_gpu")?;
    Ok(export.call1((array, index, request))?.cast_into()?)
}

/// Returns the name of the driver that shares memory of a DLPack device type, and the memory's
/// kind.
fn driver_for(device_type: u32) -> Option<(&'static str, MemoryKind)> {
    trunnion_drivers::DRIVERS.iter().find_map(|driver| {
        let &(_, kind) = driver.dlpack_types.iter().find(|&&(code, _)| code == device_type)?;
        Some((driver.name, kind))
    })
}

fn is_on_host(device_type: DLDeviceType) -> bool {
    matches!(device_type, DLDeviceType::CPU | DLDeviceType::CUDAHOST | DLDeviceType::ROCMHOST)
}

fn contents(capsule: &Bound<'_, PyCapsule>) -> PyResult<(DLTensor, DlpackFlags)> {
    if !capsule.is_valid_checked(Some(VERSIONED)) {
        let managed = capsule.pointer_checked(Some(LEGACY))?.cast::<DLManagedTensor>();
        // SAFETY: a capsule of this name holds that.
        let tensor = unsafe { managed.as_ref() }.dl_tensor;
        // This version has no flags, and JAX exports its immutable arrays in it.
        return Ok((tensor, DlpackFlags::READ_ONLY));
    }
    let managed = capsule.pointer_checked(Some(VERSIONED))?.cast::<DLManagedTensorVersioned>();
    // SAFETY: a capsule of this name holds something that starts with its version.
    let major = unsafe { (*managed.as_ptr()).version.major };
    if major != VERSION.0 {
        return Err(PyBufferError::new_err(format!("the array uses DLPack {major}, and not 1")));
    }
    // SAFETY: and with this version, that is the rest.
    let managed = unsafe { managed.as_ref() };
    Ok((managed.dl_tensor, managed.flags))
}
