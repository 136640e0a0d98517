//! Device, pinned and managed memory. All three lie in the one address space that CUDA gives a
//! 64-bit process.

use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use trunnion_hal::backend::{Address, Slab};
use trunnion_hal::{MemoryKind, Result, ensure};
use trunnion_sys::cuda::*;

use super::Cuda;
use super::status::{call, check};
use crate::stream::gpu::Owned;
use crate::stream::vendor::PointerInfo;

pub(super) enum Memory {
    Device(Owned<Cuda, CUdeviceptr>),
    Pinned(Owned<Cuda, *mut c_void>),
    Managed(Owned<Cuda, CUdeviceptr>),
}

impl Memory {
    pub(super) fn device(cuda: &Arc<Cuda>, len: usize) -> Result<Self> {
        let api = &cuda.context.api;
        let mut address = 0;
        // SAFETY: the call writes one address, which `cuMemFree` takes.
        unsafe {
            check_allocation(api, "cuMemAlloc", (api.cuMemAlloc_v2)(&mut address, len))?;
            Ok(Self::Device(Owned::new(cuda, address, api.cuMemFree_v2)))
        }
    }

    pub(super) fn pinned(cuda: &Arc<Cuda>, len: usize) -> Result<Self> {
        let api = &cuda.context.api;
        let mut start = ptr::null_mut();
        let flags = CU_MEMHOSTALLOC_DEVICEMAP;
        // SAFETY: the call writes one pointer, which `cuMemFreeHost` takes.
        unsafe {
            check_allocation(api, "cuMemHostAlloc", (api.cuMemHostAlloc)(&mut start, len, flags))?;
            Ok(Self::Pinned(Owned::new(cuda, start, api.cuMemFreeHost)))
        }
    }

    pub(super) fn managed(cuda: &Arc<Cuda>, len: usize) -> Result<Self> {
        let api = &cuda.context.api;
        let mut address = 0;
        let mut free = 0;
        // CUDA would grant more memory than is free, and fail unrecoverably when the pages are
        // touched.
        // SAFETY: the call writes two integers.
        unsafe { call!(api.cuMemGetInfo_v2(&mut free, &mut 0)) }?;
        ensure!(len <= free, OutOfMemory, "the device has only {free} bytes free");
        // SAFETY: the call writes one address, which `cuMemFree` takes.
        unsafe {
            let result = (api.cuMemAllocManaged)(&mut address, len, CU_MEM_ATTACH_GLOBAL);
            check_allocation(api, "cuMemAllocManaged", result)?;
            Ok(Self::Managed(Owned::new(cuda, address, api.cuMemFree_v2)))
        }
    }
}

/// Reports `CUDA_ERROR_INVALID_VALUE` as out of memory, because an excessive length is the only
/// invalid argument that our allocations can pass.
fn check_allocation(api: &Api, function: &str, result: CUresult) -> Result<()> {
    let is_too_long = result == CUDA_ERROR_INVALID_VALUE;
    check(api, function, if is_too_long { CUDA_ERROR_OUT_OF_MEMORY } else { result })
}

// SAFETY: the memory stays allocated until the slab is dropped. The library maps real pages for the
// host, so their bytes are initialised.
unsafe impl Slab for Memory {
    fn address(&self) -> Address {
        match self {
            Self::Device(memory) | Self::Managed(memory) => memory.raw(),
            Self::Pinned(memory) => memory.raw().expose_provenance() as Address,
        }
    }

    fn host(&self) -> Option<NonNull<u8>> {
        NonNull::new(match self {
            Self::Device(_) => ptr::null_mut(),
            Self::Pinned(memory) => memory.raw().cast(),
            Self::Managed(memory) => ptr::with_exposed_provenance_mut(memory.raw() as usize),
        })
    }
}

pub(super) fn locate(api: &Api, address: Address) -> Result<Option<PointerInfo>> {
    // For an unknown address, the driver leaves these values zero.
    let (mut memory_type, mut is_managed, mut ordinal): (CUmemorytype, u32, i32) = (0, 0, 0);
    let (mut device_address, mut start, mut len): (Address, Address, usize) = (0, 0, 0);
    let queries: [(_, *mut c_void); 6] = [
        (CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (&raw mut memory_type).cast()),
        (CU_POINTER_ATTRIBUTE_IS_MANAGED, (&raw mut is_managed).cast()),
        (CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, (&raw mut ordinal).cast()),
        (CU_POINTER_ATTRIBUTE_DEVICE_POINTER, (&raw mut device_address).cast()),
        (CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, (&raw mut start).cast()),
        (CU_POINTER_ATTRIBUTE_RANGE_SIZE, (&raw mut len).cast()),
    ];
    let (mut names, mut values) = (queries.map(|it| it.0), queries.map(|it| it.1));
    let count = queries.len() as u32;
    // SAFETY: each attribute is paired with a pointer to a variable of its type.
    unsafe {
        call!(api.cuPointerGetAttributes(count, names.as_mut_ptr(), values.as_mut_ptr(), address))
    }?;
    let kind = match memory_type {
        _ if is_managed != 0 => MemoryKind::Shared,
        CU_MEMORYTYPE_DEVICE => MemoryKind::Device,
        CU_MEMORYTYPE_HOST => MemoryKind::Host,
        _ => return Ok(None),
    };
    let range = start..start.saturating_add(len as u64);
    Ok(Some(PointerInfo { kind, device: ordinal as u64, device_address, range }))
}
