//! Memory that other code allocated.

use std::ffi::c_void;
use std::ptr;

use trunnion_hal::backend::Address;
use trunnion_hal::{MemoryKind, Result, ensure, error};
use trunnion_sys::cuda::*;

use super::Cuda;
use super::context::Owned;
use super::status::{call, check};

pub(super) type Adopted = crate::adopted::Adopted<Owned<*mut c_void>>;

/// What the driver knows of an address: all zeros if nothing.
#[derive(Default)]
struct Attributes {
    memory_type: CUmemorytype,
    is_managed: u32,
    ordinal: i32,
    device_address: Address,
    start: Address,
    len: usize,
}

impl Attributes {
    fn of(api: &Api, address: Address) -> Result<Self> {
        let mut this = Self::default();
        let queries: [(_, *mut c_void); 6] = [
            (CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (&raw mut this.memory_type).cast()),
            (CU_POINTER_ATTRIBUTE_IS_MANAGED, (&raw mut this.is_managed).cast()),
            (CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, (&raw mut this.ordinal).cast()),
            (CU_POINTER_ATTRIBUTE_DEVICE_POINTER, (&raw mut this.device_address).cast()),
            (CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, (&raw mut this.start).cast()),
            (CU_POINTER_ATTRIBUTE_RANGE_SIZE, (&raw mut this.len).cast()),
        ];
        let (mut names, mut values) = (queries.map(|it| it.0), queries.map(|it| it.1));
        let count = queries.len() as u32;
        // SAFETY: each attribute has a place of its type.
        unsafe {
            call!(api.cuPointerGetAttributes(
                count,
                names.as_mut_ptr(),
                values.as_mut_ptr(),
                address
            ))
        }?;
        Ok(this)
    }

    fn kind(&self) -> Option<MemoryKind> {
        match self.memory_type {
            _ if self.is_managed != 0 => Some(MemoryKind::Shared),
            CU_MEMORYTYPE_DEVICE => Some(MemoryKind::Device),
            CU_MEMORYTYPE_HOST => Some(MemoryKind::Host),
            _ => None,
        }
    }
}

/// # Safety
///
/// As for [`Backend::adopt`](trunnion_hal::backend::Backend::adopt).
pub(super) unsafe fn adopt(
    cuda: &Cuda,
    kind: MemoryKind,
    at: Address,
    len: usize,
) -> Result<Adopted> {
    let (api, chip) = (&cuda.context.api, &cuda.chip);
    let (first, last) = (Attributes::of(api, at)?, Attributes::of(api, at + len as u64 - 1)?);
    let is_pinned = first.kind() == Some(MemoryKind::Host)
        && (first.start..first.start + first.len as u64).contains(&at)
        && at + len as u64 <= first.start + first.len as u64;
    if kind == MemoryKind::Host && !is_pinned && first.kind().is_none_or(|found| found == kind) {
        // SAFETY: the caller's promise is the same.
        return unsafe { register(cuda, at, len) };
    }
    // Only the ends are checked, as memory that is mapped by hand can have many ranges.
    for (end, found) in [("first", &first), ("last", &last)] {
        let what = found.kind().map_or("unknown".into(), |kind| format!("{kind:?} memory"));
        ensure!(
            found.kind() == Some(kind),
            InvalidArgument,
            "the {len} bytes at {at:#x} are not {kind:?} memory: to CUDA, the {end} is {what}"
        );
    }
    let name = &chip.info.name;
    ensure!(
        kind != MemoryKind::Device || first.ordinal == chip.device,
        InvalidArgument,
        "the memory at {at:#x} is on cuda:{}, not on {name}",
        first.ordinal
    );
    ensure!(
        kind != MemoryKind::Shared || chip.shares_managed_memory,
        Unsupported,
        "{name} bars the host from managed memory while any kernel runs; copy it instead"
    );
    let host = (kind != MemoryKind::Device).then_some(at);
    Ok(Adopted { address: reachable(&first, at)?, host, _registration: None })
}

/// # Safety
///
/// The bytes are the host's, and stay valid for as long as the result does.
unsafe fn register(cuda: &Cuda, at: Address, len: usize) -> Result<Adopted> {
    let (api, start) = (&cuda.context.api, ptr::with_exposed_provenance_mut(at as usize));
    let flags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
    // SAFETY: the caller vouches for the bytes.
    let result = unsafe { (api.cuMemHostRegister_v2)(start, len, flags) };
    ensure!(
        result != CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED,
        InvalidArgument,
        "a part of the {len} bytes at {at:#x} is registered already; register the whole once, \
             and slice that buffer"
    );
    check(api, "cuMemHostRegister", result)?;
    // SAFETY: it was just registered.
    let _registration = Some(unsafe { cuda.context.own(start, api.cuMemHostUnregister) });
    Ok(Adopted {
        address: reachable(&Attributes::of(api, at)?, at)?,
        host: Some(at),
        _registration,
    })
}

fn reachable(found: &Attributes, at: Address) -> Result<Address> {
    Some(found.device_address)
        .filter(|&address| address != 0)
        .ok_or_else(|| error!(InvalidArgument, "the device cannot reach the memory at {at:#x}"))
}
