//! Selects the memory pools to use from those that each agent offers.

use trunnion_hal::{Result, error};
use trunnion_sys::hsa::*;

use super::hsa::{Hsa, list, query};

const COARSE: u32 = HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED;
const FINE: u32 = HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED;
const KERNARG: u32 = HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT;

/// The memory of one CPU agent.
pub(super) struct HostPools {
    /// For data that the host or the GPU writes, and the other reads afterwards.
    pub(super) coarse: hsa_amd_memory_pool_t,
    pub(super) kernarg: hsa_amd_memory_pool_t,
    /// For data that the host and the GPU use concurrently, possibly with atomics.
    pub(super) fine: hsa_amd_memory_pool_t,
    /// Also fine-grained, and accessible to every GPU without `hsa_amd_agents_allow_access`.
    pub(super) fine_region: hsa_region_t,
}

/// The memory of one GPU agent.
#[derive(Clone)]
pub(super) struct GpuPools {
    pub(super) memory: hsa_amd_memory_pool_t,
    pub(super) memory_len: usize,
    /// The bytes of LDS that a workgroup can have.
    pub(super) shared_memory_len: usize,
}

#[derive(Clone, Copy)]
struct Pool {
    handle: hsa_amd_memory_pool_t,
    segment: hsa_amd_segment_t,
    len: usize,
    /// The pool's global flags, or 0 unless the pool is global and allocatable.
    flags: u32,
    is_accessible_by_all: bool,
}

impl HostPools {
    pub(super) fn find(hsa: &Hsa, cpu: hsa_agent_t, index: usize) -> Result<Self> {
        let missing = |what| error!(NotFound, "CPU agent {index} has no {what} that GPUs can use");
        let pools = pools_of(hsa, cpu)?;
        let with =
            |flag| pools.iter().filter(move |p| p.is_accessible_by_all && p.flags & flag != 0);
        let coarse = with(COARSE).next().ok_or_else(|| missing("coarse-grained memory pool"))?;
        let kernarg = with(KERNARG).next().ok_or_else(|| missing("kernarg memory pool"))?;
        // Prefer a pool that is not for kernargs, because kernarg memory is uncached.
        let fine = with(FINE).min_by_key(|pool| pool.flags & KERNARG);
        Ok(Self {
            coarse: coarse.handle,
            kernarg: kernarg.handle,
            fine: fine.ok_or_else(|| missing("fine-grained memory pool"))?.handle,
            fine_region: fine_region(hsa, cpu)?.ok_or_else(|| missing("fine-grained region"))?,
        })
    }
}

impl GpuPools {
    pub(super) fn find(hsa: &Hsa, gpu: hsa_agent_t) -> Result<Self> {
        let pools = pools_of(hsa, gpu)?;
        let memory = (pools.iter().find(|pool| pool.flags & COARSE != 0))
            .ok_or_else(|| error!(NotFound, "a GPU has no coarse-grained memory pool"))?;
        let shared = pools.iter().find(|pool| pool.segment == HSA_AMD_SEGMENT_GROUP);
        let shared_memory_len = shared.map_or(0, |pool| pool.len);
        Ok(Self { memory: memory.handle, memory_len: memory.len, shared_memory_len })
    }
}

fn pools_of(hsa: &Hsa, agent: hsa_agent_t) -> Result<Vec<Pool>> {
    // SAFETY: `list!` passes a callback with matching data, and the call only invokes it.
    let pools = unsafe { list!(hsa.hsa_amd_agent_iterate_memory_pools(agent)) }?;
    pools.into_iter().map(|pool| describe(hsa, pool)).collect()
}

fn describe(hsa: &Hsa, handle: hsa_amd_memory_pool_t) -> Result<Pool> {
    // SAFETY: each attribute has the type that it is read as.
    unsafe {
        macro_rules! get {
            ($attribute:ident) => {
                query!(hsa.hsa_amd_memory_pool_get_info(handle, $attribute))?
            };
        }
        let segment: u32 = get!(HSA_AMD_MEMORY_POOL_INFO_SEGMENT);
        let len: usize = get!(HSA_AMD_MEMORY_POOL_INFO_SIZE);
        let is_allocatable: u8 = get!(HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_ALLOWED);
        let is_accessible_by_all: u8 = get!(HSA_AMD_MEMORY_POOL_INFO_ACCESSIBLE_BY_ALL);
        let flags: u32 = if segment == HSA_AMD_SEGMENT_GLOBAL && is_allocatable != 0 {
            get!(HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS)
        } else {
            0
        };
        Ok(Pool { handle, segment, len, flags, is_accessible_by_all: is_accessible_by_all != 0 })
    }
}

fn fine_region(hsa: &Hsa, cpu: hsa_agent_t) -> Result<Option<hsa_region_t>> {
    // SAFETY: `list!` passes a callback with matching data, and each attribute is read as its real
    // type.
    unsafe {
        for region in list!(hsa.hsa_agent_iterate_regions(cpu))? {
            let segment: u32 = query!(hsa.hsa_region_get_info(region, HSA_REGION_INFO_SEGMENT))?;
            if segment != HSA_REGION_SEGMENT_GLOBAL {
                continue;
            }
            let flags: u32 = query!(hsa.hsa_region_get_info(region, HSA_REGION_INFO_GLOBAL_FLAGS))?;
            let is_allocatable: u8 =
                query!(hsa.hsa_region_get_info(region, HSA_REGION_INFO_RUNTIME_ALLOC_ALLOWED))?;
            if is_allocatable != 0 && flags & HSA_REGION_GLOBAL_FLAG_FINE_GRAINED != 0 {
                return Ok(Some(region));
            }
        }
    }
    Ok(None)
}
