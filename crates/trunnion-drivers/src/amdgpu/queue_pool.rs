//! Keeps hardware queues for as long as HSA runs.
//!
//! ROCr never removes a destroyed queue from its GPU's list of queues, and walks that list when an
//! allocation fails. So a queue may be destroyed only when HSA shuts down, and a closed device's
//! queue serves the next device that is opened on its GPU.

use std::ffi::c_void;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex};
use std::{mem, ptr};

use trunnion_hal::Result;
use trunnion_sys::hsa::*;

use super::hsa::{Hsa, call};
use super::lock;

/// An HSA queue, with the state that lasts from one device to the next.
pub(super) struct HardwareQueue {
    pub(super) raw: *mut hsa_queue_t,
    pub(super) gpu: hsa_agent_t,
    /// The index after the last published packet.
    pub(super) write_index: AtomicU64,
    /// The error that HSA passed to the queue's callback.
    status: Arc<AtomicU32>,
    is_stopped: AtomicBool,
}

// SAFETY: an HSA queue is not tied to a thread.
unsafe impl Send for HardwareQueue {}

unsafe extern "C" fn on_error(status: hsa_status_t, _: *mut hsa_queue_t, error: *mut c_void) {
    // SAFETY: `error` is the status word that was registered with the callback, and it outlives the
    // queue.
    unsafe { &*error.cast::<AtomicU32>() }.store(status, Release);
}

impl HardwareQueue {
    fn create(hsa: &Hsa, gpu: hsa_agent_t, len: u32) -> Result<Self> {
        /// A segment size that makes HSA allocate scratch memory when a kernel first needs it.
        const UNKNOWN: u32 = u32::MAX;
        let status = Arc::new(AtomicU32::new(HSA_STATUS_SUCCESS));
        let data = Arc::as_ptr(&status).cast_mut().cast();
        let kind = HSA_QUEUE_TYPE_SINGLE;
        let callback = Some(on_error as _);
        let mut raw = ptr::null_mut();
        // SAFETY: the call writes one pointer, and `status` is freed only after the queue.
        unsafe {
            call!(hsa.hsa_queue_create(gpu, len, kind, callback, data, UNKNOWN, UNKNOWN, &mut raw))
        }?;
        Ok(Self { raw, gpu, write_index: 0.into(), status, is_stopped: false.into() })
    }

    pub(super) fn status(&self) -> hsa_status_t {
        self.status.load(Acquire)
    }

    /// Permanently aborts the queue's work.
    pub(super) fn stop(&self, api: &Api) {
        self.is_stopped.store(true, Relaxed);
        // SAFETY: the queue is valid. The call fails only for an invalid queue.
        unsafe { (api.hsa_queue_inactivate)(self.raw) };
    }

    fn is_healthy(&self) -> bool {
        self.status() == HSA_STATUS_SUCCESS && !self.is_stopped.load(Relaxed)
    }
}

/// The queues that no device uses, including those that have stopped.
#[derive(Default)]
pub(super) struct QueuePool(Mutex<Vec<HardwareQueue>>);

impl QueuePool {
    /// Returns an idle queue of `gpu`, or creates one of `len` packets. The caller must
    /// [`release`](Self::release) the queue.
    pub(super) fn acquire(&self, hsa: &Hsa, gpu: hsa_agent_t, len: u32) -> Result<HardwareQueue> {
        // The lock also covers the creation, because ROCr does not lock its list of queues.
        let mut queues = lock(&self.0);
        match queues.iter().position(|queue| queue.gpu.handle == gpu.handle && queue.is_healthy()) {
            Some(index) => Ok(queues.swap_remove(index)),
            None => HardwareQueue::create(hsa, gpu, len),
        }
    }

    /// Takes back a queue whose work has completed or was stopped.
    pub(super) fn release(&self, queue: HardwareQueue) {
        lock(&self.0).push(queue);
    }

    /// Destroys the queues, just before HSA shuts down.
    pub(super) fn destroy(&self, api: &Api) {
        for queue in lock(&self.0).drain(..) {
            // SAFETY: the queue is valid, and no device uses it.
            unsafe { (api.hsa_queue_destroy)(queue.raw) };
        }
    }

    /// Leaks the queues, and returns whether there were any.
    pub(super) fn leak(&self) -> bool {
        !mem::take(&mut *lock(&self.0)).leak().is_empty()
    }
}
