//! A queue's ring, its indices and its doorbell.

use std::ffi::CStr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use super::packet::{ErrorCode, INVALID, Packet, QueueFailure, require};
use crate::kfd::abi::CreateQueue;
use crate::memory::Allocations;
use crate::memory::backing::DEVICE_FILE;

// Offsets in `amd_queue_t`.
const READ_INDEX: u64 = 128;
pub const PROPERTIES: u64 = 176;
const PROFILING: u64 = 1 << (32 + 3);

/// How long a valid packet may wait for its doorbell before a warning. This exceeds the time for
/// which a busy machine may stall a thread between writing a packet and ringing the doorbell.
const DOORBELL_WARNING_DELAY: Duration = Duration::from_secs(2);

pub struct Ring {
    gpu: usize,
    base: u64,
    size: u64,
    /// The address of the `amd_queue_t`.
    pub queue: u64,
    write_index: u64,
    /// The offset of the doorbell in the device file.
    pub doorbell: u64,
    /// One more than the doorbell's last value.
    doorbell_limit: u64,
    /// Since when an idle queue has had a valid packet that the doorbell does not cover.
    doorbell_behind_since: Option<Instant>,
    has_warned: bool,
    /// The packets before this index may be fetched.
    limit: u64,
    /// The index of the next packet to fetch.
    pub fetched: u64,
    read_index: u64,
    /// Whether the queue belongs to ROCr or HIP. Several threads may write to such a queue and ring
    /// its doorbell in any order, so the doorbell's rules do not apply.
    pub is_rocm_internal: bool,
}

impl Ring {
    pub fn new(gpu: usize, request: &CreateQueue, is_rocm_internal: bool) -> Self {
        DEVICE_FILE.doorbell(request.doorbell_offset).store(u64::MAX, Relaxed);
        Self {
            gpu,
            base: request.ring,
            size: u64::from(request.ring_bytes) / 64,
            queue: request.read_index - READ_INDEX,
            write_index: request.write_index,
            doorbell: request.doorbell_offset,
            doorbell_limit: 0,
            doorbell_behind_since: None,
            has_warned: false,
            limit: 0,
            fetched: 0,
            read_index: 0,
            is_rocm_internal,
        }
    }

    pub fn address_of(&self, index: u64) -> u64 {
        self.base + 64 * (index % self.size)
    }

    pub fn is_profiled(&self, memory: &mut Allocations) -> Result<bool, QueueFailure> {
        Ok(memory.word(self.gpu, self.queue + PROPERTIES)?.load(Relaxed) & PROFILING != 0)
    }

    /// Returns one more than the doorbell's value.
    fn read_doorbell(&self) -> u64 {
        DEVICE_FILE.doorbell(self.doorbell).load(Acquire).wrapping_add(1)
    }

    /// Reads and checks the doorbell, and updates the limit up to which packets may be fetched.
    pub fn poll_doorbell(&mut self, memory: &mut Allocations) -> Result<(), QueueFailure> {
        let doorbell_limit = self.read_doorbell();
        if self.is_rocm_internal {
            self.limit = memory.word(self.gpu, self.write_index)?.load(Acquire);
            return Ok(());
        }
        if doorbell_limit == self.doorbell_limit {
            return self.warn_if_doorbell_is_behind(memory);
        }
        self.doorbell_behind_since = None;
        let value = doorbell_limit.wrapping_sub(1) as i64;
        let before = self.doorbell_limit as i64 - 1;
        require(doorbell_limit >= self.doorbell_limit, ErrorCode::Format, || {
            format!("the doorbell went backwards, from {before} to {value}")
        })?;
        require(doorbell_limit <= self.read_index + self.size, ErrorCode::Format, || {
            let Self { read_index, size, .. } = self;
            format!(
                "the ring of {size} packets overflowed: the doorbell is {value} and the read \
                 index is {read_index}"
            )
        })?;
        (self.doorbell_limit, self.limit) = (doorbell_limit, doorbell_limit);
        Ok(())
    }

    /// Warns about a valid packet that never runs. That is the only symptom of a producer that
    /// forgets the doorbell, or of a doorbell that goes forwards and back between two polls.
    fn warn_if_doorbell_is_behind(&mut self, memory: &mut Allocations) -> Result<(), QueueFailure> {
        if self.doorbell_limit != self.read_index || !self.is_valid(memory, self.doorbell_limit)? {
            return Ok(());
        }
        if self.doorbell_behind_since.get_or_insert_with(Instant::now).elapsed()
            > DOORBELL_WARNING_DELAY
            && !self.has_warned
        {
            self.has_warned = true;
            log!(
                "warning: packet {} is valid, but the doorbell stays behind it",
                self.doorbell_limit
            );
        }
        Ok(())
    }

    fn is_valid(&self, memory: &mut Allocations, index: u64) -> Result<bool, QueueFailure> {
        Ok(memory.word(self.gpu, self.address_of(index))?.load(Acquire) as u8 != INVALID)
    }

    /// Returns the index of the first invalid packet for which the doorbell has rung.
    pub fn first_invalid(&self, memory: &mut Allocations) -> Option<u64> {
        let end = self.read_doorbell().min(self.read_index + self.size);
        (self.fetched..end).find(|&index| matches!(self.is_valid(memory, index), Ok(false)))
    }

    /// Returns the next packet and its index, once its header is valid.
    pub fn fetch(
        &mut self,
        memory: &mut Allocations,
    ) -> Result<Option<(u64, Packet)>, QueueFailure> {
        let index = self.fetched;
        if index >= self.limit.min(self.read_index + self.size) || !self.is_valid(memory, index)? {
            return Ok(None);
        }
        self.fetched += 1;
        Ok(Some((index, self.packet(memory, index)?)))
    }

    pub fn packet(&self, memory: &mut Allocations, index: u64) -> Result<Packet, QueueFailure> {
        let mut packet = Packet([0; 64]);
        memory.read(self.gpu, self.address_of(index), &mut packet.0)?;
        Ok(packet)
    }

    /// Releases the slots before `index` to the producers.
    pub fn release_to(&mut self, memory: &mut Allocations, index: u64) -> Result<(), QueueFailure> {
        while self.read_index < index {
            let header = memory.word(self.gpu, self.address_of(self.read_index))?;
            header.store(header.load(Relaxed) & !0xffff | u64::from(INVALID), Relaxed);
            self.read_index += 1;
            memory.word(self.gpu, self.queue + READ_INDEX)?.store(self.read_index, Release);
        }
        Ok(())
    }
}

/// Whether HIP is on this thread's call stack. The request that reaches the kernel driver says
/// neither who creates a queue nor how many producers the queue has.
pub fn is_called_by_hip() -> bool {
    let mut frames = [std::ptr::null_mut(); 32];
    // SAFETY: `backtrace` gets the array's true length. A zeroed `Dl_info` is valid, and `dladdr`
    // sets `dli_fname` to a C string when it succeeds.
    unsafe {
        let count = libc::backtrace(frames.as_mut_ptr(), frames.len() as i32) as usize;
        frames[..count].iter().any(|&frame| {
            let mut info = std::mem::zeroed();
            libc::dladdr(frame, &mut info) != 0
                && CStr::from_ptr(info.dli_fname).to_string_lossy().contains("libamdhip64")
        })
    }
}
