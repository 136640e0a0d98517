//! The rules for removing a queue from its GPU.

use super::Queue;
use crate::machine::Machine;
use crate::settings::MAX_NODES;

/// Tracks the queues that ROCr has deleted. ROCr keeps pointers to them in a list for each GPU,
/// and follows those pointers whenever the kernel driver fails to allocate that GPU's VRAM.
#[derive(Default)]
pub struct DeletedQueues {
    /// The address of the ring and the GPU of each removed queue whose ring is still allocated.
    /// `hsa_queue_inactivate` also removes a queue, but only `hsa_queue_destroy` frees the ring.
    rings: Vec<(u64, usize)>,
    any_on_gpu: [bool; MAX_NODES],
}

impl DeletedQueues {
    pub fn record_free(&mut self, address: u64) {
        for (_, gpu) in self.rings.extract_if(.., |(ring, _)| *ring == address) {
            self.any_on_gpu[gpu] = true;
        }
    }
}

impl Machine {
    /// Checks and records the removal of `queue`.
    pub(super) fn record_removal(&mut self, queue: &Queue) {
        // The kernel driver has already taken a queue off the GPU if an error stopped the queue.
        if queue.can_run(self.lost_gpus)
            && let Some(index) = queue.ring.first_invalid(&mut self.memory.allocations)
        {
            fatal!(
                "{}: the queue was removed while this packet was invalid and the doorbell had \
                 rung for it, which can hang a real GPU until it is powered off",
                queue.packet_id(index)
            );
        }
        self.deleted_queues.rings.push((queue.ring.address_of(0), queue.gpu));
    }

    /// Aborts if ROCr will respond to a failed allocation of VRAM by using a deleted queue.
    pub fn check_failed_allocation(&self, gpu: usize) {
        // ROCr does not walk its list when the allocation was for scratch memory.
        let wants_scratch =
            |queue: &Queue| queue.gpu == gpu && queue.is_active && queue.scratch.is_requested();
        if self.deleted_queues.any_on_gpu[gpu] && !self.queues.values().any(wants_scratch) {
            fatal!(
                "use after free: GPU {gpu} ran out of VRAM after `hsa_queue_destroy`, so ROCr \
                 would ask the destroyed queue for its scratch memory"
            );
        }
    }
}
