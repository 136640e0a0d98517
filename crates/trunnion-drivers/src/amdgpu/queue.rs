//! A device's queue: submission, progress and device loss.
//!
//! The last packet of each submission decrements the queue's one signal, so the signal's value
//! encodes the latest completed ticket.

use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use trunnion_hal::backend::{Address, Slab, Ticket};
use trunnion_hal::{Error, MemoryKind, Result, error};
use trunnion_sys::hsa::*;

use super::hsa::Signal;
use super::kernargs::KernargRing;
use super::lock;
use super::memory::Memory;
use super::plan::Plan;
use super::pools::HostPools;
use super::ring::Ring;
use super::system::System;
use super::topology::Gpu;

/// The signal's value at ticket 0.
const START: i64 = 1 << 62;

const MIN_KERNARGS_LEN: usize = 1 << 20;

/// How often a waiting thread checks for faults, because a fault does not wake a signal's waiters.
const FAULT_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// How often a submitter checks for space in a full ring, for which there is no signal. A full ring
/// holds much more work than this interval.
const RING_POLL_INTERVAL: Duration = Duration::from_micros(100);

/// What `start_indirect` writes for a grid that exceeds the limits: a flag, then the three counts.
type IndirectGridError = [AtomicU32; 4];

// The fields drop in declaration order: the hardware queue is destroyed before all the memory and
// signals that it points to.
pub(super) struct Queue {
    pub(super) ring: Ring,
    producer: Mutex<Producer>,
    pub(super) signal: Signal,
    grid_error: Memory,
    /// The fault that stopped the queue. It is set with `producer` locked.
    loss: OnceLock<Error>,
    pub(super) plans_built: AtomicU64,
    /// The GPU's index in the system's topology.
    pub(super) member: usize,
    pub(super) system: Arc<System>,
}

struct Producer {
    next_packet: u64,
    /// The cached result of [`Ring::free_until`].
    free_until: u64,
    kernargs: Option<(Memory, KernargRing)>,
}

impl Queue {
    pub(super) fn new(system: Arc<System>, member: usize) -> Result<Self> {
        let hsa = &system.hsa;
        let gpu = &system.topology.gpus[member];
        let region = system.host_pools[gpu.nearest_cpu].fine_region;
        let grid_error = Memory::in_region(hsa, region, size_of::<IndirectGridError>())?;
        // SAFETY: the memory is host memory, and is large enough and aligned for the type.
        unsafe {
            grid_error.start().cast::<IndirectGridError>().write(IndirectGridError::default())
        };
        let signal = hsa.signal(START, true)?;
        let ring = Ring::new(hsa, gpu.agent)?;
        let producer = Mutex::new(Producer { next_packet: 0, free_until: 0, kernargs: None });
        let (loss, plans_built) = Default::default();
        Ok(Self { ring, producer, signal, grid_error, loss, plans_built, member, system })
    }

    pub(super) fn gpu(&self) -> &Gpu {
        &self.system.topology.gpus[self.member]
    }

    fn host_pools(&self) -> &HostPools {
        &self.system.host_pools[self.gpu().nearest_cpu]
    }

    pub(super) fn allocate(&self, kind: MemoryKind, len: usize) -> Result<Memory> {
        let hsa = &self.system.hsa;
        let gpu = self.gpu();
        match kind {
            MemoryKind::Device => Memory::on_gpu(hsa, gpu.pools.memory, len),
            MemoryKind::Host => Memory::on_host(hsa, self.host_pools().coarse, len, gpu.agent),
            _ => Memory::on_host(hsa, self.host_pools().fine, len, gpu.agent),
        }
    }

    pub(super) fn allocate_kernargs(&self, len: usize) -> Result<Memory> {
        Memory::on_host(&self.system.hsa, self.host_pools().kernarg, len, self.gpu().agent)
    }

    /// Submits a plan's packets. The last packet must have the queue's signal.
    ///
    /// # Safety
    ///
    /// As for [`issue`](trunnion_hal::backend::BackendCommandBuffer::issue), and the plan was made
    /// for this queue.
    pub(super) unsafe fn issue(
        &self,
        plan: &Plan,
        table: &[Address],
        ticket: Ticket,
    ) -> Result<()> {
        let producer = &mut *lock(&self.producer);
        self.check(producer)?;
        // All arguments are written before any packet, so one acquire from the host covers them.
        let mut kernargs = 0;
        if !plan.template.is_empty() {
            let target = self.reserve_kernargs(producer, plan, ticket)?;
            let first = producer.next_packet;
            let packet_address =
                |packet: usize| self.ring.slot(first + packet as u64).addr() as Address;
            // SAFETY: the allocated range has the template's length, and no work in flight uses it.
            unsafe { plan.write_kernargs(target, table, packet_address) };
            kernargs = target.addr() as Address;
        }
        for block in &plan.blocks {
            let packets = &plan.packets[block.packets.clone()];
            let end = producer.next_packet + packets.len() as u64;
            self.await_room(producer, end)?;
            let base = if block.is_templated { kernargs } else { 0 };
            // SAFETY: the ring has room, the lock excludes other producers, and the caller
            // guarantees that the packets are sound to run.
            unsafe { self.ring.publish(producer.next_packet, packets, base) };
            producer.next_packet = end;
        }
        Ok(())
    }

