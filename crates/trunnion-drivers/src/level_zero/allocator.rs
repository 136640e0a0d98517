//! The allocators of a context, from which the HAL's pools get their slabs.

use std::ffi::c_void;
use std::ptr::{self, NonNull, null_mut};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use trunnion_hal::backend::{Address, SLAB_ALIGNMENT, Slab};
use trunnion_hal::{MemoryKind, Result, ensure};
use trunnion_sys::level_zero::*;

use super::calls::{NativeContext, call, ze_struct};
use super::gpu::Gpu;

/// Allocates one GPU's device and shared memory, or a context's host memory.
pub(super) struct Allocator {
    /// The indirect-access flags of every memory kind that a buffer has used so far.
    kinds_in_use: AtomicU32,
    slabs_freed: AtomicU64,
    native: Arc<NativeContext>,
}

pub(super) struct Memory {
    address: Address,
    kind: MemoryKind,
    is_owned: bool,
    allocator: Arc<Allocator>,
}

pub(super) fn pointer(address: Address) -> *mut c_void {
    ptr::with_exposed_provenance_mut(address as usize)
}

impl Allocator {
    pub(super) fn new(native: &Arc<NativeContext>) -> Arc<Self> {
        let (kinds_in_use, slabs_freed) = Default::default();
        Arc::new(Self { kinds_in_use, slabs_freed, native: native.clone() })
    }

    /// Marks a memory kind as in use. The mark is permanent, because Intel's driver never clears an
    /// indirect-access flag of a kernel.
    pub(super) fn before_allocation(&self, kind: MemoryKind) {
        let flag = match kind {
            MemoryKind::Host => ZE_KERNEL_INDIRECT_ACCESS_FLAG_HOST,
            MemoryKind::Shared => ZE_KERNEL_INDIRECT_ACCESS_FLAG_SHARED,
            _ => ZE_KERNEL_INDIRECT_ACCESS_FLAG_DEVICE,
        };
        if self.kinds_in_use() & flag == 0 {
            self.kinds_in_use.fetch_or(flag, Relaxed);
        }
    }

    pub(super) fn clear_kinds_in_use(&self) {
        self.kinds_in_use.store(0, Relaxed);
    }

    pub(super) fn kinds_in_use(&self) -> ze_kernel_indirect_access_flags_t {
        self.kinds_in_use.load(Relaxed)
    }

    /// The number of slabs freed so far. After it changes, an address may belong to a different
    /// allocation.
    pub(super) fn slabs_freed(&self) -> u64 {
        self.slabs_freed.load(Acquire)
    }

    pub(super) fn allocate(
        self: &Arc<Self>,
        gpu: &Gpu,
        kind: MemoryKind,
        len: usize,
    ) -> Result<Memory> {
        ensure!(
            kind != MemoryKind::Shared || gpu.shared_access & ZE_MEMORY_ACCESS_CAP_FLAG_RW != 0,
            Unsupported,
            "{} has no shared memory; allocate host or device memory",
            gpu.info.name
        );
        let limit = if gpu.platform.has_relaxed_limits {
            gpu.info.memory.max(gpu.max_allocation_len)
        } else {
            gpu.max_allocation_len
        };
        ensure!(len as u64 <= limit, OutOfMemory, "one allocation has at most {limit} bytes");
        let relaxed = ze_struct!(
            ze_relaxed_allocation_limits_exp_desc_t,
            ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC,
            flags: ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE
        );
        let mut on_gpu =
            ze_struct!(ze_device_mem_alloc_desc_t, ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC);
        let mut on_host =
            ze_struct!(ze_host_mem_alloc_desc_t, ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC);
        if len as u64 > gpu.max_allocation_len {
            let next =
                if kind == MemoryKind::Host { &mut on_host.pNext } else { &mut on_gpu.pNext };
            *next = (&raw const relaxed).cast();
        }
        let api = &self.native.api;
        let context = self.native.context.0;
        let device = gpu.handle.0;
        let alignment = SLAB_ALIGNMENT;
        let start = &mut null_mut();
        // SAFETY: the device belongs to the context, and each call writes one pointer.
        unsafe {
            match kind {
                MemoryKind::Host => {
                    call!(api, zeMemAllocHost(context, &on_host, len, alignment, start))
                }
                MemoryKind::Shared => call!(
                    api,
                    zeMemAllocShared(context, &on_gpu, &on_host, len, alignment, device, start)
                ),
                _ => call!(api, zeMemAllocDevice(context, &on_gpu, len, alignment, device, start)),
            }
        }?;
        let address = start.expose_provenance() as Address;
        Ok(Memory { address, kind, is_owned: true, allocator: self.clone() })
    }

    /// Wraps memory that was not allocated here. If `is_owned`, dropping the result frees it.
    ///
    /// # Safety
    ///
    /// `address` must be in an allocation of `kind` in this context, which outlives the result. If
    /// `is_owned`, it must be the allocation's start, and nothing else may free the allocation.
    pub(super) unsafe fn wrap(
        self: &Arc<Self>,
        kind: MemoryKind,
        address: Address,
        is_owned: bool,
    ) -> Memory {
        self.before_allocation(kind);
        Memory { address, kind, is_owned, allocator: self.clone() }
    }
}

// SAFETY: owned memory lives until this value is dropped, and the importer guarantees the lifetime
// of imported memory. Host and shared memory are mapped pages, whose bytes always have a value.
unsafe impl Slab for Memory {
    fn address(&self) -> Address {
        self.address
    }

    fn host(&self) -> Option<NonNull<u8>> {
        NonNull::new(pointer(self.address).cast()).filter(|_| self.kind != MemoryKind::Device)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // Count the slab before freeing it, because the driver may reuse the address immediately.
        self.allocator.slabs_freed.fetch_add(1, Release);
        let NativeContext { api, context, deferred_error, .. } = &*self.allocator.native;
        if self.is_owned {
            // SAFETY: the memory was allocated in this context, and the HAL drops a slab only when
            // it is idle.
            deferred_error
                .record(unsafe { call!(api, zeMemFree(context.0, pointer(self.address))) });
        }
    }
}
