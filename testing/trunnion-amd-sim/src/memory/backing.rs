//! The host memory that backs GPU addresses.

use std::ffi::c_int;
use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::kfd::KfdResult;
use crate::settings::MAX_NODES;

/// The size in bytes of one GPU's doorbells.
pub const DOORBELL_PAGE: u64 = 8192;

/// A sparse file that serves as `/dev/kfd` and as every render node, so that ROCr's `mmap` calls
/// need no interception. The doorbells come first, and later offsets are never reused.
pub struct DeviceFile {
    file: File,
    used: AtomicU64,
    doorbells: Backing,
}

pub static DEVICE_FILE: LazyLock<DeviceFile> = LazyLock::new(|| {
    // SAFETY: the name is a NUL-terminated literal.
    let descriptor = unsafe { libc::memfd_create(c"amd-sim".as_ptr(), libc::MFD_CLOEXEC) };
    assert!(descriptor >= 0, "no memfd: {}", std::io::Error::last_os_error());
    // SAFETY: the descriptor was just created, so nothing else owns it.
    let file = unsafe { File::from_raw_fd(descriptor) };
    file.set_len(1 << 60).expect("a sparse file can be that long");
    let bytes = DOORBELL_PAGE * MAX_NODES as u64;
    let doorbells = Backing::map(bytes, Some((descriptor, 0))).expect("room for the doorbells");
    DeviceFile { file, used: bytes.into(), doorbells }
});

impl DeviceFile {
    /// Returns a new descriptor, which the caller must close.
    pub fn open(&self) -> c_int {
        self.file.try_clone().map_or(-1, File::into_raw_fd)
    }

    /// Reserves `bytes` unused bytes of the file, and returns their offset.
    pub fn reserve(&self, bytes: u64) -> u64 {
        self.used.fetch_add(bytes, Relaxed)
    }

    /// Whether the page at `offset` has been accessed, and so is no longer a hole.
    pub fn has_page(&self, offset: u64) -> bool {
        // SAFETY: the call only moves the file's position, which nothing uses.
        unsafe {
            libc::lseek(self.file.as_raw_fd(), offset as i64, libc::SEEK_DATA) == offset as i64
        }
    }

    /// Returns the doorbell at `offset` in the file.
    pub fn doorbell(&self, offset: u64) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8) && offset < self.doorbells.bytes);
        // SAFETY: the assertion checked that the word is aligned and inside the doorbell mapping,
        // which lives as long as `self`.
        unsafe { AtomicU64::from_ptr((self.doorbells.start + offset) as *mut u64) }
    }
}

pub struct Backing {
    pub start: u64,
    bytes: u64,
    owner: Owner,
}

enum Owner {
    External,
    Anonymous,
    /// A mapping of the device file, at this offset.
    File(u64),
}

impl Backing {
    /// Refers to memory that its owner keeps mapped.
    pub fn borrowed(start: u64, bytes: u64) -> Self {
        Self { start, bytes, owner: Owner::External }
    }

    /// Maps private memory, whose address ROCr never learns.
    pub fn anonymous(bytes: u64) -> KfdResult<Self> {
        Self::map(bytes, None)
    }

    /// Maps a range of the device file, which ROCr maps too.
    pub fn in_device_file(offset: u64, bytes: u64) -> KfdResult<Self> {
        Self::map(bytes, Some((DEVICE_FILE.file.as_raw_fd(), offset)))
    }

    fn map(bytes: u64, file: Option<(c_int, u64)>) -> KfdResult<Self> {
        let private = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        let flags = if file.is_some() { libc::MAP_SHARED } else { private };
        let (descriptor, offset) = file.unwrap_or((-1, 0));
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: without `MAP_FIXED`, the new mapping cannot replace an existing mapping.
        let start = unsafe {
            libc::mmap(
                std::ptr::null_mut(),
                bytes as usize,
                access,
                flags,
                descriptor,
                offset as i64,
            )
        };
        if start == libc::MAP_FAILED {
            return Err(libc::ENOMEM);
        }
        let owner = if file.is_some() { Owner::File(offset) } else { Owner::Anonymous };
        Ok(Self { start: start as u64, bytes, owner })
    }

    pub fn range(&self) -> std::ops::Range<u64> {
        self.start..self.start + self.bytes
    }
}

impl Drop for Backing {
    fn drop(&mut self) {
        // SAFETY: unless the owner is `External`, this value alone owns the mapping and its range
        // of the device file.
        unsafe {
            if let Owner::File(offset) = self.owner {
                let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
                libc::fallocate(
                    DEVICE_FILE.file.as_raw_fd(),
                    mode,
                    offset as i64,
                    self.bytes as i64,
                );
            }
            if !matches!(self.owner, Owner::External) {
                libc::munmap(self.start as *mut _, self.bytes as usize);
            }
        }
    }
}
