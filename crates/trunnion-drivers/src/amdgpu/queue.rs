//! A device's queue: submission, progress and device loss.
//!
//! The last packet of each submission decrements the queue's one signal, so the signal's value
//! encodes the latest completed ticket.

use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use trunnion_hal::backend::{Address, Slab, Ticket};
use trunnion_hal::{Error, MemoryKind, Result, error};
use trunnion_sys::hsa::*;

use super::executable::Kernel;
use super::fault;
use super::hsa::Signal;
use super::kernargs::KernargRing;
use super::library::Builtin;
use super::lock;
use super::memory::Memory;
use super::packet::{Header, Packet};
use super::pools::HostPools;
use super::ring::{RING_LEN, Ring};
use super::system::System;
use super::topology::Gpu;

/// The signal's value at ticket 0.
const START: i64 = 1 << 62;

const MIN_KERNARGS_LEN: usize = 1 << 20;

/// About how many packets are published with one doorbell, so that the GPU starts on a long
/// submission while the host writes the rest.
const BATCH_LEN: usize = RING_LEN / 4;

/// How often a waiting thread checks for faults, because a fault does not wake a signal's waiters.
const FAULT_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// How often a submitter checks for space in a full ring, for which there is no signal. A full ring
/// holds much more work than this interval.
const RING_POLL_INTERVAL: Duration = Duration::from_micros(100);

/// What `start_indirect` writes for a grid that exceeds the limits: a flag, then the three counts.
type IndirectGridError = [AtomicU32; 4];

// The fields drop in declaration order: a faulted hardware queue is stopped before the memory and
// signals that it points to are freed.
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

#[derive(Default)]
struct Producer {
    /// The ticket of the last submission that has published a packet.
    issued: Ticket,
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
        let (producer, loss, plans_built) = Default::default();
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

    pub(super) fn builtin(&self, which: Builtin) -> &Kernel {
        self.system.libraries[self.member].kernel(which)
    }

    /// Starts the submission of the next ticket. Fails if the device is lost.
    pub(super) fn begin(&self, ticket: Ticket) -> Result<Submission<'_>> {
        let mut producer = lock(&self.producer);
        self.check(&mut producer)?;
        if let Err(error) = self.check_draining() {
            // Other threads' waits need the lock. This wait fails once the queue has drained.
            drop(producer);
            return self.wait(ticket, None).and(Err(error));
        }
        Ok(Submission { queue: self, producer, ticket })
    }

    /// As [`Backend::wait`](trunnion_hal::backend::Backend::wait).
    pub(super) fn wait(&self, ticket: Ticket, timeout: Option<Duration>) -> Result<Ticket> {
        let mut start = None;
        loop {
            let mut completed = self.completed();
            let mut awaited = ticket;
            // A kernel may keep running after a memory fault, so completion does not imply success.
            if self.ring.check().is_err() {
                self.check(&mut lock(&self.producer))?;
            }
            if let Err(error) = self.check_draining() {
                awaited = lock(&self.producer).issued;
                if completed >= awaited {
                    return Err(error);
                }
                // Any ticket may be the one that failed.
                completed = 0;
            }
            if completed >= ticket {
                return Ok(completed);
            }
            let mut waited = || start.get_or_insert_with(Instant::now).elapsed();
            match timeout.map_or(Duration::MAX, |timeout| timeout.saturating_sub(waited())) {
                Duration::ZERO => return Ok(completed),
                left => self.await_signal(awaited, left.min(FAULT_POLL_INTERVAL)),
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
        self.ring.check().map_err(|fault| {
            let stop = || {
                self.ring.stop();
                fault
            };
            self.loss.get_or_init(stop).clone()
        })
    }

    /// Fails once another GPU has faulted, or this one has skipped an indirect dispatch whose grid
    /// exceeds the limits. The queue runs on and [must not be stopped](Ring::stop), so the caller
    /// may report the error only when all the issued work has completed.
    fn check_draining(&self) -> Result<()> {
        fault::check_process()?;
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

/// The exclusive right to write one ticket's arguments and packets.
pub(super) struct Submission<'a> {
    pub(super) queue: &'a Queue,
    producer: MutexGuard<'a, Producer>,
    ticket: Ticket,
}

impl Submission<'_> {
    /// Returns `len` bytes of kernarg memory, which stay reserved until the ticket completes. A
    /// submission may call this once.
    pub(super) fn reserve(&mut self, len: usize, alignment: usize) -> Result<*mut u8> {
        let queue = self.queue;
        loop {
            let completed = queue.completed();
            let Producer { issued, kernargs, .. } = &mut *self.producer;
            let awaited = match kernargs {
                // The ring must hold two submissions, so that they can overlap.
                Some((memory, ring)) if 2 * len <= ring.len() => {
                    match ring.allocate(self.ticket, completed, len, alignment) {
                        Ok(offset) => return Ok(memory.start().wrapping_add(offset)),
                        Err(oldest) => oldest,
                    }
                }
                Some(_) if completed < *issued => *issued,
                _ => {
                    let len = (2 * len).next_power_of_two().max(MIN_KERNARGS_LEN);
                    let pool = queue.host_pools().kernarg;
                    let memory = Memory::on_host(&queue.system.hsa, pool, len, queue.gpu().agent)?;
                    *kernargs = Some((memory, KernargRing::new(len)));
                    continue;
                }
            };
            self.wait(awaited)?;
        }
    }

    /// Publishes a `prologue`, whose arguments are at an address, and then packets that are
    /// [located](Packet::located) at `kernargs`. Fails only if the queue has stopped.
    ///
    /// # Safety
    ///
    /// The packets must be sound to run. The last packet, and no other, must have the queue's
    /// signal.
    pub(super) unsafe fn publish(
        mut self,
        mut prologue: Option<Packet>,
        mut packets: &[Packet],
        kernargs: Address,
    ) -> Result<()> {
        self.producer.issued = self.ticket;
        while let Some(leader) =
            prologue.take().or_else(|| Some(packets.split_off_first()?.located(kernargs)))
        {
            // An indirect dispatch stays in the batch of the kernel that writes its packet.
            let would_split = packets.get(BATCH_LEN).is_some_and(|it| it.header == Header::INVALID);
            let (batch, rest) =
                packets.split_at(packets.len().min(BATCH_LEN + usize::from(would_split)));
            self.await_room(1 + batch.len())?;
            // SAFETY: the ring has room, the lock excludes other producers, and the caller
            // guarantees that the packets are sound to run.
            unsafe { self.queue.ring.publish(leader, batch, kernargs) };
            packets = rest;
        }
        Ok(())
    }

    fn await_room(&mut self, len: usize) -> Result<()> {
        let ring = &self.queue.ring;
        let end = ring.write_index() + len as u64;
        while self.producer.free_until < end {
            self.producer.free_until = ring.free_until();
            if self.producer.free_until < end {
                self.queue.check(&mut self.producer)?;
                thread::sleep(RING_POLL_INTERVAL);
            }
        }
        Ok(())
    }

    /// Waits for an earlier ticket.
    fn wait(&mut self, ticket: Ticket) -> Result<()> {
        while self.queue.completed() < ticket {
            self.queue.await_signal(ticket, FAULT_POLL_INTERVAL);
            self.queue.check(&mut self.producer)?;
        }
        Ok(())
    }
}
