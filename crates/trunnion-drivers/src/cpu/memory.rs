//! Host memory for buffers and for workgroup-local memory.

use std::ptr::{self, NonNull};

use bytes::Bytes;
use trunnion_hal::Result;
use trunnion_hal::backend::{Address, Slab};

use super::platform::{BufferPages, Pages};

/// Converts an address within a slab back to a pointer.
pub(super) fn pointer<T>(address: Address) -> *mut T {
    ptr::with_exposed_provenance_mut(address as usize)
}

// SAFETY: the pages start as zeros, and stay mapped until the slab is dropped.
unsafe impl Slab for BufferPages {
    fn address(&self) -> Address {
        self.start().as_ptr().expose_provenance() as Address
    }

    fn host(&self) -> Option<NonNull<u8>> {
        Some(self.start())
    }
}

/// The caller's bytes, used in place. The HAL rejects any write to them.
pub(super) struct Imported(pub(super) Bytes);

// SAFETY: the bytes are neither moved nor freed while this `Bytes` handle exists.
unsafe impl Slab for Imported {
    fn address(&self) -> Address {
        self.0.as_ptr().expose_provenance() as Address
    }

    fn host(&self) -> Option<NonNull<u8>> {
        NonNull::new(self.0.as_ptr().cast_mut())
    }
}

/// Workgroup-local memory for one thread. It grows to the largest size that has been requested.
#[derive(Default)]
pub(super) struct LocalMemory(Option<Pages>);

impl LocalMemory {
    #[inline]
    pub(super) fn reserve(&mut self, len: usize) -> Result<*mut u8> {
        match &self.0 {
            _ if len == 0 => Ok(ptr::null_mut()),
            Some(pages) if pages.bytes().len() >= len => Ok(pages.start().as_ptr()),
            _ => Ok(self.0.insert(Pages::new(len)?).start().as_ptr()),
        }
    }
}
