//! Device memory, pinned memory, and registered host memory.

#![allow(non_upper_case_globals, reason = "the constants have the vendor's names")]

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::{Arc, Mutex, PoisonError};

use trunnion_hal::backend::{Address, Slab};
use trunnion_hal::{MemoryKind, Result};
use trunnion_sys::hip::*;

use super::Hip;
use super::status::call;
use crate::stream::gpu::Owned;
use crate::stream::table::Raw;
use crate::stream::vendor::PointerInfo;

pub(super) struct Memory {
    start: Owned<Hip, *mut c_void>,
    is_pinned: bool,
}

impl Memory {
    pub(super) fn new(hip: &Arc<Hip>, kind: MemoryKind, len: usize) -> Result<Self> {
        let api = &hip.api;
        let mut start = ptr::null_mut();
        let is_pinned = kind != MemoryKind::Device;
        let flags = hipHostMallocPortable | hipHostMallocMapped | hipHostMallocCoherent;
        // SAFETY: each call writes one pointer, which is paired with the function that frees it.
        let start = unsafe {
            let free = if is_pinned {
                call!(api.hipHostMalloc(&mut start, len, flags)).map(|()| api.hipHostFree)
            } else {
                call!(api.hipMalloc(&mut start, len)).map(|()| api.hipFree)
            }?;
            Owned::new(hip, start, free)
        };
        Ok(Self { start, is_pinned })
    }
}

// SAFETY: the memory stays allocated until the slab is dropped. Pinned memory has the same address
// on the host and the device, and consists of real pages, so its bytes are initialised.
unsafe impl Slab for Memory {
    fn address(&self) -> Address {
        self.start.raw().bits()
    }

    fn host(&self) -> Option<NonNull<u8>> {
        NonNull::new(self.start.raw().cast()).filter(|_| self.is_pinned)
    }
}

pub(super) fn locate(api: &Api, address: Address) -> Result<Option<PointerInfo>> {
    let pointer: *mut c_void = Raw::from_bits(address);
    let (mut start, mut device_address, mut len) = (ptr::null_mut::<c_void>(), pointer, 0);
    // SAFETY: each call only looks the address up, and writes values of the given types. All zeros
    // is valid for `hipPointerAttribute_t`, which holds only numbers and pointers.
    unsafe {
        let mut found: hipPointerAttribute_t = std::mem::zeroed();
        call!(api.hipPointerGetAttributes(&mut found, pointer))?;
        let kind = match found.type_ {
            _ if found.isManaged != 0 => MemoryKind::Shared,
            hipMemoryTypeDevice => MemoryKind::Device,
            hipMemoryTypeHost => MemoryKind::Host,
            _ => return Ok(None),
        };
        // Query only host memory: for another GPU's memory, these calls would map it or fail.
        if kind == MemoryKind::Host {
            // `hipMemGetAddressRange` returns no start for registered memory, and
            // `hipPointerGetAttribute` returns only 32 bits of a length, so both are needed.
            call!(api.hipMemGetAddressRange(&mut ptr::null_mut(), &mut len, pointer))?;
            let attribute = HIP_POINTER_ATTRIBUTE_RANGE_START_ADDR;
            call!(api.hipPointerGetAttribute((&raw mut start).cast(), attribute, pointer))?;
            call!(api.hipHostGetDevicePointer(&mut device_address, pointer, 0))?;
        }
        Ok(Some(PointerInfo {
            kind,
            device: found.device as u64,
            device_address: device_address.bits(),
            range: start.bits()..start.bits().saturating_add(len as u64),
        }))
    }
}

/// Maps the start of each range that we have registered to its end. HIP accepts overlapping ranges,
/// and then confuses them.
static REGISTERED: Mutex<BTreeMap<Address, Address>> = Mutex::new(BTreeMap::new());

pub(super) struct Registration(Option<Owned<Hip, *mut c_void>>);

impl Registration {
    /// # Safety
    ///
    /// As for [`Vendor::register`](crate::stream::vendor::Vendor::register).
    pub(super) unsafe fn new(hip: &Arc<Hip>, at: Address, len: usize) -> Result<Option<Self>> {
        let api = &hip.api;
        let start = Raw::from_bits(at);
        let end = at + len as u64;
        let mut registered = REGISTERED.lock().unwrap_or_else(PoisonError::into_inner);
        let overlaps_ours =
            registered.range(..end).next_back().is_some_and(|(_, &until)| until > at);
        if overlaps_ours || locate(api, at)?.is_some() || locate(api, end - 1)?.is_some() {
            return Ok(None);
        }
        // SAFETY: the caller keeps the bytes valid, and `hipHostUnregister` undoes the call.
        let owned = unsafe {
            call!(api.hipHostRegister(
                start,
                len,
                hipHostRegisterPortable | hipHostRegisterMapped
            ))?;
            Owned::new(hip, start, api.hipHostUnregister)
        };
        registered.insert(at, end);
        Ok(Some(Self(Some(owned))))
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // Unregister the range with HIP first, before another thread can register it again.
        if let Some(at) = self.0.take().map(|owned| owned.raw().bits()) {
            REGISTERED.lock().unwrap_or_else(PoisonError::into_inner).remove(&at);
        }
    }
}
