//! Imports memory that external code allocated.

use trunnion_hal::backend::Address;
use trunnion_hal::{MemoryKind, NativeHandle, Result, ensure, error};

use super::Gpu;
use crate::external::ExternalSlab;
use crate::stream::vendor::{PointerInfo, Vendor};

impl<V: Vendor> Gpu<V> {
    /// # Safety
    ///
    /// As for [`import_external`](trunnion_hal::backend::ExternalMemory::import_external).
    pub(in crate::stream) unsafe fn import_external(
        &self,
        kind: MemoryKind,
        at: Address,
        len: usize,
    ) -> Result<ExternalSlab<V::Registration>> {
        let end = at + len as u64;
        let (first, last) = (self.locate(at)?, self.locate(end - 1)?);
        let is_partly_pinned = |found: &PointerInfo| {
            found.kind == kind && !(found.range.contains(&at) && end <= found.range.end)
        };
        if kind == MemoryKind::Host && first.as_ref().is_none_or(is_partly_pinned) {
            // SAFETY: the caller keeps the memory valid for as long as the slab, which owns the
            // registration.
            let _registration = unsafe { self.register(at, len) }?;
            ensure!(
                _registration.is_some(),
                InvalidArgument,
                "a part of the {len} bytes at {at:#x} is registered already; register the whole \
                 once, and slice that buffer"
            );
            let address = device_address_of(self.locate(at)?, at)?;
            return Ok(ExternalSlab { address, host: Some(at), _registration });
        }
        let info = self.info();
        let library = V::LIBRARY;
        let is_pinned_shared = kind == MemoryKind::Shared
            && self.limits().pins_shared_memory
            && first.as_ref().is_some_and(|found| found.kind == MemoryKind::Host);
        let kind = if is_pinned_shared { MemoryKind::Host } else { kind };
        // Only the first and last bytes are checked, because memory that the application mapped
        // with the virtual memory API can consist of many ranges.
        for (end, found) in [("first", &first), ("last", &last)] {
            let found = found.as_ref().map(|found| found.kind);
            let what = found.map_or("unknown".into(), |kind| format!("{kind:?} memory"));
            ensure!(
                found == Some(kind),
                InvalidArgument,
                "the {len} bytes at {at:#x} are not {kind:?} memory: to {library}, the {end} \
                 byte is {what}"
            );
        }
        if let (MemoryKind::Device, Some(PointerInfo { device, .. })) = (kind, &first) {
            ensure!(
                Some(*device) == self.native_handle(NativeHandle::Device),
                InvalidArgument,
                "the memory at {at:#x} is on {}:{device}, not on {}",
                info.driver,
                info.name
            );
        }
        ensure!(
            kind != MemoryKind::Shared || self.limits().shares_managed_memory,
            Unsupported,
            "{} does not let the host access managed memory while any kernel runs; copy the data \
             instead",
            info.name
        );
        let host = (kind != MemoryKind::Device).then_some(at);
        Ok(ExternalSlab { address: device_address_of(first, at)?, host, _registration: None })
    }
}

fn device_address_of(found: Option<PointerInfo>, at: Address) -> Result<Address> {
    (found.map(|found| found.device_address))
        .filter(|&address| address != 0)
        .ok_or_else(|| error!(InvalidArgument, "the device cannot access the memory at {at:#x}"))
}
