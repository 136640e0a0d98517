//! Host memory, as buffers and as a workgroup's scratch.

use std::ptr::{self, NonNull};

use bytes::Bytes;
use trunnion_hal::Result;
use trunnion_hal::backend::{Address, Slab};

use super::platform::{BufferPages, Pages};

/// The pointer that a slab gave an address for.
pub(super) fn pointer<T>(address: Address) -> *mut T {
    ptr::with_exposed_provenance_mut(address as usize)
}

// SAFETY: the pages start as zeros, and stay mapped until they are dropped.
unsafe impl Slab for BufferPages {
    fn address(&self) -> Address {
        self.start().as_ptr().expose_provenance() as Address
    }

    fn host(&self) -> Option<NonNull<u8>> {
        Some(self.start())
    }
}

/// The caller's bytes, which the HAL lets nothing write.
pub(super) struct Imported(pub(super) Bytes);

// SAFETY: the bytes neither move nor go while this handle to them lives.
unsafe impl Slab for Imported {
    fn address(&self) -> Address {
        self.0.as_ptr().expose_provenance() as Address
    }

    fn host(&self) -> Option<NonNull<u8>> {
        NonNull::new(self.0.as_ptr().cast_mut())
    }
}

/// Scratch for the workgroups that one thread runs. It grows to the most that any has needed.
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
