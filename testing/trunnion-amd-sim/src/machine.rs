//! All the state that the ioctls and the packet processor share.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{LazyLock, Mutex, MutexGuard};

use crate::memory::Memory;
use crate::processor::{DeletedQueues, Queue};

#[derive(Default)]
pub struct Machine {
    pub memory: Memory,
    pub queues: BTreeMap<u32, Queue>,
    pub deleted_queues: DeletedQueues,
    /// A bit for each GPU that has had a memory fault. As with the real driver, the process can
    /// never use that GPU again.
    pub lost_gpus: u32,
    pub counts: Counts,
}

/// Totals over all the packets that have been launched.
#[derive(Default)]
pub struct Counts {
    pub packets: u64,
    pub dispatches: u64,
    pub barrier_bits: u64,
    pub system_acquires: u64,
    pub system_releases: u64,
    pub scratch_requests: u64,
}

impl Machine {
    pub fn counter(&self, name: &str) -> Option<u64> {
        Some(match name {
            "device_bytes" => {
                self.memory.allocations.bytes(|allocation| allocation.vram_gpu.is_some())
            }
            "host_bytes" => {
                self.memory.allocations.bytes(|allocation| allocation.vram_gpu.is_none())
            }
            "queues" => self.queues.len() as u64,
            "packets" => self.counts.packets,
            "dispatches" => self.counts.dispatches,
            "barrier_bits" => self.counts.barrier_bits,
            "system_acquires" => self.counts.system_acquires,
            "system_releases" => self.counts.system_releases,
            "scratch_requests" => self.counts.scratch_requests,
            _ => return None,
        })
    }
}

static MACHINE: LazyLock<Mutex<Machine>> = LazyLock::new(Mutex::default);
static WAITING_HOST_THREADS: AtomicUsize = AtomicUsize::new(0);

/// Locks the machine on behalf of a host thread.
pub fn lock() -> MutexGuard<'static, Machine> {
    WAITING_HOST_THREADS.fetch_add(1, SeqCst);
    let machine = MACHINE.lock().expect("a panic aborts the process, so no lock is poisoned");
    WAITING_HOST_THREADS.fetch_sub(1, SeqCst);
    machine
}

/// Locks the machine once no host thread is waiting for it. Without this delay, the packet
/// processor would retake the lock before a blocked host thread had woken.
pub fn lock_with_low_priority() -> MutexGuard<'static, Machine> {
    while WAITING_HOST_THREADS.load(SeqCst) > 0 {
        std::thread::yield_now();
    }
    MACHINE.lock().expect("a panic aborts the process, so no lock is poisoned")
}
