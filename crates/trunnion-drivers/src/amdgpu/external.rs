//! Imports memory that was allocated outside trunnion.

use std::ffi::c_void;
use std::ptr;
use std::sync::{Arc, Mutex};

use trunnion_hal::backend::Address;
use trunnion_hal::{MemoryKind, Result, ensure};
use trunnion_sys::hsa::*;

use super::hsa::{Hsa, call};
use super::lock;
use super::topology::Gpu;

pub(super) type ExternalSlab = crate::external::ExternalSlab<LockedRange>;

/// The start and length of each live [`LockedRange`]. HSA identifies a lock by its start alone when
/// it unlocks, so two locks with one start must have the same length.
static LOCKED: Mutex<Vec<(usize, usize)>> = Mutex::new(Vec::new());

/// Ordinary host memory that is locked (pinned) for a GPU.
pub(super) struct LockedRange {
    start: usize,
    hsa: Arc<Hsa>,
}

impl LockedRange {
    /// Locks a range, and also returns its address on the GPU.
    ///
    /// # Safety
    ///
    /// The range must stay valid until the result is dropped.
    unsafe fn new(
        hsa: &Arc<Hsa>,
        mut gpu: hsa_agent_t,
        start: *mut c_void,
        len: usize,
    ) -> Result<(Self, Address)> {
        let mut locked = lock(&LOCKED);
        let earlier = locked.iter().find(|range| range.0 == start.addr());
        let earlier_len = earlier.map_or(len, |range| range.1);
        ensure!(
            earlier_len == len,
            InvalidArgument,
            "the memory at {start:p} is already registered with {earlier_len} bytes, not {len}; \
             register it once, and slice that buffer"
        );
        let mut address = ptr::null_mut();
        // SAFETY: the caller guarantees that the range is valid, and the call writes one pointer.
        unsafe { call!(hsa.hsa_amd_memory_lock(start, len, &mut gpu, 1, &mut address)) }?;
        locked.push((start.addr(), len));
        Ok((Self { start: start.expose_provenance(), hsa: hsa.clone() }, address.addr() as Address))
    }
}

impl Drop for LockedRange {
    fn drop(&mut self) {
        let mut locked = lock(&LOCKED);
        // SAFETY: this is the one unlock for the lock in `new`.
        unsafe {
            (self.hsa.api.hsa_amd_memory_unlock)(ptr::with_exposed_provenance_mut(self.start))
        };
        if let Some(index) = locked.iter().position(|range| range.0 == self.start) {
            locked.swap_remove(index);
        }
    }
}

/// # Safety
///
/// As for [`import_external`](trunnion_hal::backend::ExternalMemory::import_external).
pub(super) unsafe fn import_external(
    hsa: &Arc<Hsa>,
    gpu: &Gpu,
    kind: MemoryKind,
    at: Address,
    len: usize,
) -> Result<ExternalSlab> {
    let start = ptr::with_exposed_provenance_mut(at as usize);
    let agent = gpu.agent;
    let found = describe(hsa, start)?;
    let is_ordinary =
        matches!(found.type_, HSA_EXT_POINTER_TYPE_UNKNOWN | HSA_EXT_POINTER_TYPE_LOCKED);
    if is_ordinary && kind == MemoryKind::Host {
        // SAFETY: the caller guarantees that the range stays valid until the slab is dropped.
        let (range, address) = unsafe { LockedRange::new(hsa, agent, start, len) }?;
        return Ok(ExternalSlab { address, host: Some(at), _registration: Some(range) });
    }

    let name = &gpu.info.name;
    let is_on_gpu = found.agentOwner.handle == agent.handle;
    ensure!(
        !is_ordinary && is_on_gpu == (kind == MemoryKind::Device),
        InvalidArgument,
        "the {len} bytes at {at:#x} are not {kind:?} memory of {name}"
    );
    let room = (found.agentBaseAddress.addr() + found.sizeInBytes).saturating_sub(start.addr());
    ensure!(
        len <= room,
        InvalidArgument,
        "the allocation at {at:#x} has {room} bytes from there on, not {len}"
    );
    if !is_on_gpu {
        let base = found.agentBaseAddress;
        // SAFETY: the call reads one agent.
        unsafe { call!(hsa.hsa_amd_agents_allow_access(1, &agent, ptr::null(), base)) }?;
    }
    Ok(ExternalSlab { address: at, host: (!is_on_gpu).then_some(at), _registration: None })
}

fn describe(hsa: &Hsa, start: *mut c_void) -> Result<hsa_amd_pointer_info_t> {
    // SAFETY: all zeros is a valid value of the struct, and the call writes at most `size` bytes.
    unsafe {
        let size = size_of::<hsa_amd_pointer_info_t>() as u32;
        let mut info = hsa_amd_pointer_info_t { size, ..std::mem::zeroed() };
        call!(hsa.hsa_amd_pointer_info(start, &mut info, None, ptr::null_mut(), ptr::null_mut()))?;
        Ok(info)
    }
}
