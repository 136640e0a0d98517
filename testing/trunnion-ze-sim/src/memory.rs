//! The host memory that backs allocations, and the tables that map addresses to allocations.
//!
//! The address that the application receives for device memory has its high bits set, so that a
//! host access faults. Commands clear those bits, and so do kernels: see [`crate::instrument`].
//!
//! Each live allocation has a small index, its *slot*. Instrumented kernels look up the slot of a
//! pointer in one table, and mark that slot as reached in a second table.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use trunnion_sys::level_zero::*;

use crate::calls::Device;
use crate::gpu;
use crate::state::{Handle, Id, Object, State};
use crate::violation::{require, violation};

pub const DEVICE_BITS: u64 = 0xFFFF_8000_0000_0000;

/// The address space is tracked in granules of `1 << GRANULE_BITS` bytes. Only mappings of the
/// application's memory can share a granule, which then belongs to one of them.
pub const GRANULE_BITS: u32 = 16;

/// The address of a table with a `u32` for each granule: the slot of the allocation in that
/// granule.
pub const SLOT_OF_GRANULE: u64 = 0x2000_0000_0000;

/// The address of a table with a `u32` for each slot, which a kernel sets to 1 when it obtains a
/// pointer into that slot's allocation.
pub const IS_SLOT_REACHED: u64 = SLOT_OF_GRANULE + 4 * ((!DEVICE_BITS + 1) >> GRANULE_BITS);

const MAX_SLOTS: u64 = 1 << 20;
const UNKNOWN_SLOT: usize = 0;
const NULL_SLOT: usize = 1;
const FIRST_SLOT: usize = 2;

pub const PAGE: u64 = 4096;
const GUARD: u64 = 2 << GRANULE_BITS;

/// Up to this many bytes of each new allocation are filled with a nonzero pattern, to expose code
/// that assumes zeros.
const POISONED_LEN: u64 = 1 << 20;

pub struct Allocation {
    /// The address as the application sees it.
    pub address: u64,
    pub len: u64,
    pub kind: ze_memory_type_t,
    pub device: Option<Handle<Device>>,
    pub resident_on: Vec<Handle<Device>>,
    /// `None` for a module's global variable, whose memory the OpenCL runtime owns.
    pub pages: Option<Pages>,
}

impl Object for Allocation {
    type Opaque = c_void;
    const KIND: &'static str = "allocation";
}

#[derive(Default)]
pub struct AddressSpace {
    by_address: BTreeMap<u64, Handle<Allocation>>,
    /// The allocation in each slot, starting at [`FIRST_SLOT`].
    slots: Vec<Option<Handle<Allocation>>>,
}

/// A range of bytes that a command may access.
#[derive(Clone, Copy)]
pub struct Span {
    /// The host address of the range.
    pub start: u64,
    pub len: u64,
    /// `None` for memory that Level Zero did not allocate, such as `malloc` memory.
    pub allocation: Option<Handle<Allocation>>,
}

/// The memory of an allocation.
pub struct Pages {
    origin: Origin,
    pub start: u64,
    len: u64,
}

enum Origin {
    /// The start and length of this driver's mapping. Its data ends as close to a guard page as its
    /// alignment allows, so that overruns fault. The data is not deliberately aligned to more than
    /// was requested, or 64 bytes.
    Driver(u64, u64),
    /// The application's own pages, which Intel's driver maps for only one device.
    Application(Handle<Device>),
}

/// Intel's driver pins the application's pages for writing, and only when work uses them.
fn require_writable(start: u64, len: u64) {
    let maps = std::fs::read_to_string("/proc/self/maps").expect("the process's mappings");
    let writable = maps.lines().filter_map(|line| line.split_once(" rw")?.0.split_once('-'));
    let end = writable.fold(start, |next, (from, to)| {
        match [from, to].map(|hex| u64::from_str_radix(hex, 16)) {
            [Ok(from), Ok(to)] if (from..to).contains(&next) => to,
            _ => next,
        }
    });
    require!(end >= start + len, "the application's page at {end:#x} is unmapped or read-only");
}

fn map(address: u64, len: u64, protection: i32, flags: i32) -> Option<u64> {
    let flags = flags | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: no caller passes `MAP_FIXED`, so the call cannot replace an existing mapping.
    let mapped = unsafe { libc::mmap(address as _, len as usize, protection, flags, -1, 0) };
    (mapped != libc::MAP_FAILED).then_some(mapped as u64)
}

impl Pages {
    pub fn new(len: u64, alignment: u64) -> Option<Self> {
        let usable = len.next_multiple_of(PAGE);
        let alignment = alignment.max(64);
        let whole = GUARD + alignment + usable + GUARD;
        let base = map(0, whole, libc::PROT_NONE, 0)?;
        let first = (base + GUARD).next_multiple_of(alignment);
        let start = first + (usable - len) / alignment * alignment;
        let pages = Self { origin: Origin::Driver(base, whole), start, len };
        // SAFETY: both ranges lie within the mapping that was just created, and the write happens
        // only after `mprotect` has made its range writable.
        unsafe {
            if libc::mprotect(first as _, usable as usize, libc::PROT_READ | libc::PROT_WRITE) != 0
            {
                return None;
            }
            (start as *mut u8).write_bytes(0xA5, len.min(POISONED_LEN) as usize);
        }
        Some(pages)
    }

    pub fn of_application(start: u64, len: u64, device: Handle<Device>) -> Self {
        require_writable(start, len);
        Self { origin: Origin::Application(device), start, len }
    }

