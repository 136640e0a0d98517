//! Memory that other code allocated.

use trunnion_hal::backend::Address;
use trunnion_hal::{MemoryKind, NativeHandle, Result, ensure, error};

use super::Gpu;
use crate::external::ExternalSlab;
use crate::stream::vendor::{Located, Vendor};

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
        let is_partly_pinned = |found: &Located| {
            found.kind == kind && !(found.range.contains(&at) && end <= found.range.end)
        };
        if kind == MemoryKind::Host && first.as_ref().is_none_or(is_partly_pinned) {
            // SAFETY: the caller's promise is the same.
            let _registration = unsafe { self.register(at, len) }?;
            ensure!(
                _registration.is_some(),
                InvalidArgument,
                "a part of the {len} bytes at {at:#x} is registered already; register the whole \
                 once, and slice that buffer"
            );
            let address = reachable(self.locate(at)?, at)?;
            return Ok(ExternalSlab { address, host: Some(at), _registration });
        }
        let (info, library) = (self.info(), V::LIBRARY);
        let stands_in = kind == MemoryKind::Shared
            && self.limits().pins_shared_memory
            && first.as_ref().is_some_and(|found| found.kind == MemoryKind::Host);
        let kind = if stands_in { MemoryKind::Host } else { kind };
        // Only the ends are checked, as memory that is mapped by hand can have many ranges.
        for (end, found) in [("first", &first), ("last", &last)] {
            let found = found.as_ref().map(|found| found.kind);
            let what = found.map_or("unknown".into(), |kind| format!("{kind:?} memory"));
            ensure!(
                found == Some(kind),
                InvalidArgument,
                "the {len} bytes at {at:#x} are not {kind:?} memory: to {library}, the {end} is {what}"
            );
        }
        if let (MemoryKind::Device, Some(Located { device, .. })) = (kind, &first) {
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
            "{} bars the host from managed memory while any kernel runs; copy it instead",
            info.name
        );
        let host = (kind != MemoryKind::Device).then_some(at);
        Ok(ExternalSlab { address: reachable(first, at)?, host, _registration: None })
    }
}

fn reachable(found: Option<Located>, at: Address) -> Result<Address> {
    (found.map(|found| found.device_address))
        .filter(|&address| address != 0)
        .ok_or_else(|| error!(InvalidArgument, "the device cannot reach the memory at {at:#x}"))
}
