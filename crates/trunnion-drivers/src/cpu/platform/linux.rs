//! Memory mapping and C library lookup on Linux.

use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::LazyLock;
use std::{io, iter};

use libloading::Library;
use rustix::io::Errno;
use rustix::mm::{self, Advice, MapFlags, MprotectFlags, ProtFlags};
use trunnion_formats::cpu::Access;
use trunnion_hal::{Error, Result, ensure, error};

const HUGE_PAGE_LEN: usize = 2 << 20;

/// The size of the machine's memory in bytes.
pub fn memory_len() -> u64 {
    let system = rustix::system::sysinfo();
    system.totalram.saturating_mul(system.mem_unit.into())
}

/// Returns the address of a function such as `exp` or `memcpy`. Executables that were linked as
/// system libraries import such functions.
pub fn find_in_c_library(name: &[u8]) -> Option<u64> {
    // SAFETY: the system's libm is sound to load. Lookups in it also search the C library.
    static LIBM: LazyLock<Option<Library>> =
        LazyLock::new(|| unsafe { Library::new("libm.so.6") }.ok());
    // SAFETY: the symbol is used only as an address, which stays valid because the library is never
    // closed.
    let symbol = unsafe { LIBM.as_ref()?.get::<*const u8>(name) }.ok()?;
    Some(symbol.expose_provenance() as u64)
}

fn cannot_map(len: usize, cause: Errno) -> Error {
    error!(OutOfMemory, "cannot map {len} bytes: {cause}").with_source(io::Error::from(cause))
}

/// An owned anonymous mapping, which starts as writable zeros.
pub struct Pages(NonNull<[u8]>);

// SAFETY: `Pages` only owns the mapping, which any thread may unmap. Code that dereferences a
// pointer to the pages is responsible for that access.
unsafe impl Send for Pages {}
// SAFETY: methods that take `&self` only return pointers, and never access the pages.
unsafe impl Sync for Pages {}

impl Pages {
    pub fn new(len: usize) -> Result<Self> {
        Self::map(len, ProtFlags::READ | ProtFlags::WRITE)
    }

    fn map(len: usize, access: ProtFlags) -> Result<Self> {
        // SAFETY: the OS picks the address, so no existing mapping is replaced.
        let start = unsafe { mm::mmap_anonymous(ptr::null_mut(), len, access, MapFlags::PRIVATE) };
        let start = start.map_err(|cause| cannot_map(len, cause))?;
        let bytes = NonNull::new(ptr::slice_from_raw_parts_mut(start.cast(), len));
        bytes.map(Self).ok_or_else(|| error!(OutOfMemory, "the system mapped address zero"))
    }

    pub fn start(&self) -> NonNull<u8> {
        self.0.cast()
    }

    pub fn bytes(&self) -> NonNull<[u8]> {
        self.0
    }

    /// Makes all the pages read-only, except that each of `ranges` gets its own access.
    pub fn protect(&mut self, ranges: impl Iterator<Item = (Range<usize>, Access)>) -> Result<()> {
        for (range, access) in iter::once((0..self.0.len(), Access::Read)).chain(ranges) {
            ensure!(range.end <= self.0.len(), InvalidData, "a segment lies outside its memory");
            let flags = match access {
                Access::Read => MprotectFlags::READ,
                Access::Write => MprotectFlags::READ | MprotectFlags::WRITE,
                Access::Execute => MprotectFlags::READ | MprotectFlags::EXEC,
            };
            let start = self.start().as_ptr().wrapping_add(range.start);
            // SAFETY: the range was checked to lie within this mapping.
            unsafe { mm::mprotect(start.cast(), range.len(), flags) }.map_err(|cause| {
                error!(Failed, "the system does not let this process load machine code: {cause}")
                    .with_source(io::Error::from(cause))
            })?;
        }
        Ok(())
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: `self` owns the mapping, and no pointer to it may be used after the drop.
        let _ = unsafe { mm::munmap(self.start().as_ptr().cast(), self.0.len()) };
    }
}

/// Pages for buffers, between two margins that read as zeros and cannot be written.
///
/// Some of IREE's kernels load from outside a buffer and then discard the value, as those for
/// ONNX's `GridSample` do. Such a load is harmless on a heap, and must be harmless at either end of
/// a slab.
pub struct BufferPages {
    pages: Pages,
}

impl BufferPages {
    /// Keeps the buffer's pages aligned for huge pages. The margins use no physical memory.
    const MARGIN_LEN: usize = HUGE_PAGE_LEN;

    pub fn new(len: usize) -> Result<Self> {
        // An OS that overcommits would grant a larger mapping, and kill the process when the pages
        // are touched.
        let memory = memory_len();
        ensure!(len as u64 <= memory, OutOfMemory, "the machine has only {memory} bytes of memory");
        let pages = Self { pages: Pages::map(len + 2 * Self::MARGIN_LEN, ProtFlags::READ)? };
        let start = pages.start().as_ptr().cast();
        // SAFETY: the range lies within the new mapping.
        unsafe { mm::mprotect(start, len, MprotectFlags::READ | MprotectFlags::WRITE) }
            .map_err(|cause| cannot_map(len, cause))?;
        // A slab of one huge page holds only small buffers, and is mostly left untouched.
        if len > HUGE_PAGE_LEN
            // SAFETY: the range lies within the new mapping, and the advice does not change its
            // contents.
            && let Err(cause) = unsafe { mm::madvise(start, len, Advice::LinuxHugepage) }
        {
            tracing::debug!("a slab of {len} bytes gets no huge pages: {cause}");
        }
        Ok(pages)
    }

    pub fn start(&self) -> NonNull<u8> {
        // SAFETY: the mapping includes the first margin, so the result lies within it.
        unsafe { self.pages.start().add(Self::MARGIN_LEN) }
    }
}