    fn reserve_kernargs(
        &self,
        producer: &mut Producer,
        plan: &Plan,
        ticket: Ticket,
    ) -> Result<*mut u8> {
        let len = plan.template.len();
        loop {
            let completed = self.completed();
            let awaited = match &mut producer.kernargs {
                // The ring must hold two replays, so that they can overlap.
                Some((memory, ring)) if 2 * len <= ring.len() => {
                    match ring.allocate(ticket, completed, len, plan.template_alignment) {
                        Ok(offset) => return Ok(memory.start().wrapping_add(offset)),
                        Err(oldest) => oldest,
                    }
                }
                Some(_) if completed < ticket - 1 => ticket - 1,
                kernargs => {
                    let len = (2 * len).next_power_of_two().max(MIN_KERNARGS_LEN);
                    *kernargs = Some((self.allocate_kernargs(len)?, KernargRing::new(len)));
                    continue;
                }
            };
            self.await_signal(awaited, FAULT_POLL_INTERVAL);
            self.check(producer)?;
        }
    }

    fn await_room(&self, producer: &mut Producer, end: u64) -> Result<()> {
        while producer.free_until < end {
            producer.free_until = self.ring.free_until();
            if producer.free_until < end {
                self.check(producer)?;
                thread::sleep(RING_POLL_INTERVAL);
            }
        }
        Ok(())
    }

    /// As [`Backend::wait`](trunnion_hal::backend::Backend::wait).
    pub(super) fn wait(&self, ticket: Ticket, timeout: Option<Duration>) -> Result<Ticket> {
        let mut start = None;
        loop {
            let completed = self.completed();
            // A kernel may keep running after a memory fault, so completion does not imply success.
            if self.find_fault().is_err() {
                self.check(&mut lock(&self.producer))?;
            }
            if completed >= ticket {
                return Ok(completed);
            }
            let mut waited = || start.get_or_insert_with(Instant::now).elapsed();
            match timeout.map_or(Duration::MAX, |timeout| timeout.saturating_sub(waited())) {
                Duration::ZERO => return Ok(completed),
                left => self.await_signal(ticket, left.min(FAULT_POLL_INTERVAL)),
            }
        }
    }

    fn completed(&self) -> Ticket {
        // SAFETY: the signal is valid.
        (START - unsafe { (self.system.hsa.api.hsa_signal_load_scacquire)(self.signal.raw()) })
            as Ticket
    }

    /// Waits for the signal to reach `ticket`, and may return early. HSA spins first, then sleeps.
    fn await_signal(&self, ticket: Ticket, timeout: Duration) {
        let below = START - ticket as i64 + 1;
        let ticks = self.system.clock.ticks(timeout);
        let wait = self.system.hsa.api.hsa_signal_wait_scacquire;
        // SAFETY: the signal is valid.
        unsafe {
            wait(self.signal.raw(), HSA_SIGNAL_CONDITION_LT, below, ticks, HSA_WAIT_STATE_BLOCKED)
        };
    }

    /// If a fault has occurred, stops the queue and returns the fault. Taking the locked producer
    /// prevents any thread from ringing the doorbell, which may be reassigned to another queue
    /// after the stop.
    fn check(&self, _: &mut Producer) -> Result<()> {
        self.find_fault().map_err(|fault| {
            let stop = || {
                self.ring.stop();
                fault
            };
            self.loss.get_or_init(stop).clone()
        })
    }

    /// Returns the fault, if one has occurred. Faults are permanent.
    fn find_fault(&self) -> Result<()> {
        self.ring.check()?;
        // SAFETY: `new` initialised this memory, and the GPU writes only whole words of it.
        let [is_rejected, counts @ ..] =
            unsafe { &*self.grid_error.start().cast::<IndirectGridError>() };
        if is_rejected.load(Acquire) == 0 {
            return Ok(());
        }
        Err(error!(
            DeviceLost,
            "an indirect dispatch has a grid of {:?} workgroups, which is past the limit of {:?}, \
             or has 2^32 threads along an axis",
            counts.each_ref().map(|count| count.load(Acquire)),
            self.gpu().info.max_grid
        ))
    }

    pub(super) fn grid_error_address(&self) -> Address {
        self.grid_error.address()
    }
}
