//! The allocators of a context, from which the HAL's pools get their slabs.

use std::ffi::c_void;
use std::ptr::{self, NonNull, null_mut};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use trunnion_hal::backend::{Address, SLAB_ALIGNMENT, Slab};
use trunnion_hal::{MemoryKind, Result, ensure, error};
use trunnion_sys::level_zero::*;

use super::calls::{Native, call, typed};
use super::gpu::Gpu;

/// The source of one GPU's device and shared memory, or of a context's host memory.
pub(super) struct Allocator {
    /// The indirect-access flags of the kinds that buffers have had.
    kinds_in_use: AtomicU32,
    slabs_gone: AtomicU64,
    native: Arc<Native>,
}

pub(super) struct Memory {
    address: Address,
    kind: MemoryKind,
    is_ours: bool,
    allocator: Arc<Allocator>,
}

pub(super) fn pointer(address: Address) -> *mut c_void {
    ptr::with_exposed_provenance_mut(address as usize)
}

impl Allocator {
    pub(super) fn new(native: &Arc<Native>) -> Arc<Self> {
        let (kinds_in_use, slabs_gone) = Default::default();
        Arc::new(Self { kinds_in_use, slabs_gone, native: native.clone() })
    }

    /// A kind stays in use from then on, as Intel's driver never takes a flag off a kernel.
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

    pub(super) fn forget_uses(&self) {
        self.kinds_in_use.store(0, Relaxed);
    }

    pub(super) fn kinds_in_use(&self) -> ze_kernel_indirect_access_flags_t {
        self.kinds_in_use.load(Relaxed)
    }

    /// Once this has changed, an address may belong to another allocation than it did.
    pub(super) fn slabs_gone(&self) -> u64 {
        self.slabs_gone.load(Acquire)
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
        let limit = match gpu.platform.has_relaxed_limits {
            true => gpu.info.memory.max(gpu.max_allocation_len),
            false => gpu.max_allocation_len,
        };
        ensure!(len as u64 <= limit, OutOfMemory, "one allocation has at most {limit} bytes");
        let relaxed = typed!(
            ze_relaxed_allocation_limits_exp_desc_t,
            ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC,
            flags: ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE
        );
        let mut on_gpu =
            typed!(ze_device_mem_alloc_desc_t, ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC);
        let mut on_host = typed!(ze_host_mem_alloc_desc_t, ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC);
        if len as u64 > gpu.max_allocation_len {
            let next =
                if kind == MemoryKind::Host { &mut on_host.pNext } else { &mut on_gpu.pNext };
            *next = (&raw const relaxed).cast();
        }
        let (api, context, device) = (&self.native.api, self.native.context.0, gpu.handle.0);
        let (alignment, start) = (SLAB_ALIGNMENT, &mut null_mut());
        // SAFETY: the device is the context's, and each call writes one pointer.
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
        Ok(Memory { address, kind, is_ours: true, allocator: self.clone() })
    }

    /// Memory that other code allocated in this context.
    pub(super) fn import_external(
        self: &Arc<Self>,
        gpu: &Gpu,
        kind: MemoryKind,
        address: Address,
        len: usize,
    ) -> Result<Memory> {
        let (api, context, at) = (&self.native.api, self.native.context.0, pointer(address));
        let (name, mut owner) = (&gpu.info.name, null_mut());
        let mut about = typed!(
            ze_memory_allocation_properties_t,
            ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES
        );
        // SAFETY: the call takes any pointer, and writes only what it is given.
        unsafe { call!(api, zeMemGetAllocProperties(context, at, &mut about, &mut owner)) }?;
        let found = match about.type_ {
            ZE_MEMORY_TYPE_DEVICE => MemoryKind::Device,
            ZE_MEMORY_TYPE_SHARED => MemoryKind::Shared,
            ZE_MEMORY_TYPE_HOST | ZE_MEMORY_TYPE_HOST_IMPORTED => MemoryKind::Host,
            _ if kind == MemoryKind::Host => {
                return Err(error!(
                    Unsupported,
                    "{name} cannot use the host's ordinary memory; allocate host memory from it"
                ));
            }
            _ => {
                return Err(error!(
                    InvalidArgument,
                    "{name}'s context has nothing at {address:#x}"
                ));
            }
        };
        ensure!(found == kind, InvalidArgument, "{address:#x} is {found:?} memory, not {kind:?}");
        ensure!(
            kind == MemoryKind::Host || owner.is_null() || owner == gpu.handle.0,
            InvalidArgument,
            "the memory at {address:#x} belongs to another device than {name}"
        );
        let (mut start, mut whole_len) = (null_mut(), 0);
        // SAFETY: the pointer is into an allocation, and the call writes only what it is given.
        unsafe { call!(api, zeMemGetAddressRange(context, at, &mut start, &mut whole_len)) }?;
        let left = whole_len.saturating_sub(at.addr().wrapping_sub(start.addr()));
        ensure!(
            len <= left,
            InvalidArgument,
            "the allocation has {left} bytes from {address:#x} on, not {len}"
        );
        self.before_allocation(kind);
        Ok(Memory { address, kind, is_ours: false, allocator: self.clone() })
    }
}

// SAFETY: the memory stays until it is dropped, or as long as whoever lent it has promised. Host
// and shared memory are real pages, whose bytes have some value.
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
        // Counted first, as the address can be given out again at once.
        self.allocator.slabs_gone.fetch_add(1, Release);
        let Native { api, context, mishap, .. } = &*self.allocator.native;
        if self.is_ours {
            // SAFETY: we allocated it in this context, and a slab is dropped idle.
            mishap.note(unsafe { call!(api, zeMemFree(context.0, pointer(self.address))) });
        }
    }
}
