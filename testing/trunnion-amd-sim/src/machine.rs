//! All the state that the ioctls and the packet processor share.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{LazyLock, Mutex, MutexGuard};

use crate::memory::Memory;
use crate::processor::Queue;

#[derive(Default)]
pub struct Machine {
    pub memory: Memory,
    pub queues: BTreeMap<u32, Queue>,
    /// A bit for each GPU that has faulted. As with the real driver, the process has lost it.
    pub lost: u32,
    pub counts: Counts,
}

/// Of the packets that have been launched.
#[derive(Default)]
pub struct Counts {
    pub packets: u64,
    pub dispatches: u64,
    pub barrier_bits: u64,
    pub system_acquires: u64,
    pub system_releases: u64,
}

impl Machine {
    pub fn counter(&self, name: &str) -> Option<u64> {
        Some(match name {
            "device_bytes" => self.memory.allocations.bytes(|it| it.vram_of.is_some()),
            "host_bytes" => self.memory.allocations.bytes(|it| it.vram_of.is_none()),
            "queues" => self.queues.len() as u64,
            "packets" => self.counts.packets,
            "dispatches" => self.counts.dispatches,
            "barrier_bits" => self.counts.barrier_bits,
            "system_acquires" => self.counts.system_acquires,
            "system_releases" => self.counts.system_releases,
            _ => return None,
        })
    }
}

static MACHINE: LazyLock<Mutex<Machine>> = LazyLock::new(Mutex::default);
static HOSTS_WAITING: AtomicUsize = AtomicUsize::new(0);

pub fn lock() -> MutexGuard<'static, Machine> {
    HOSTS_WAITING.fetch_add(1, SeqCst);
    let machine = MACHINE.lock().expect("a panic aborts");
    HOSTS_WAITING.fetch_sub(1, SeqCst);
    machine
}

/// For the packet processor, which would else take the lock back before a sleeper has woken.
pub fn lock_after_hosts() -> MutexGuard<'static, Machine> {
    while HOSTS_WAITING.load(SeqCst) > 0 {
        std::thread::yield_now();
    }
    MACHINE.lock().expect("a panic aborts")
}
