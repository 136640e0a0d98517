//! Memory that external code allocated and keeps valid.

use std::ptr::{self, NonNull};

use trunnion_hal::backend::{Address, Slab};

pub(crate) struct ExternalSlab<R> {
    pub(crate) address: Address,
    /// The memory's host address, if the host can access it.
    pub(crate) host: Option<Address>,
    /// Keeps ordinary host memory accessible to the device until the slab is dropped.
    pub(crate) _registration: Option<R>,
}

// SAFETY: the caller of `import_external` guarantees that the memory is initialised and valid.
unsafe impl<R: Send + Sync> Slab for ExternalSlab<R> {
    fn address(&self) -> Address {
        self.address
    }

    fn host(&self) -> Option<NonNull<u8>> {
        NonNull::new(ptr::with_exposed_provenance_mut(self.host? as usize))
    }
}
