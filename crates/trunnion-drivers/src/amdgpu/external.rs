//! Imports memory that was allocated outside trunnion.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use trunnion_hal::backend::Address;
use trunnion_hal::{MemoryKind, Result, ensure};
use trunnion_sys::hsa::*;

use super::hsa::{Hsa, Owned, call};
use super::topology::Gpu;

pub(super) type ExternalSlab = crate::external::ExternalSlab<Owned<*mut c_void>>;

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
    let mut agent = gpu.agent;
    let found = describe(hsa, start)?;
    let is_ordinary =
        matches!(found.type_, HSA_EXT_POINTER_TYPE_UNKNOWN | HSA_EXT_POINTER_TYPE_LOCKED);
    if is_ordinary && kind == MemoryKind::Host {
        let mut address = ptr::null_mut();
        // SAFETY: the caller guarantees that the range is valid, the call writes one pointer, and
        // each lock is paired with one unlock.
        let lock = unsafe {
            call!(hsa.hsa_amd_memory_lock(start, len, &mut agent, 1, &mut address))?;
            hsa.own(start, hsa.api.hsa_amd_memory_unlock)
        };
        return Ok(ExternalSlab {
            address: address.addr() as Address,
            host: Some(at),
            _registration: Some(lock),
        });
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
