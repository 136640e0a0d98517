//! The native queues of one GPU that nobody holds.

use std::sync::{Arc, Mutex};

use trunnion_hal::Result;
use trunnion_sys::level_zero::*;

use super::calls::{FOR_EVER, Native, Owned, call, create, typed};
use super::gpu::Gpu;
use super::lock;

type NativeQueue = Owned<_ze_command_queue_handle_t>;

pub(super) struct QueueCache {
    queues: Mutex<Queues>,
    native: Arc<Native>,
}

#[derive(Default)]
struct Queues {
    idle: Vec<NativeQueue>,
    /// Those that were given up with work on them.
    draining: Vec<NativeQueue>,
}

/// A native queue, which goes back to its device's cache once it is dropped and idle.
pub struct QueueLease {
    /// Emptied only by `drop`.
    queue: Option<NativeQueue>,
    ordinal: u32,
    cache: Arc<QueueCache>,
}

impl QueueCache {
    pub(super) fn new(native: &Arc<Native>) -> Arc<Self> {
        Arc::new(Self { queues: Mutex::default(), native: native.clone() })
    }

    pub(super) fn take(self: &Arc<Self>, gpu: &Gpu) -> Result<QueueLease> {
        let (native, ordinal) = (&self.native, gpu.engines.ordinal);
        let Queues { idle, draining } = &mut *lock(&self.queues);
        idle.extend(draining.extract_if(.., |queue| synchronize(queue, 0).is_ok()));
        let desc = typed!(
            ze_command_queue_desc_t,
            ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
            ordinal: ordinal,
            mode: ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS
        );
        let (context, device) = (native.context.0, gpu.handle.0);
        let queue = match idle.pop() {
            Some(queue) => queue,
            // SAFETY: the device is the context's and has that group, and the cache destroys no
            // queue before it has drained.
            None => unsafe {
                create!(native, zeCommandQueueCreate(context, device, &desc), zeCommandQueueDestroy)
            }?,
        };
        Ok(QueueLease { queue: Some(queue), ordinal, cache: self.clone() })
    }

    /// Waits for the queues that still have work, and destroys them all.
    pub(super) fn clear(&self) {
        let queues = std::mem::take(&mut *lock(&self.queues));
        for queue in &queues.draining {
            self.native.mishap.note(synchronize(queue, FOR_EVER));
        }
    }
}

impl Drop for QueueCache {
    fn drop(&mut self) {
        self.clear();
    }
}

fn synchronize(queue: &NativeQueue, timeout: u64) -> Result<()> {
    // SAFETY: the queue is alive, and any thread may wait for it.
    unsafe { call!(queue.api(), zeCommandQueueSynchronize(queue.raw(), timeout)) }
}

impl QueueLease {
    /// The queue, which lasts as long as the lease.
    pub fn raw(&self) -> ze_command_queue_handle_t {
        self.queue.as_ref().map_or(std::ptr::null_mut(), Owned::raw)
    }

    /// The ordinal of its queue group.
    pub fn ordinal(&self) -> u32 {
        self.ordinal
    }
}

impl Drop for QueueLease {
    fn drop(&mut self) {
        let Some(queue) = self.queue.take() else { return };
        let is_idle = synchronize(&queue, 0).is_ok();
        let Queues { idle, draining } = &mut *lock(&self.cache.queues);
        if is_idle { idle } else { draining }.push(queue);
    }
}
