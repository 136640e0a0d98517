//! Memory and the C library, from Linux.

use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::LazyLock;
use std::{io, iter};

use libloading::Library;
use rustix::io::Errno;
use rustix::mm::{self, Advice, MapFlags, MprotectFlags, ProtFlags};
use trunnion_formats::cpu::Access;
use trunnion_hal::{Error, Result, ensure, error};

const LARGE_PAGE_LEN: usize = 2 << 20;

/// The size of the machine's memory in bytes.
pub fn memory_len() -> u64 {
    let system = rustix::system::sysinfo();
    system.totalram.saturating_mul(system.mem_unit.into())
}

/// The address of a function such as `exp` or `memcpy`, which an executable that was linked as a
/// system library calls.
pub fn find_in_c_library(name: &[u8]) -> Option<u64> {
    // SAFETY: the system's maths library is sound to load. It brings the C library with it.
    static MATHS: LazyLock<Option<Library>> =
        LazyLock::new(|| unsafe { Library::new("libm.so.6") }.ok());
    // SAFETY: the symbol is taken only as an address, which lasts as the library is never closed.
    let symbol = unsafe { MATHS.as_ref()?.get::<*const u8>(name) }.ok()?;
    Some(symbol.expose_provenance() as u64)
}

fn cannot_map(len: usize, cause: Errno) -> Error {
    error!(OutOfMemory, "cannot map {len} bytes: {cause}").with_source(io::Error::from(cause))
}

/// Whole pages of our own, which start as zeros that can be written.
pub struct Pages(NonNull<[u8]>);

// SAFETY: this only owns the pages; whoever uses a pointer to them answers for that use.
unsafe impl Send for Pages {}
// SAFETY: as above.
unsafe impl Sync for Pages {}

impl Pages {
    pub fn new(len: usize) -> Result<Self> {
        Self::map(len, ProtFlags::READ | ProtFlags::WRITE)
    }

    fn map(len: usize, access: ProtFlags) -> Result<Self> {
        // SAFETY: the system picks the place, so nothing is replaced.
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

    /// Makes all the pages read-only, but for some ranges of them.
    pub fn protect(&mut self, open: impl Iterator<Item = (Range<usize>, Access)>) -> Result<()> {
        for (range, access) in iter::once((0..self.0.len(), Access::Read)).chain(open) {
            ensure!(range.end <= self.0.len(), InvalidData, "a segment lies outside its memory");
            let flags = match access {
                Access::Read => MprotectFlags::READ,
                Access::Write => MprotectFlags::READ | MprotectFlags::WRITE,
                Access::Execute => MprotectFlags::READ | MprotectFlags::EXEC,
            };
            let start = self.start().as_ptr().wrapping_add(range.start);
            // SAFETY: the range is within our pages.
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
        // SAFETY: the pages are ours, and no pointer to them may be used after this.
        let _ = unsafe { mm::munmap(self.start().as_ptr().cast(), self.0.len()) };
    }
}

/// Pages for buffers, between two margins that read as zeros and cannot be written.
///
/// Some of the compiler's kernels load from outside a buffer and then drop the value, as ONNX's
/// `GridSample` does. That is harmless on a heap, and must be so at either end of a slab.
pub struct BufferPages {
    pages: Pages,
}

impl BufferPages {
    /// This much keeps the pages between them aligned for large pages, and takes no memory.
    const MARGIN_LEN: usize = LARGE_PAGE_LEN;

    pub fn new(len: usize) -> Result<Self> {
        // A system that overcommits would agree, and kill the process when the pages are touched.
        let memory = memory_len();
        ensure!(len as u64 <= memory, OutOfMemory, "the machine has {memory} bytes in all");
        let pages = Self { pages: Pages::map(len + 2 * Self::MARGIN_LEN, ProtFlags::READ)? };
        let start = pages.start().as_ptr().cast();
        // SAFETY: the range is within our pages.
        unsafe { mm::mprotect(start, len, MprotectFlags::READ | MprotectFlags::WRITE) }
            .map_err(|cause| cannot_map(len, cause))?;
        // A slab of one huge page holds only small buffers, and is mostly left untouched.
        if len > LARGE_PAGE_LEN
            // SAFETY: the range is within our pages, and the advice does not change their contents.
            && let Err(cause) = unsafe { mm::madvise(start, len, Advice::LinuxHugepage) }
        {
            tracing::debug!("a slab of {len} bytes gets no huge pages: {cause}");
        }
        Ok(pages)
    }

    pub fn start(&self) -> NonNull<u8> {
        // SAFETY: the first margin is a part of the pages.
        unsafe { self.pages.start().add(Self::MARGIN_LEN) }
    }
}
