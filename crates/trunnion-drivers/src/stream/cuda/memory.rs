//! Device, pinned and managed memory. All three lie in the one address space that CUDA gives a
//! 64-bit process.

use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use trunnion_hal::backend::{Address, Slab};
use trunnion_hal::{Result, ensure};
use trunnion_sys::cuda::*;

use super::context::{Context, Owned};
use super::status::{call, check};

pub(super) enum Memory {
    Device(Owned<CUdeviceptr>),
    Pinned(Owned<*mut c_void>),
    Managed(Owned<CUdeviceptr>),
}

impl Memory {
    pub(super) fn device(context: &Arc<Context>, len: usize) -> Result<Self> {
        let (api, mut address) = (&context.api, 0);
        // SAFETY: the call writes one address, which `cuMemFree` takes.
        unsafe {
            allocated(api, "cuMemAlloc", (api.cuMemAlloc_v2)(&mut address, len))?;
            Ok(Self::Device(context.own(address, api.cuMemFree_v2)))
        }
    }

    pub(super) fn pinned(context: &Arc<Context>, len: usize) -> Result<Self> {
        let (api, mut start, flags) = (&context.api, ptr::null_mut(), CU_MEMHOSTALLOC_DEVICEMAP);
        // SAFETY: the call writes one pointer, which `cuMemFreeHost` takes.
        unsafe {
            allocated(api, "cuMemHostAlloc", (api.cuMemHostAlloc)(&mut start, len, flags))?;
            Ok(Self::Pinned(context.own(start, api.cuMemFreeHost)))
        }
    }

    pub(super) fn managed(context: &Arc<Context>, len: usize) -> Result<Self> {
        let (api, mut address, mut free) = (&context.api, 0, 0);
        // CUDA would grant more than there is, and fail past recovery when the pages are touched.
        // SAFETY: the call writes two integers.
        unsafe { call!(api.cuMemGetInfo_v2(&mut free, &mut 0)) }?;
        ensure!(len <= free, OutOfMemory, "the device has only {free} bytes free");
        // SAFETY: the call writes one address, which `cuMemFree` takes.
        unsafe {
            let result = (api.cuMemAllocManaged)(&mut address, len, CU_MEM_ATTACH_GLOBAL);
            allocated(api, "cuMemAllocManaged", result)?;
            Ok(Self::Managed(context.own(address, api.cuMemFree_v2)))
        }
    }
}

/// The only value of ours that an allocation can find invalid is a length that is too great.
fn allocated(api: &Api, function: &str, result: CUresult) -> Result<()> {
    let is_too_long = result == CUDA_ERROR_INVALID_VALUE;
    check(api, function, if is_too_long { CUDA_ERROR_OUT_OF_MEMORY } else { result })
}

// SAFETY: the memory stays until its owner is dropped, and the library maps real pages for the host,
// whose bytes have some value.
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
