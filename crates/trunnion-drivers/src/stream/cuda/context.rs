//! The primary context of a device, and the objects that live in it.

use std::marker::PhantomData;
use std::ptr;
use std::sync::Arc;

use trunnion_hal::Result;
use trunnion_sys::cuda::{
    Api, CU_STREAM_CAPTURE_MODE_RELAXED, CUcontext, CUdevice, CUresult, CUstreamCaptureMode,
};

use super::status::call;

/// A pointer that only the library follows.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(in crate::stream) struct Handle<T>(pub(super) T);

// SAFETY: the driver API takes its handles on any thread.
unsafe impl<T: Copy> Send for Handle<T> {}
// SAFETY: it locks for itself, but for graphs, which `Vendor` changes only through `&mut`.
unsafe impl<T: Copy> Sync for Handle<T> {}

/// The context that CUDA's runtime uses too, so that a program's own memory and kernels can meet
/// ours. It lasts until its last user lets go.
pub(super) struct Context {
    pub(super) api: Api,
    device: CUdevice,
    raw: Handle<CUcontext>,
}

impl Context {
    pub(super) fn retain(api: Api, device: CUdevice) -> Result<Arc<Self>> {
        let mut raw = ptr::null_mut();
        // SAFETY: the call writes one handle.
        unsafe { call!(api.cuDevicePrimaryCtxRetain(&mut raw, device)) }?;
        Ok(Arc::new(Self { api, device, raw: Handle(raw) }))
    }

    pub(super) fn raw(&self) -> CUcontext {
        self.raw.0
    }

    pub(super) fn enter(&self) -> Result<Current<'_>> {
        let api = &self.api;
        // SAFETY: the context is retained.
        unsafe { call!(api.cuCtxPushCurrent_v2(self.raw.0)) }?;
        let mut current = Current { api, capture_mode: None, _thread: PhantomData };
        // In any other mode, our allocations and waits would fail while the program captures a stream
        // of its own, and would spoil that capture.
        let mut mode = CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the call swaps one value.
        unsafe { call!(api.cuThreadExchangeStreamCaptureMode(&mut mode)) }?;
        current.capture_mode = Some(mode);
        Ok(current)
    }

    /// # Safety
    ///
    /// `raw` was just made in this context, and `destroy` is the function that frees it.
    pub(super) unsafe fn own<T: Copy>(
        self: &Arc<Self>,
        raw: T,
        destroy: unsafe extern "C" fn(T) -> CUresult,
    ) -> Owned<T> {
        Owned { raw: Handle(raw), destroy, context: self.clone() }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: this undoes `retain`, and every object of ours in the context is gone.
        unsafe { (self.api.cuDevicePrimaryCtxRelease_v2)(self.device) };
    }
}

/// Gives a thread back the context and the capture mode that it had.
pub(super) struct Current<'a> {
    api: &'a Api,
    capture_mode: Option<CUstreamCaptureMode>,
    _thread: PhantomData<*const ()>,
}

impl Drop for Current<'_> {
    fn drop(&mut self) {
        // SAFETY: each call writes one value, and undoes what `enter` did on this thread.
        unsafe {
            if let Some(mode) = &mut self.capture_mode {
                (self.api.cuThreadExchangeStreamCaptureMode)(mode);
            }
            (self.api.cuCtxPopCurrent_v2)(&mut ptr::null_mut());
        }
    }
}

/// An object that is freed when dropped.
pub(in crate::stream) struct Owned<T: Copy> {
    raw: Handle<T>,
    destroy: unsafe extern "C" fn(T) -> CUresult,
    context: Arc<Context>,
}

impl<T: Copy> Owned<T> {
    pub(super) fn raw(&self) -> T {
        self.raw.0
    }
}

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        // This fails only in a context that has faulted, whose objects go when it does.
        let _current = self.context.enter();
        // SAFETY: the object is ours alone, and `destroy` is its destructor.
        unsafe { (self.destroy)(self.raw.0) };
    }
}
