//! A queue's packets, from the ring to their completion.

use std::collections::VecDeque;

use trunnion_amd_isa::{Descriptor, Grid, Interpreter, Launch, Outcome};

use super::Interpreters;
use super::packet::{Code, Kind, Packet, Stop, require};
use super::ring::Ring;
use super::signal::Signals;
use crate::clock;
use crate::machine::Counts;
use crate::memory::ledger::PacketId;
use crate::memory::view::{Trace, View};
use crate::memory::{Allocations, Grain, Memory, Scope};
use crate::settings::SETTINGS;

/// The most dispatches of one queue that overlap.
const WINDOW: usize = 64;
/// The instructions that a dispatch runs before something else gets a turn.
const SLICE: usize = 20_000;
/// More than any real kernel's arguments: a descriptor that says so is not one.
const MOST_KERNARG_BYTES: u32 = 1 << 20;
const PM4_ACQUIRE_MEM: u8 = 0x58;

/// A packet that the host has given up.
struct Fetched {
    id: PacketId,
    packet: Packet,
    /// A dispatch's arguments as they were then, if they were mapped.
    kernargs: Vec<u8>,
    /// The signals that a barrier has yet to see at 0.
    awaited: [u64; 5],
}

struct Running {
    fetched: Fetched,
    grid: Grid,
    trace: Trace,
    started: Option<u64>,
    /// Its slot of the ring stays its own until it completes.
    keeps_slot: bool,
}

pub struct Queue {
    id: u32,
    pub gpu: usize,
    pub ring: Ring,
    /// The address of the area where ROCr says how to tell it of errors.
    pub save_area: u64,
    pub is_active: bool,
    /// The packet that is being dealt with, for messages.
    pub current: PacketId,
    waiting: VecDeque<Fetched>,
    running: Vec<Running>,
    shuffle: fastrand::Rng,
}

impl Queue {
    pub fn new(id: u32, gpu: usize, ring: Ring, save_area: u64) -> Self {
        Self {
            id,
            gpu,
            ring,
            save_area,
            is_active: true,
            current: PacketId { gpu, queue: id, index: 0 },
            waiting: VecDeque::new(),
            running: Vec::new(),
            shuffle: fastrand::Rng::with_seed(SETTINGS.seed),
        }
    }

    /// Fetches and launches all that it may, runs one slice, and says whether anything happened.
    pub fn step(
        &mut self,
        memory: &mut Memory,
        counts: &mut Counts,
        interpreters: &mut Interpreters,
    ) -> Result<bool, Stop> {
        self.fetch(&mut memory.allocations)?;
        let launched = counts.packets;
        while self.running.len() < WINDOW && self.launch(memory, counts)? {}
        if self.running.is_empty() {
            return Ok(counts.packets != launched);
        }
        let interpreter = interpreters.of(self.gpu, std::mem::take(&mut memory.code_has_changed));
        self.run_slice(memory, interpreter).map(|()| true)
    }

    fn fetch(&mut self, memory: &mut Allocations) -> Result<(), Stop> {
        self.current.index = self.ring.fetched;
        self.ring.listen(memory)?;
        while let Some((index, packet)) = self.ring.fetch(memory)? {
            let mut kernargs = Vec::new();
            match packet.kind() {
                Ok(Kind::Dispatch) => {
                    kernargs = self.kernargs(memory, &packet).unwrap_or_default();
                    // The loader puts all code in VRAM but that of ROCr's own copies.
                    let code = memory.page(self.gpu, packet.kernel_object());
                    self.ring.is_vendors |= code.is_ok_and(|page| page.grain != Grain::Device);
                }
                Ok(Kind::Commands) => self.ring.is_vendors = true,
                _ => {}
            }
            let id = PacketId { gpu: self.gpu, queue: self.id, index };
            let awaited = [8, 16, 24, 32, 40].map(|offset| packet.u64(offset));
            self.waiting.push_back(Fetched { id, packet, kernargs, awaited });
        }
        Ok(())
    }

    fn descriptor(&self, memory: &mut Allocations, packet: &Packet) -> Outcome<Descriptor> {
        let mut descriptor = Descriptor([0; 64]);
        memory.read(self.gpu, packet.kernel_object(), &mut descriptor.0).map(|()| descriptor)
    }

    fn kernargs(&self, memory: &mut Allocations, packet: &Packet) -> Outcome<Vec<u8>> {
        let size = self.descriptor(memory, packet)?.kernarg_size().min(MOST_KERNARG_BYTES);
        let mut bytes = vec![0; size as usize];
        memory.read(self.gpu, packet.kernarg_address(), &mut bytes).map(|()| bytes)
    }

