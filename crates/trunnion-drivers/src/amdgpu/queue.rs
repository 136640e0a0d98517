//! A device's queue: what goes into it, how far its work has come, and its loss.
//!
//! The last packet of each submission takes 1 off the queue's one signal, which so counts tickets.

use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use trunnion_hal::backend::{Address, Slab, Ticket};
use trunnion_hal::{Error, MemoryKind, Result, error};
use trunnion_sys::hsa::*;

use super::hsa::Signal;
use super::kernargs::Claims;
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

/// A fault does not wake a thread that waits for a signal, so the thread looks for one this often.
const LOOK_FOR_FAULTS: Duration = Duration::from_millis(50);

/// No signal tells of room in the ring. A full one holds work for much longer than this.
const LOOK_FOR_ROOM: Duration = Duration::from_micros(100);

/// Whether an indirect dispatch was refused, and its counts.
type Refusal = [AtomicU32; 4];

// The fields drop in this order: the hardware's queue goes before all that it points to.
pub(super) struct Queue {
    pub(super) ring: Ring,
    producer: Mutex<Producer>,
    pub(super) signal: Signal,
    refusal: Memory,
    /// Set, with the producer locked, once the queue has been stopped.
    loss: OnceLock<Error>,
    pub(super) plans_built: AtomicU64,
    /// The GPU's place in the system's topology.
    pub(super) member: usize,
    pub(super) system: Arc<System>,
}

struct Producer {
    next_packet: u64,
    /// As last read from the ring.
    free_until: u64,
    kernargs: Option<(Memory, Claims)>,
}

impl Queue {
    pub(super) fn new(system: Arc<System>, member: usize) -> Result<Self> {
        let (hsa, gpu) = (&system.hsa, &system.topology.gpus[member]);
        let region = system.host_pools[gpu.nearest_cpu].fine_region;
        let refusal = Memory::in_region(hsa, region, size_of::<Refusal>())?;
        // SAFETY: the memory is the host's, and is large and aligned enough.
        unsafe { refusal.start().cast::<Refusal>().write(Refusal::default()) };
        let signal = hsa.signal(START, true)?;
        let ring = Ring::new(hsa, gpu.agent)?;
        let producer = Mutex::new(Producer { next_packet: 0, free_until: 0, kernargs: None });
        let (loss, plans_built) = Default::default();
        Ok(Self { ring, producer, signal, refusal, loss, plans_built, member, system })
    }

    pub(super) fn gpu(&self) -> &Gpu {
        &self.system.topology.gpus[self.member]
    }

    fn host_pools(&self) -> &HostPools {
        &self.system.host_pools[self.gpu().nearest_cpu]
    }

    pub(super) fn allocate(&self, kind: MemoryKind, len: usize) -> Result<Memory> {
        let (hsa, gpu) = (&self.system.hsa, self.gpu());
        match kind {
            MemoryKind::Device => Memory::on_gpu(hsa, gpu.pools.memory, len),
            MemoryKind::Host => Memory::on_host(hsa, self.host_pools().coarse, len, gpu.agent),
            _ => Memory::on_host(hsa, self.host_pools().fine, len, gpu.agent),
        }
    }

    pub(super) fn allocate_kernargs(&self, len: usize) -> Result<Memory> {
        Memory::on_host(&self.system.hsa, self.host_pools().kernarg, len, self.gpu().agent)
    }

