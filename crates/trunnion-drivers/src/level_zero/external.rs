//! Imports memory: other code's allocations in the context, and the host's ordinary memory.

use std::collections::BTreeMap;
use std::ptr::{NonNull, null_mut};
use std::sync::Mutex;

use trunnion_hal::backend::{Address, Slab};
use trunnion_hal::internal::{page_len, whole_pages};
use trunnion_hal::{MemoryKind, Result, ensure, error};
use trunnion_sys::level_zero::*;

use super::allocator::{Memory, pointer};
use super::calls::{call, ze_struct};
use super::context::Member;
use super::lock;

/// The start and end of each mapping of ordinary memory. Intel's driver keeps one table of
/// allocations for all contexts, does not check for an overlap, and aborts when it frees the second
/// of two allocations with one address. The lock is held while a mapping is created or freed.
static MAPPINGS: Mutex<BTreeMap<Address, Address>> = Mutex::new(BTreeMap::new());

/// # Safety
///
/// As for [`import_external`](trunnion_hal::backend::ExternalMemory::import_external).
pub(super) unsafe fn import(
    member: &Member,
    kind: MemoryKind,
    at: Address,
    len: usize,
) -> Result<Box<dyn Slab>> {
    let end = at + len as Address;
    let mut mappings = lock(&MAPPINGS);
    // A mapping looks like any host allocation, but its owner may free it while the memory lives.
    ensure!(
        mappings.range(..end).next_back().is_none_or(|(_, &other_end)| other_end <= at),
        InvalidArgument,
        "a page of the {len} bytes at {at:#x} is registered already; register the whole once, and \
         slice that buffer"
    );
    match describe(member, at)? {
        Some(found) => {
            check_allocation(member, kind, at, len, found)?;
            // SAFETY: the range is in an allocation of `kind`, which the caller keeps alive.
            Ok(Box::new(unsafe { member.allocator(kind).wrap(kind, at, false) }))
        }
        None if kind == MemoryKind::Host => {
            let pages = whole_pages(at as usize..end as usize);
            // SAFETY: the caller guarantees that the pages are writable and outlive the slab, and
            // no mapping has any of them.
            let memory = unsafe { map(member, at, pages.len()) }?;
            mappings.insert(at, pages.end as Address);
            Ok(Box::new(Mapping { start: at, memory: Some(memory) }))
        }
        None => {
            let name = &member.gpu.info.name;
            Err(error!(InvalidArgument, "{name}'s context has nothing at {at:#x}"))
        }
    }
}

/// The kind of an allocation, and its device or null.
type Description = (MemoryKind, ze_device_handle_t);

/// Describes the allocation that contains `at`, if there is one.
fn describe(member: &Member, at: Address) -> Result<Option<Description>> {
    let (context, _) = member.handles();
    let mut owner = null_mut();
    let mut properties = ze_struct!(
        ze_memory_allocation_properties_t,
        ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES
    );
    let api = member.api();
    // SAFETY: the call accepts any pointer, and writes only its output arguments.
    unsafe {
        call!(api, zeMemGetAllocProperties(context, pointer(at), &mut properties, &mut owner))
    }?;
    let kind = match properties.type_ {
        ZE_MEMORY_TYPE_DEVICE => MemoryKind::Device,
        ZE_MEMORY_TYPE_SHARED => MemoryKind::Shared,
        ZE_MEMORY_TYPE_HOST | ZE_MEMORY_TYPE_HOST_IMPORTED => MemoryKind::Host,
        _ => return Ok(None),
    };
    Ok(Some((kind, owner)))
}

/// Checks that the allocation at `at` is memory of `kind` that the GPU can use, and has `len` bytes
/// from there on.
fn check_allocation(
    member: &Member,
    kind: MemoryKind,
    at: Address,
    len: usize,
    (found, owner): Description,
) -> Result<()> {
    let (context, device) = member.handles();
    ensure!(found == kind, InvalidArgument, "{at:#x} is {found:?} memory, not {kind:?}");
    ensure!(
        kind == MemoryKind::Host || owner.is_null() || owner == device,
        InvalidArgument,
        "the memory at {at:#x} belongs to another device than {}",
        member.gpu.info.name
    );
    let api = member.api();
    let mut start = null_mut();
    let mut whole_len = 0;
    // SAFETY: the pointer is inside an allocation, and the call writes only its output arguments.
    unsafe { call!(api, zeMemGetAddressRange(context, pointer(at), &mut start, &mut whole_len)) }?;
    let left = whole_len.saturating_sub((at as usize).wrapping_sub(start.addr()));
    ensure!(
        len <= left,
        InvalidArgument,
        "the allocation has {left} bytes from {at:#x} on, not {len}"
    );
    Ok(())
}

/// Maps ordinary memory as a host allocation with the same address.
///
/// # Safety
///
/// `len` must be a multiple of the page size. The pages must be writable, must be in no other
/// mapping, and must outlive the result.
unsafe fn map(member: &Member, at: Address, len: usize) -> Result<Memory> {
    member.check_can_map_host_memory()?;
    let name = &member.gpu.info.name;
    let page = page_len();
    // Rounding the start down would make an import depend on whether its neighbour is imported.
    ensure!(
        at.is_multiple_of(page as Address),
        InvalidArgument,
        "{name} imports only host memory that starts at a multiple of {page} bytes, which {at:#x} \
         is not; use an anonymous mapping, or allocate host memory from the device"
    );
    let limit = member.gpu.max_allocation_len;
    ensure!(len as u64 <= limit, Unsupported, "{name} imports at most {limit} bytes at once");
    ensure!(
        describe(member, at + (len - 1) as Address)?.is_none(),
        InvalidArgument,
        "the memory at {at:#x} reaches into an allocation of {name}'s driver"
    );

    let pages = ze_struct!(
        ze_external_memmap_sysmem_ext_desc_t,
        ZE_STRUCTURE_TYPE_EXTERNAL_MEMMAP_SYSMEM_EXT_DESC,
        pSystemMemory: pointer(at),
        size: len as u64
    );
    let desc = ze_struct!(
        ze_host_mem_alloc_desc_t,
        ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC,
        pNext: (&raw const pages).cast()
    );
    let (context, _) = member.handles();
    let mut start = null_mut();
    let kind = MemoryKind::Host;
    // SAFETY: the driver has the extension, and the pages are aligned and valid. The call creates a
    // host allocation, which only the result frees.
    let memory = unsafe {
        call!(member.api(), zeMemAllocHost(context, &desc, len, page, &mut start))?;
        member.allocator(kind).wrap(kind, start.expose_provenance() as Address, true)
    };
    ensure!(memory.address() == at, Failed, "{name}'s driver mapped {at:#x} at {start:?}");
    Ok(memory)
}

/// Ordinary memory that is mapped for a GPU.
struct Mapping {
    start: Address,
    /// `None` only while the mapping is dropped.
    memory: Option<Memory>,
}

// SAFETY: the importer guarantees that the memory is initialised and outlives this value, and the
// GPU uses the host's address.
unsafe impl Slab for Mapping {
    fn address(&self) -> Address {
        self.start
    }

    fn host(&self) -> Option<NonNull<u8>> {
        NonNull::new(pointer(self.start).cast())
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let mut mappings = lock(&MAPPINGS);
        drop(self.memory.take());
        mappings.remove(&self.start);
    }
}
