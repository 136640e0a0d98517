//! Device and pinned memory, and the host's ordinary memory once it is registered.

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
use crate::stream::vendor::Located;

pub(super) struct Memory {
    start: Owned<Hip, *mut c_void>,
    is_pinned: bool,
}

impl Memory {
    pub(super) fn new(hip: &Arc<Hip>, kind: MemoryKind, len: usize) -> Result<Self> {
        let (api, mut start, is_pinned) = (&hip.api, ptr::null_mut(), kind != MemoryKind::Device);
        let flags = hipHostMallocPortable | hipHostMallocMapped | hipHostMallocCoherent;
        // SAFETY: each call writes one pointer, which its destructor takes.
        let start = unsafe {
            let free = match is_pinned {
                true => call!(api.hipHostMalloc(&mut start, len, flags)).map(|()| api.hipHostFree),
                false => call!(api.hipMalloc(&mut start, len)).map(|()| api.hipFree),
            }?;
            Owned::new(hip, start, free)
        };
        Ok(Self { start, is_pinned })
    }
}

// SAFETY: the memory stays until its owner is dropped. The host and the device see pinned memory at
// one address, and its pages are real ones, whose bytes have some value.
unsafe impl Slab for Memory {
    fn address(&self) -> Address {
        self.start.raw().bits()
    }

    fn host(&self) -> Option<NonNull<u8>> {
        NonNull::new(self.start.raw().cast()).filter(|_| self.is_pinned)
    }
}

pub(super) fn locate(api: &Api, address: Address) -> Result<Option<Located>> {
    let pointer: *mut c_void = Raw::from_bits(address);
    let (mut start, mut device_address, mut len) = (ptr::null_mut::<c_void>(), pointer, 0);
    // SAFETY: each call looks the address up in a table, and writes values of these types, the first
    // of which holds only numbers and pointers.
    unsafe {
        let mut found: hipPointerAttribute_t = std::mem::zeroed();
        call!(api.hipPointerGetAttributes(&mut found, pointer))?;
        let kind = match found.type_ {
            _ if found.isManaged != 0 => MemoryKind::Shared,
            hipMemoryTypeDevice => MemoryKind::Device,
            hipMemoryTypeHost => MemoryKind::Host,
            _ => return Ok(None),
        };
        // These would map the memory of another GPU, or fail to.
        if kind == MemoryKind::Host {
            // The first has no start for registered memory, and the second only 32 bits for a length.
            call!(api.hipMemGetAddressRange(&mut ptr::null_mut(), &mut len, pointer))?;
            let attribute = HIP_POINTER_ATTRIBUTE_RANGE_START_ADDR;
            call!(api.hipPointerGetAttribute((&raw mut start).cast(), attribute, pointer))?;
            call!(api.hipHostGetDevicePointer(&mut device_address, pointer, 0))?;
        }
        Ok(Some(Located {
            kind,
            device: found.device as u64,
            device_address: device_address.bits(),
            range: start.bits()..start.bits().saturating_add(len as u64),
        }))
    }
}

/// The end of each range that we have registered, by its start. HIP accepts ranges that overlap, and
/// then takes one for the other.
static REGISTERED: Mutex<BTreeMap<Address, Address>> = Mutex::new(BTreeMap::new());

pub(super) struct Registration(Option<Owned<Hip, *mut c_void>>);

impl Registration {
    /// # Safety
    ///
    /// As for [`Vendor::register`](crate::stream::vendor::Vendor::register).
    pub(super) unsafe fn new(hip: &Arc<Hip>, at: Address, len: usize) -> Result<Option<Self>> {
        let (api, start, end) = (&hip.api, Raw::from_bits(at), at + len as u64);
        let mut registered = REGISTERED.lock().unwrap_or_else(PoisonError::into_inner);
        let meets_ours = registered.range(..end).next_back().is_some_and(|(_, &until)| until > at);
        if meets_ours || locate(api, at)?.is_some() || locate(api, end - 1)?.is_some() {
            return Ok(None);
        }
        // SAFETY: the caller vouches for the bytes, and the destructor undoes the call.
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
        // HIP lets go of the range before it can be taken again.
        if let Some(at) = self.0.take().map(|owned| owned.raw().bits()) {
            REGISTERED.lock().unwrap_or_else(PoisonError::into_inner).remove(&at);
        }
    }
}