    /// The only device that can reach the pages, if they are the application's.
    fn mapped_for(&self) -> Option<Handle<Device>> {
        match self.origin {
            Origin::Driver(..) => None,
            Origin::Application(device) => Some(device),
        }
    }

    /// Records `slot` as the owner of every granule of this memory.
    fn label(&self, slot: usize) {
        for granule in self.start >> GRANULE_BITS..=(self.start + self.len) >> GRANULE_BITS {
            table_entry(SLOT_OF_GRANULE, granule).store(slot as u32, Relaxed);
        }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        self.label(UNKNOWN_SLOT);
        match self.origin {
            // SAFETY: `self` owns the mapping, and an allocation cannot be freed while a pending
            // command uses it.
            Origin::Driver(start, len) => _ = unsafe { libc::munmap(start as _, len as usize) },
            Origin::Application(_) => require_writable(self.start, self.len),
        }
    }
}

/// Maps the two tables. Their addresses are fixed, because they are compiled into kernels.
pub fn map_tables() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let len = IS_SLOT_REACHED + 4 * MAX_SLOTS - SLOT_OF_GRANULE;
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        let mapped = map(SLOT_OF_GRANULE, len, protection, libc::MAP_FIXED_NOREPLACE);
        require!(mapped == Some(SLOT_OF_GRANULE), "the driver cannot map its tables");
        // SAFETY: this writes the first entry of the table that was just mapped.
        unsafe { (SLOT_OF_GRANULE as *mut u32).write(NULL_SLOT as u32) };
    });
}

fn table_entry(table: u64, index: u64) -> &'static AtomicU32 {
    map_tables();
    // SAFETY: the tables are mapped and never unmapped, and have an aligned entry for every granule
    // and every slot.
    unsafe { AtomicU32::from_ptr((table + 4 * index) as *mut u32) }
}

impl State {
    pub fn add_allocation(&mut self, parent: Id, allocation: Allocation) -> Handle<Allocation> {
        let slots = &mut self.memory.slots;
        let free = slots.iter().position(Option::is_none).unwrap_or(slots.len());
        slots.resize(slots.len().max(free + 1), None);
        allocation.pages.iter().for_each(|pages| pages.label(FIRST_SLOT + free));
        let address = allocation.address;
        let handle = self.insert(Some(parent), allocation);
        self.memory.slots[free] = Some(handle);
        self.memory.by_address.insert(address, handle);
        handle
    }

    pub fn remove_allocation(&mut self, handle: Handle<Allocation>) {
        let address = self[handle].address;
        self.remove(handle);
        self.memory.by_address.remove(&address);
        self.memory.slots.iter_mut().filter(|slot| **slot == Some(handle)).for_each(|s| *s = None);
        // The allocation may have shared a granule with the application's other pages.
        for (&other, slot) in self.memory.slots.iter().zip(FIRST_SLOT..) {
            let pages = other.and_then(|other| self[other].pages.as_ref());
            pages.iter().filter(|it| it.mapped_for().is_some()).for_each(|it| it.label(slot));
        }
    }

    /// Returns the allocation, in any context, that contains the byte at `address`.
    pub fn allocation_at(&self, address: u64) -> Option<Handle<Allocation>> {
        let (&start, &handle) = self.memory.by_address.range(..=address).next_back()?;
        (address - start < self[handle].len).then_some(handle)
    }

    /// Checks that a command in `context` on `device` may access `len` bytes at `address`.
    pub fn span(&self, context: Id, device: Handle<Device>, address: u64, len: u64) -> Span {
        let allocation = self.allocation_at(address);
        if let Some(handle) = allocation {
            self.require_reachable(context, device, handle);
            let left = self[handle].address + self[handle].len - address;
            require!(
                len <= left,
                "the command accesses {len} bytes, but only {left} remain in the allocation"
            );
        } else {
            require!(address & DEVICE_BITS == 0, "{address:#x} is in no allocation");
        }
        Span { start: address & !DEVICE_BITS, len, allocation }
    }

    pub fn require_reachable(
        &self,
        context: Id,
        device: Handle<Device>,
        handle: Handle<Allocation>,
    ) {
        self.require_in(context, handle);
        let mapped_for = self[handle].pages.as_ref().and_then(Pages::mapped_for);
        require!(
            mapped_for.is_none_or(|first| first == device),
            "the application's memory is mapped for only the first device of its context"
        );
        let is_on_other_device =
            self[handle].kind == ZE_MEMORY_TYPE_DEVICE && self[handle].device != Some(device);
        require!(
            !is_on_other_device || gpu::is_current(),
            "the memory belongs to another device, and there is no peer access"
        );
    }

    /// Returns the allocations that the last kernel obtained pointers to other than through its
    /// arguments, and clears their marks.
    pub fn take_reached(&self, may_reach_other_memory: bool) -> Vec<Handle<Allocation>> {
        let take = |slot: usize| table_entry(IS_SLOT_REACHED, slot as u64).swap(0, Relaxed) != 0;
        let stray = || -> Handle<Allocation> {
            violation!("a kernel has a pointer to memory that is in no allocation")
        };
        if take(UNKNOWN_SLOT) && !may_reach_other_memory {
            stray();
        }
        let slots = self.memory.slots.iter().zip(FIRST_SLOT..);
        slots.filter(|&(_, slot)| take(slot)).map(|(it, _)| it.unwrap_or_else(stray)).collect()
    }
}
