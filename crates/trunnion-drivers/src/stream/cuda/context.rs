//! The primary context of a device.

use std::marker::PhantomData;
use std::ptr;

use trunnion_hal::Result;
use trunnion_sys::cuda::{Api, CUcontext, CUdevice};

use super::status::call;
use crate::stream::gpu::Handle;

/// The context that CUDA's runtime uses too, so that a program's own memory and kernels can meet
/// ours. It lasts until its last user lets go.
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

    pub(super) fn push(&self) -> Result<Pushed<'_>> {
        let api = &self.api;
        // SAFETY: the context is retained.
        unsafe { call!(api.cuCtxPushCurrent_v2(self.raw.0)) }?;
        Ok(Pushed { api, _thread: PhantomData })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: this undoes `retain`, and every object of ours in the context is gone.
        unsafe { (self.api.cuDevicePrimaryCtxRelease_v2)(self.device) };
    }
}

/// Gives a thread back the context that it had.
pub(super) struct Pushed<'a> {
    api: &'a Api,
    _thread: PhantomData<*const ()>,
}

impl Drop for Pushed<'_> {
    fn drop(&mut self) {
        // SAFETY: the call writes one value, and undoes what `push` did on this thread.
        unsafe { (self.api.cuCtxPopCurrent_v2)(&mut ptr::null_mut()) };
    }
}
