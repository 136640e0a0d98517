//! A vendor's objects and calls, as owned values and methods.

mod external;
mod graphs;
mod modules;
mod streams;
mod transfers;

use std::ffi::c_uint;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use trunnion_hal::Result;

use super::table::{Destructor, Raw, invoke};
use super::vendor::Vendor;
pub(super) use modules::{Footprint, Module};
pub(super) use streams::{Event, Point, Stream};
use transfers::Transfers;
pub(super) use transfers::{GATHER_WIDTH, GATHERED_AT_ONCE, PUBLISHED_AT_ONCE};

/// One open device.
///
/// Its calls fail unless the thread has [entered](Self::enter) it. Its objects free themselves when
/// dropped, on any thread, and may outlive it.
pub(super) struct Gpu<V: Vendor> {
    /// Loaded when first needed.
    transfers: OnceLock<Transfers<V>>,
    /// Decided once, as each load that fails can take as long as compiling the code.
    can_gather: OnceLock<bool>,
    vendor: Arc<V>,
}

impl<V: Vendor> Deref for Gpu<V> {
    type Target = Arc<V>;

    fn deref(&self) -> &Arc<V> {
        &self.vendor
    }
}

impl<V: Vendor> Gpu<V> {
    pub(super) fn new(vendor: V) -> Self {
        Self { transfers: OnceLock::new(), can_gather: OnceLock::new(), vendor: Arc::new(vendor) }
    }

    /// Makes this the thread's device until the guard is dropped, which leaves the thread as the
    /// program around us had it.
    pub(super) fn enter(&self) -> Result<impl Sized> {
        enter(&*self.vendor)
    }

    /// # Safety
    ///
    /// If `create` succeeds, it has written the handle of a new object, which `destroy` frees.
    unsafe fn create<T: Raw>(
        &self,
        destroy: Destructor<T>,
        create: impl FnOnce(&mut T) -> Result<()>,
    ) -> Result<Owned<V, T>> {
        let mut raw = T::null();
        create(&mut raw)?;
        // SAFETY: the caller's promise is the same.
        Ok(unsafe { Owned::new(&self.vendor, raw, destroy) })
    }
}

fn enter<V: Vendor>(vendor: &V) -> Result<impl Sized> {
    let selected = vendor.select()?;
    // In any other mode, our allocations and waits would fail while the program captures a stream of
    // its own, and would spoil that capture.
    let mut mode = V::CONSTANTS.relaxed_capture;
    // SAFETY: the call swaps one value.
    unsafe { invoke!(vendor.exchange_capture_mode(&mut mode)) }?;
    Ok((CaptureMode { vendor, mode, _thread: PhantomData }, selected))
}

/// Gives a thread back the capture mode that it had.
struct CaptureMode<'a, V: Vendor> {
    vendor: &'a V,
    mode: c_uint,
    _thread: PhantomData<*const ()>,
}

impl<V: Vendor> Drop for CaptureMode<'_, V> {
    fn drop(&mut self) {
        // SAFETY: the call swaps one value.
        unsafe { (self.vendor.table().exchange_capture_mode.1)(&mut self.mode) };
    }
}

/// A pointer that only the library follows.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Handle<T>(pub(super) T);

// SAFETY: a vendor takes its handles on any thread.
unsafe impl<T: Raw> Send for Handle<T> {}
// SAFETY: it locks for itself, but for graphs, which `Gpu` changes only through `&mut`.
unsafe impl<T: Raw> Sync for Handle<T> {}

/// An object that is freed when dropped.
pub(super) struct Owned<V: Vendor, T: Raw> {
    raw: Handle<T>,
    destroy: Destructor<T>,
    vendor: Arc<V>,
}

impl<V: Vendor, T: Raw> Owned<V, T> {
    /// # Safety
    ///
    /// `raw` was just made on this device, and `destroy` is the function that frees it.
    pub(super) unsafe fn new(vendor: &Arc<V>, raw: T, destroy: Destructor<T>) -> Self {
        Self { raw: Handle(raw), destroy, vendor: vendor.clone() }
    }

    pub(super) fn raw(&self) -> T {
        self.raw.0
    }
}

impl<V: Vendor, T: Raw> Drop for Owned<V, T> {
    fn drop(&mut self) {
        // This fails only on a device that has faulted, whose objects go when the process does.
        let _current = enter(&*self.vendor);
        // SAFETY: the object is ours alone, and `destroy` is its destructor.
        unsafe { (self.destroy)(self.raw.0) };
    }
}
