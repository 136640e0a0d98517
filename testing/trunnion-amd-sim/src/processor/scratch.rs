//! The handshake by which a queue gets scratch memory from ROCr.
//!
//! A queue starts with none. At a dispatch that needs more than the queue has, the packet processor
//! stops with the read index at that packet, and sets the queue's inactive signal. ROCr's event
//! thread then reads the packet, allocates VRAM, describes it in the `amd_queue_t` and clears the
//! signal. ROCr marks a large allocation for use by one dispatch, after which the packet processor
//! returns it through the same signal.

use std::sync::atomic::Ordering::Acquire;

use trunnion_amd_isa::Launch;

use super::packet::QueueFailure;
use super::ring::PROPERTIES;
use super::signal::Signals;
use crate::machine::Counts;
use crate::memory::Allocations;
use crate::settings::SETTINGS;

// Offsets in `amd_queue_t`.
const BASE_ADDRESS: u64 = 160;
const INACTIVE_SIGNAL: u64 = 192;

/// A bit of the word at [`PROPERTIES`]. The word's low half is the scratch memory of one wave, in
/// units of 64 bytes.
const USE_ONCE: u64 = 1 << (32 + 4);

// Values of the inactive signal.
const REQUEST_FOR_WAVE64: u64 = 0x001;
const REQUEST_FOR_WAVE32: u64 = 0x400;
const RETURN: u64 = 0x200;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Ready,
    /// ROCr has been asked for memory, and has not yet cleared the signal.
    Requested,
    /// A dispatch is running in memory that must then be returned.
    InSingleUse,
    /// The memory has been returned, and ROCr has not yet cleared [`USE_ONCE`].
    Returned,
}

pub struct Scratch {
    gpu: usize,
    /// The address of the `amd_queue_t`.
    queue: u64,
    state: State,
}

impl Scratch {
    pub fn new(gpu: usize, queue: u64) -> Self {
        Self { gpu, queue, state: State::Ready }
    }

    pub fn is_requested(&self) -> bool {
        self.state == State::Requested
    }

    fn field(&self, memory: &mut Allocations, offset: u64) -> Result<u64, QueueFailure> {
        Ok(memory.word(self.gpu, self.queue + offset)?.load(Acquire))
    }

    fn signal(&self, memory: &mut Allocations, value: u64) -> Result<(), QueueFailure> {
        let signal = self.field(memory, INACTIVE_SIGNAL)?;
        Signals { gpu: self.gpu, memory }.store(signal, value)
    }

    /// Advances a handshake, and returns whether the queue may launch packets. `is_idle` is whether
    /// all the packets that the queue has launched are complete.
    pub fn poll(&mut self, memory: &mut Allocations, is_idle: bool) -> Result<bool, QueueFailure> {
        self.state = match self.state {
            State::Requested => {
                let signal = self.field(memory, INACTIVE_SIGNAL)?;
                let value = Signals { gpu: self.gpu, memory }.value(signal)?;
                if value == 0 { State::Ready } else { State::Requested }
            }
            State::InSingleUse if is_idle => {
                self.signal(memory, RETURN)?;
                State::Returned
            }
            State::Returned if self.field(memory, PROPERTIES)? & USE_ONCE == 0 => State::Ready,
            unchanged => unchanged,
        };
        Ok(self.state == State::Ready)
    }

    /// Returns whether the queue has the scratch memory for `launch`, which must then start.
    /// Otherwise asks ROCr for it once the queue is idle, because ROCr frees the old memory.
    pub fn reserve(
        &mut self,
        memory: &mut Allocations,
        counts: &mut Counts,
        launch: &Launch,
        is_idle: bool,
    ) -> Result<bool, QueueFailure> {
        if launch.private_segment_size == 0 {
            return Ok(true);
        }
        let (lanes, request) = if launch.descriptor.uses_wave32() {
            (32, REQUEST_FOR_WAVE32)
        } else {
            (64, REQUEST_FOR_WAVE64)
        };
        let properties = self.field(memory, PROPERTIES)?;
        if lanes * u64::from(launch.private_segment_size) > 64 * u64::from(properties as u32) {
            if is_idle {
                if SETTINGS.logs {
                    let bytes = launch.private_segment_size;
                    log!("asking ROCr for scratch memory of {bytes} bytes for each work-item");
                }
                counts.scratch_requests += 1;
                self.state = State::Requested;
                self.signal(memory, request)?;
            }
            return Ok(false);
        }
        // The interpreter keeps private memory itself, so only this access can find a bad address.
        let base = self.field(memory, BASE_ADDRESS)?;
        memory.page(self.gpu, base)?;
        if properties & USE_ONCE != 0 {
            self.state = State::InSingleUse;
        }
        Ok(true)
    }
}
