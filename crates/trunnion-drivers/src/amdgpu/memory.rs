//! Allocations from HSA's pools. The host and its GPUs share one address space.

use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use trunnion_hal::Result;
use trunnion_hal::backend::{Address, Slab};
use trunnion_sys::hsa::*;

use super::hsa::{Hsa, Owned, call};

/// The alignment of every HSA allocation.
pub(super) const PAGE_LEN: usize = 4096;

pub(super) struct Memory {
    start: Owned<*mut c_void>,
    is_on_host: bool,
}

impl Memory {
    /// Allocates memory that only the pool's own agent can access.
    pub(super) fn on_gpu(hsa: &Arc<Hsa>, pool: hsa_amd_memory_pool_t, len: usize) -> Result<Self> {
        let mut start = ptr::null_mut();
        // SAFETY: the call writes one pointer, which `hsa_amd_memory_pool_free` takes.
        unsafe {
            call!(hsa.hsa_amd_memory_pool_allocate(pool, len, 0, &mut start))?;
            Ok(Self { start: hsa.own(start, hsa.api.hsa_amd_memory_pool_free), is_on_host: false })
        }
    }

    /// Allocates from a CPU's pool, and grants `gpu` access.
    pub(super) fn on_host(
        hsa: &Arc<Hsa>,
        pool: hsa_amd_memory_pool_t,
        len: usize,
        gpu: hsa_agent_t,
    ) -> Result<Self> {
        let Self { start, .. } = Self::on_gpu(hsa, pool, len)?;
        // SAFETY: the call reads one agent.
        unsafe { call!(hsa.hsa_amd_agents_allow_access(1, &gpu, ptr::null(), start.raw())) }?;
        Ok(Self { start, is_on_host: true })
    }

    pub(super) fn in_region(hsa: &Arc<Hsa>, region: hsa_region_t, len: usize) -> Result<Self> {
        let mut start = ptr::null_mut();
        // SAFETY: the call writes one pointer, which `hsa_memory_free` takes.
        unsafe {
            call!(hsa.hsa_memory_allocate(region, len, &mut start))?;
            Ok(Self { start: hsa.own(start, hsa.api.hsa_memory_free), is_on_host: true })
        }
    }

    pub(super) fn start(&self) -> *mut u8 {
        self.start.raw().cast()
    }
}

// SAFETY: the allocation lives until this value is dropped, and host memory is mapped pages, whose
// bytes always have a value.
unsafe impl Slab for Memory {
    fn address(&self) -> Address {
        self.start().expose_provenance() as Address
    }

    fn host(&self) -> Option<NonNull<u8>> {
        NonNull::new(self.start()).filter(|_| self.is_on_host)
    }
}
