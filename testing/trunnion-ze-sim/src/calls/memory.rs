//! Unified shared memory.

use std::ffi::c_void;

use super::prelude::*;
use crate::argument::{Chain, raw_or_null};
use crate::memory::{Allocation, DEVICE_BITS, PAGE, Pages};

type Address = *mut c_void;

pub fn zeMemAllocDevice(
    driver: &mut Driver,
    context: Handle<Context>,
    desc: In<ze_device_mem_alloc_desc_t>,
    len: usize,
    alignment: usize,
    device: Handle<Device>,
    out: Out<Address>,
) -> Result {
    let is_relaxed = is_relaxed(desc.with_extensions(ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC).1);
    let location = (ZE_MEMORY_TYPE_DEVICE, Some(device));
    allocate(driver, context, location, len as u64, alignment as u64, is_relaxed, &out)
}

pub fn zeMemAllocShared(
    driver: &mut Driver,
    context: Handle<Context>,
    desc: In<ze_device_mem_alloc_desc_t>,
    host_desc: In<ze_host_mem_alloc_desc_t>,
    len: usize,
    alignment: usize,
    device: Handle<Device>,
    out: Out<Address>,
) -> Result {
    let is_relaxed = is_relaxed(desc.with_extensions(ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC).1);
    host_desc.without_extensions(ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC);
    let location = (ZE_MEMORY_TYPE_SHARED, device.non_null());
    allocate(driver, context, location, len as u64, alignment as u64, is_relaxed, &out)
}

pub fn zeMemAllocHost(
    driver: &mut Driver,
    context: Handle<Context>,
    desc: In<ze_host_mem_alloc_desc_t>,
    len: usize,
    alignment: usize,
    out: Out<Address>,
) -> Result {
    let mut chain = desc.with_extensions(ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC).1;
    if gpu::is_current()
        && let [pages] = &chain.take::<ze_external_memmap_sysmem_ext_desc_t>(
            ZE_STRUCTURE_TYPE_EXTERNAL_MEMMAP_SYSMEM_EXT_DESC,
        )[..]
    {
        chain.end();
        return map(driver, context, pages.read().get(), len as u64, &out);
    }
    let is_relaxed = is_relaxed(chain);
    let location = (ZE_MEMORY_TYPE_HOST, None);
    allocate(driver, context, location, len as u64, alignment as u64, is_relaxed, &out)
}

/// Turns the application's own pages into a host allocation.
fn map(
    state: &mut State,
    context: Handle<Context>,
    desc: &ze_external_memmap_sysmem_ext_desc_t,
    len: u64,
    out: &Out<Address>,
) -> Result {
    let address = desc.pSystemMemory as u64;
    require!(len > 0 && len == desc.size, "the allocation and the mapping differ in size");
    require!((address | len).is_multiple_of(PAGE), "the mapped memory is not aligned to pages");
    if len > gpu::MAX_ALLOCATION {
        return Err(ZE_RESULT_ERROR_UNSUPPORTED_SIZE);
    }
    let overlaps = |it: &Allocation| it.address < address + len && address < it.address + it.len;
    require!(!state.all().any(overlaps), "the mapped memory overlaps an allocation");
    let allocation = Allocation {
        address,
        len,
        kind: ZE_MEMORY_TYPE_HOST,
        device: None,
        resident_on: Vec::new(),
        pages: Some(Pages::of_application(address, len, state.first_device_of(context))),
    };
    state.add_allocation(context.0, allocation);
    out.set(desc.pSystemMemory);
    Ok(())
}

fn is_relaxed(mut chain: Chain) -> bool {
    let kind = ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC;
    let limits = chain.take::<ze_relaxed_allocation_limits_exp_desc_t>(kind);
    chain.end();
    limits
        .iter()
        .any(|limit| limit.read().get().flags == ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE)
}

