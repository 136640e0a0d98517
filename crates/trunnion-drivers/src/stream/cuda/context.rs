//! The primary context of a device.

use std::marker::PhantomData;
use std::ptr;

use trunnion_hal::Result;
use trunnion_sys::cuda::{Api, CUcontext, CUdevice};

use super::status::call;
use crate::stream::gpu::Handle;

/// A reference to the primary context. CUDA's runtime API uses the same context, so the
/// application's memory and kernels work with ours. The context exists until its last user releases
/// it.
pub(super) struct Context {
    pub(super) api: Api,
    device: CUdevice,
    raw: Handle<CUcontext>,
}

impl Context {
    pub(super) fn retain(api: Api, device: CUdevice) -> Result<Self> {
        let mut raw = ptr::null_mut();
        // SAFETY: the call writes one handle.
        unsafe { call!(api.cuDevicePrimaryCtxRetain(&mut raw, device)) }?;
        Ok(Self { api, device, raw: Handle(raw) })
    }

    pub(super) fn raw(&self) -> CUcontext {
        self.raw.0
    }

    pub(super) fn push(&self) -> Result<ContextGuard<'_>> {
        let api = &self.api;
        // SAFETY: the context is retained.
        unsafe { call!(api.cuCtxPushCurrent_v2(self.raw.0)) }?;
        Ok(ContextGuard { api, _thread: PhantomData })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: this balances `retain`, and all our objects in the context have been freed.
        unsafe { (self.api.cuDevicePrimaryCtxRelease_v2)(self.device) };
    }
}

/// Restores the thread's previous context when dropped.
pub(super) struct ContextGuard<'a> {
    api: &'a Api,
    _thread: PhantomData<*const ()>,
}

impl Drop for ContextGuard<'_> {
    fn drop(&mut self) {
        // SAFETY: the call writes one value, and undoes what `push` did on this thread.
        unsafe { (self.api.cuCtxPopCurrent_v2)(&mut ptr::null_mut()) };
    }
}