    /// Launches the next packet, unless it must wait. One that is no dispatch also completes.
    fn launch(&mut self, memory: &mut Memory, counts: &mut Counts) -> Result<bool, Stop> {
        let Some(Fetched { id, packet, awaited, .. }) = self.waiting.front_mut() else {
            return Ok(false);
        };
        let (id, packet) = (*id, *packet);
        self.current = id;
        if packet.has_barrier_bit() && !self.running.is_empty() {
            return Ok(false);
        }
        let (kind, [acquire, release]) = (packet.kind()?, packet.fences()?);
        let mut signals = Signals { gpu: self.gpu, memory: &mut memory.allocations };
        let is_ready = match kind {
            Kind::BarrierAnd => signals.observe(awaited).map(|_| *awaited == [0; 5])?,
            Kind::BarrierOr => signals.observe(awaited)?,
            Kind::BarrierValue => signals.meets_condition(&packet)?,
            Kind::Dispatch | Kind::Commands => true,
        };
        if !is_ready {
            return Ok(false);
        }
        require(
            self.ring.packet(&mut memory.allocations, id.index)? == packet,
            Code::Format,
            || "the packet changed after its header was valid and the doorbell had rung".into(),
        )?;
        if SETTINGS.logs {
            let (barrier, signal) = (packet.has_barrier_bit(), packet.completion_signal());
            say!("{id}: {kind:?}, barrier {barrier}, {acquire:?}/{release:?}, signal {signal:#x}");
        }
        counts.packets += 1;
        counts.barrier_bits += u64::from(packet.has_barrier_bit());
        counts.system_acquires += u64::from(acquire == Scope::System);
        counts.system_releases += u64::from(release == Scope::System);
        if packet.has_barrier_bit() {
            memory.ledger.pass_barrier(self.id);
        }
        memory.acquire(id, acquire);

        let fetched = self.waiting.pop_front().expect("it was looked at");
        if let Kind::Dispatch = kind {
            counts.dispatches += 1;
            self.start(memory, fetched)?;
        } else {
            if let Kind::Commands = kind {
                run_commands(memory, id, &packet)?;
            }
            self.complete(memory, &fetched, clock::ticks(self.gpu))?;
        }
        Ok(true)
    }

    fn start(&mut self, memory: &mut Memory, fetched: Fetched) -> Result<(), Stop> {
        let Fetched { id, packet, .. } = fetched;
        let launch = Launch {
            packet_address: self.ring.address_of(id.index),
            queue_address: self.ring.queue,
            dispatch_id: id.index,
            ..packet.launch(|| self.descriptor(&mut memory.allocations, &packet))?
        };
        if SETTINGS.logs {
            let Launch { kernel_object, grid, workgroup, .. } = launch;
            say!("    kernel {kernel_object:#x}, grid {grid:?}, workgroup {workgroup:?}");
        }
        memory.ledger.launch(id);
        // HSA lets a slot go as soon as its packet is launched, but ROCr counts on AMD's chips.
        let keeps_slot = launch.descriptor.reads_its_packet() || self.ring.is_vendors;
        let (grid, trace) = (Grid::new(launch, self.shuffle.u64(..)), Trace::default());
        self.running.push(Running { fetched, grid, trace, started: None, keeps_slot });
        self.release_slots(&mut memory.allocations)
    }

    fn release_slots(&mut self, memory: &mut Allocations) -> Result<(), Stop> {
        let kept = self.running.iter().filter(|it| it.keeps_slot).map(|it| &it.fetched);
        let first = kept.chain(self.waiting.front()).map(|it| it.id.index).min();
        self.ring.release_to(memory, first.unwrap_or(self.ring.fetched))
    }

    fn run_slice(
        &mut self,
        memory: &mut Memory,
        interpreter: &mut Interpreter,
    ) -> Result<(), Stop> {
        let chosen = self.shuffle.usize(..self.running.len());
        let Running { fetched, grid, trace, started, .. } = &mut self.running[chosen];
        self.current = fetched.id;
        let started = *started.get_or_insert_with(|| clock::ticks(self.gpu));
        match grid.run(interpreter, &mut View::new(self.gpu, memory, trace), SLICE) {
            Ok(true) => {}
            Ok(false) => return Ok(()),
            Err(failure) => {
                return Err(Stop::Fault(failure.fault, format!("`{}`", failure.instruction)));
            }
        }
        let Running { fetched, trace, .. } = self.running.swap_remove(chosen);
        let (id, address) = (fetched.id, fetched.packet.kernarg_address());
        let mut kernargs = vec![0; fetched.kernargs.len()];
        memory.allocations.read(self.gpu, address, &mut kernargs)?;
        if let Some(offset) = kernargs.iter().zip(&fetched.kernargs).position(|(a, b)| a != b) {
            fatal!("{id}: its kernargs at {address:#x} changed in flight, at offset {offset}");
        }
        memory.check(id, trace).unwrap_or_else(|broken| fatal!("{id}: {broken}"));
        self.complete(memory, &fetched, started)
    }

    fn complete(
        &mut self,
        memory: &mut Memory,
        fetched: &Fetched,
        started: u64,
    ) -> Result<(), Stop> {
        let (signal, [_, release]) = (fetched.packet.completion_signal(), fetched.packet.fences()?);
        memory.complete(fetched.id, release, signal != 0);
        let memory = &mut memory.allocations;
        self.release_slots(memory)?;
        if signal == 0 {
            return Ok(());
        }
        let times = self.ring.is_profiled(memory)?.then(|| [started, clock::ticks(self.gpu)]);
        Signals { gpu: self.gpu, memory }.complete(signal, times)
    }
}

/// ROCr sends one PM4 command, after it loads code: to invalidate all caches.
fn run_commands(memory: &mut Memory, id: PacketId, packet: &Packet) -> Result<(), Stop> {
    let mut header = [0; 4];
    memory.allocations.read(id.gpu, packet.u64(8) & 0xffff_ffff_fffc, &mut header)?;
    if header[1] != PM4_ACQUIRE_MEM {
        fatal!("{id}: not simulated: the PM4 command {:#x}", header[1]);
    }
    memory.code_has_changed = true;
    memory.acquire(id, Scope::System);
    Ok(())
}