fn allocate(
    state: &mut State,
    context: Handle<Context>,
    (kind, device): (ze_memory_type_t, Option<Handle<Device>>),
    len: u64,
    alignment: u64,
    is_relaxed: bool,
    out: &Out<Address>,
) -> Result {
    device.iter().for_each(|&device| state.require_member(context, device));
    require!(len > 0, "an allocation is empty");
    require!(
        alignment & alignment.wrapping_sub(1) == 0,
        "the alignment {alignment} is not a power of two"
    );
    if len > gpu::MAX_ALLOCATION && !is_relaxed {
        return Err(ZE_RESULT_ERROR_UNSUPPORTED_SIZE);
    }
    let used: u64 = state
        .all::<Allocation>()
        .filter(|other| other.device == device)
        .map(|other| other.len)
        .sum();
    let fits = len.saturating_add(used) <= gpu::MEMORY && alignment <= gpu::MEMORY;
    let pages = fits.then(|| Pages::new(len, alignment)).flatten().ok_or(match kind {
        ZE_MEMORY_TYPE_HOST => ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY,
        _ => ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY,
    })?;
    let address = pages.start | if kind == ZE_MEMORY_TYPE_DEVICE { DEVICE_BITS } else { 0 };
    let allocation =
        Allocation { address, len, kind, device, resident_on: Vec::new(), pages: Some(pages) };
    state.add_allocation(context.0, allocation);
    out.set(address as Address);
    Ok(())
}

impl State {
    /// Returns the allocation at `address`, which must exist and belong to `context`.
    fn require_allocation(&self, context: Handle<Context>, address: u64) -> Handle<Allocation> {
        let found = self.allocation_at(address);
        let handle = found.unwrap_or_else(|| violation!("{address:#x} is in no allocation"));
        self.require_in(context.0, handle);
        handle
    }

    /// Returns the allocation at `address`, if it belongs to `context`. Querying any other address
    /// is allowed, so it is not a violation.
    fn look_up(
        &self,
        context: Handle<Context>,
        address: *const c_void,
    ) -> Option<Handle<Allocation>> {
        let context = self.context_of(context);
        self.allocation_at(address as u64).filter(|&handle| self.context_of(handle) == context)
    }
}

pub fn zeMemFree(driver: &mut Driver, context: Handle<Context>, address: Address) -> Result {
    let handle = driver.require_allocation(context, address as u64);
    require!(driver[handle].pages.is_some(), "the memory belongs to a module");
    require!(driver[handle].address == address as u64, "{address:?} is not the allocation's start");
    driver.remove_allocation(handle);
    Ok(())
}

pub fn zeMemGetAllocProperties(
    driver: &mut Driver,
    context: Handle<Context>,
    address: *const c_void,
    out: Out<ze_memory_allocation_properties_t>,
    device: Handles<Device>,
) -> Result {
    let found = driver.look_up(context, address);
    let properties =
        found.map_or_else(Default::default, |handle| ze_memory_allocation_properties_t {
            type_: driver[handle].kind,
            id: handle.0,
            pageSize: 4096,
            ..Default::default()
        });
    out.fill(ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES, properties).end();
    device.set_if_not_null(raw_or_null(found.and_then(|handle| driver[handle].device)));
    Ok(())
}

pub fn zeMemGetAddressRange(
    driver: &mut Driver,
    context: Handle<Context>,
    address: *const c_void,
    start: Out<Address>,
    len: Out<usize>,
) -> Result {
    let handle = driver.look_up(context, address).ok_or(ZE_RESULT_ERROR_UNKNOWN)?;
    start.set_if_not_null(driver[handle].address as Address);
    len.set_if_not_null(driver[handle].len as usize);
    Ok(())
}

pub fn zeContextMakeMemoryResident(
    driver: &mut Driver,
    context: Handle<Context>,
    device: Handle<Device>,
    address: Address,
    len: usize,
) -> Result {
    driver.require_member(context, device);
    let handle = driver.require_allocation(context, address as u64);
    driver.span(context.0, device, address as u64, len as u64);
    if !driver[handle].resident_on.contains(&device) {
        driver[handle].resident_on.push(device);
    }
    Ok(())
}

pub fn zeContextEvictMemory(
    driver: &mut Driver,
    context: Handle<Context>,
    device: Handle<Device>,
    address: Address,
    _: usize,
) -> Result {
    let handle = driver.require_allocation(context, address as u64);
    driver.require_idle(handle, "evicted");
    driver[handle].resident_on.retain(|&other| other != device);
    Ok(())
}
