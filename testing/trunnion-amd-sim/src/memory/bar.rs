//! VRAM that the host maps through a large PCIe BAR.
//!
//! The host's writes to such VRAM pass through the GPU's host data path (HDP), and a kernel may
//! miss them until the host flushes that path. The host and the GPUs share one copy of the VRAM. A
//! second copy gets every GPU write at once, and the host's writes at each flush, so the two differ
//! in exactly the bytes that the host has changed and not flushed.

use std::fs::File;
use std::os::unix::fs::FileExt;

use super::backing::{Backing, DEVICE_FILE};
use super::view::PageAccesses;
use super::{PAGE, read_host};
use crate::kfd::KfdResult;

/// The state of one allocation that the host can map.
pub struct HostMapping {
    /// The address of the host's mapping, which is also the allocation's GPU address.
    address: u64,
    file_offset: u64,
    /// The allocation without the host's unflushed writes.
    pub flushed: Backing,
}

impl HostMapping {
    pub fn new(address: u64, file_offset: u64, bytes: u64) -> KfdResult<Self> {
        Ok(Self { address, file_offset, flushed: Backing::anonymous(bytes)? })
    }

    /// Whether anything has accessed the page at `offset`.
    pub fn is_used(&self, offset: u64) -> bool {
        DEVICE_FILE.has_page(self.file_offset + offset)
    }

    /// Copies the pages that the host has accessed since the last flush from `shared`, which must
    /// be the allocation's backing.
    pub fn flush(&self, shared: &Backing) {
        let pages = (shared.range().end - shared.start) / PAGE;
        for offset in accessed_pages(self.address, pages) {
            // SAFETY: both backings are live, and contain the page. The host's page is in a shared
            // mapping of a file, so dropping its page table entry loses no data.
            unsafe {
                // The entry is dropped first, so that a write which the copy misses restores it.
                libc::madvise((self.address + offset) as _, PAGE as usize, libc::MADV_DONTNEED);
                let into = (self.flushed.start + offset) as *mut [u8; PAGE as usize];
                read_host(shared.start + offset, &mut *into);
            }
        }
    }
}

/// Returns the offsets of the pages from `address` on that belong to a file and are in this
/// process's page tables.
fn accessed_pages(address: u64, pages: u64) -> Vec<u64> {
    const PRESENT_IN_FILE: u64 = 1 << 63 | 1 << 61;
    let mut entries = vec![[0; 8]; pages as usize];
    File::open("/proc/self/pagemap")
        .and_then(|file| file.read_exact_at(entries.as_flattened_mut(), 8 * (address / PAGE)))
        .unwrap_or_else(|error| fatal!("a large BAR needs /proc/self/pagemap: {error}"));
    let is_accessed = |entry| u64::from_ne_bytes(entry) & PRESENT_IN_FILE == PRESENT_IN_FILE;
    (0..pages).filter(|&page| is_accessed(entries[page as usize])).map(|page| page * PAGE).collect()
}

/// Returns the offset in the page of a byte that a dispatch read and the host has not flushed.
///
/// # Safety
///
/// The page's allocation must still be live.
pub unsafe fn first_unflushed_read(accesses: &PageAccesses) -> Option<usize> {
    let [shared, flushed] = [accesses.page.host, accesses.page.flushed?].map(|host| {
        let mut bytes = [0; PAGE as usize];
        // SAFETY: the caller guarantees that both copies of the page are mapped.
        unsafe { read_host(host, &mut bytes) };
        bytes
    });
    if shared == flushed {
        return None;
    }
    accesses.read.runs().flatten().find(|&at| shared[at] != flushed[at])
}