    /// Starts a plan's packets, whose last one has the queue's signal.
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
            let target = self.claim_kernargs(producer, plan, ticket)?;
            let first = producer.next_packet;
            let place = |packet: usize| self.ring.place(first + packet as u64).addr() as Address;
            // SAFETY: the claim has the template's length, and no work in flight uses it.
            unsafe { plan.write_kernargs(target, table, place) };
            kernargs = target.addr() as Address;
        }
        for block in &plan.blocks {
            let packets = &plan.packets[block.packets.clone()];
            let end = producer.next_packet + packets.len() as u64;
            self.await_room(producer, end)?;
            let base = if block.is_templated { kernargs } else { 0 };
            // SAFETY: there is room, the lock keeps other producers out, and the caller vouches for
            // what the packets do.
            unsafe { self.ring.publish(producer.next_packet, packets, base) };
            producer.next_packet = end;
        }
        Ok(())
    }

    fn claim_kernargs(
        &self,
        producer: &mut Producer,
        plan: &Plan,
        ticket: Ticket,
    ) -> Result<*mut u8> {
        let len = plan.template.len();
        loop {
            let completed = self.completed();
            let awaited = match &mut producer.kernargs {
                // Two replays must fit, or they could not overlap.
                Some((memory, claims)) if 2 * len <= claims.len() => {
                    match claims.claim(ticket, completed, len, plan.template_alignment) {
                        Ok(offset) => return Ok(memory.start().wrapping_add(offset)),
                        Err(oldest) => oldest,
                    }
                }
                Some(_) if completed < ticket - 1 => ticket - 1,
                kernargs => {
                    let len = (2 * len).next_power_of_two().max(MIN_KERNARGS_LEN);
                    *kernargs = Some((self.allocate_kernargs(len)?, Claims::new(len)));
                    continue;
                }
            };
            self.await_signal(awaited, LOOK_FOR_FAULTS);
            self.check(producer)?;
        }
    }

    fn await_room(&self, producer: &mut Producer, end: u64) -> Result<()> {
        while producer.free_until < end {
            producer.free_until = self.ring.free_until();
            if producer.free_until < end {
                self.check(producer)?;
                thread::sleep(LOOK_FOR_ROOM);
            }
        }
        Ok(())
    }

    /// As [`Backend::wait`](trunnion_hal::backend::Backend::wait).
    pub(super) fn wait(&self, ticket: Ticket, timeout: Option<Duration>) -> Result<Ticket> {
        let mut start = None;
        loop {
            let completed = self.completed();
            // A kernel may run on past a memory fault, so completion alone proves nothing.
            if self.find_fault().is_err() {
                self.check(&mut lock(&self.producer))?;
            }
            if completed >= ticket {
                return Ok(completed);
            }
            let mut waited = || start.get_or_insert_with(Instant::now).elapsed();
            match timeout.map_or(Duration::MAX, |timeout| timeout.saturating_sub(waited())) {
                Duration::ZERO => return Ok(completed),
                left => self.await_signal(ticket, left.min(LOOK_FOR_FAULTS)),
            }
        }
    }

    fn completed(&self) -> Ticket {
        // SAFETY: the signal is valid.
        (START - unsafe { (self.system.hsa.api.hsa_signal_load_scacquire)(self.signal.raw()) })
            as Ticket
    }

    /// May return early. HSA spins for a while, and then sleeps.
    fn await_signal(&self, ticket: Ticket, timeout: Duration) {
        let (below, ticks) = (START - ticket as i64 + 1, self.system.clock.ticks(timeout));
        let wait = self.system.hsa.api.hsa_signal_wait_scacquire;
        // SAFETY: the signal is valid.
        unsafe {
            wait(self.signal.raw(), HSA_SIGNAL_CONDITION_LT, below, ticks, HSA_WAIT_STATE_BLOCKED)
        };
    }

    /// Fails for a fault, once the queue is stopped. The lock on the producer keeps anyone from
    /// ringing a doorbell that may since have gone to another queue.
    fn check(&self, _: &mut Producer) -> Result<()> {
        self.find_fault().map_err(|fault| {
            let stop = || {
                self.ring.stop();
                fault
            };
            self.loss.get_or_init(stop).clone()
        })
    }

    /// Once it fails, it always does.
    fn find_fault(&self) -> Result<()> {
        self.ring.check()?;
        // SAFETY: `new` wrote this, and the GPU writes only whole words of it.
        let [is_refused, counts @ ..] = unsafe { &*self.refusal.start().cast::<Refusal>() };
        if is_refused.load(Acquire) == 0 {
            return Ok(());
        }
        Err(error!(
            DeviceLost,
            "an indirect dispatch has a grid of {:?} workgroups, which is past the limit of {:?}, or \
             has 2^32 threads along an axis",
            counts.each_ref().map(|count| count.load(Acquire)),
            self.gpu().info.max_grid
        ))
    }

    pub(super) fn refusal_address(&self) -> Address {
        self.refusal.address()
    }
}
