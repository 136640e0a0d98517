//! A queue's ring, its indices and its doorbell.

use std::ffi::CStr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use super::packet::{Code, INVALID, Packet, Stop, require};
use crate::kfd::abi::CreateQueue;
use crate::memory::Allocations;
use crate::memory::backing::DEVICE_FILE;

// Offsets in `amd_queue_t`.
const READ_INDEX: u64 = 128;
const PROPERTIES: u64 = 176;
const PROFILING: u64 = 1 << (32 + 3);

/// Longer than a busy machine keeps a thread between writing a packet and ringing.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Ring {
    gpu: usize,
    base: u64,
    size: u64,
    /// The address of the `amd_queue_t`.
    pub queue: u64,
    write_index: u64,
    /// The offset of the doorbell in the device's file.
    pub doorbell: u64,
    /// One more than the doorbell's last value.
    rung: u64,
    unrung_since: Option<Instant>,
    has_warned: bool,
    /// The packets before this index may be fetched.
    limit: u64,
    /// The index of the next packet to fetch.
    pub fetched: u64,
    read_index: u64,
    /// ROCr and HIP let many threads write to one of their own queues, and those ring in any order.
    pub is_vendors: bool,
}

impl Ring {
    pub fn new(gpu: usize, request: &CreateQueue, is_vendors: bool) -> Self {
        DEVICE_FILE.doorbell(request.doorbell_offset).store(u64::MAX, Relaxed);
        Self {
            gpu,
            base: request.ring,
            size: u64::from(request.ring_bytes) / 64,
            queue: request.read_index - READ_INDEX,
            write_index: request.write_index,
            doorbell: request.doorbell_offset,
            rung: 0,
            unrung_since: None,
            has_warned: false,
            limit: 0,
            fetched: 0,
            read_index: 0,
            is_vendors,
        }
    }

    pub fn address_of(&self, index: u64) -> u64 {
        self.base + 64 * (index % self.size)
    }

    pub fn is_profiled(&self, memory: &mut Allocations) -> Result<bool, Stop> {
        Ok(memory.word(self.gpu, self.queue + PROPERTIES)?.load(Relaxed) & PROFILING != 0)
    }

    /// Looks at the doorbell.
    pub fn listen(&mut self, memory: &mut Allocations) -> Result<(), Stop> {
        let rung = DEVICE_FILE.doorbell(self.doorbell).load(Acquire).wrapping_add(1);
        if self.is_vendors {
            self.limit = memory.word(self.gpu, self.write_index)?.load(Acquire);
            return Ok(());
        }
        if rung == self.rung {
            return self.mind_unrung_packets(memory);
        }
        self.unrung_since = None;
        let (value, before) = (rung.wrapping_sub(1) as i64, self.rung as i64 - 1);
        require(rung >= self.rung, Code::Format, || {
            format!("the doorbell went backwards, from {before} to {value}")
        })?;
        require(rung <= self.read_index + self.size, Code::Format, || {
            let Self { read_index, size, .. } = self;
            format!(
                "the ring of {size} overflowed: the doorbell is {value} and the read index {read_index}"
            )
        })?;
        (self.rung, self.limit) = (rung, rung);
        Ok(())
    }

    /// If the doorbell went forwards and back between two looks, all that shows is a packet that
    /// never runs. That is also how a forgotten ring shows.
    fn mind_unrung_packets(&mut self, memory: &mut Allocations) -> Result<(), Stop> {
        if self.rung != self.read_index || !self.is_valid(memory, self.rung)? {
            return Ok(());
        }
        if self.unrung_since.get_or_insert_with(Instant::now).elapsed() > PATIENCE
            && !self.has_warned
        {
            self.has_warned = true;
            say!("warning: packet {} is valid, but the doorbell stays behind it", self.rung);
        }
        Ok(())
    }

    fn is_valid(&self, memory: &mut Allocations, index: u64) -> Result<bool, Stop> {
        Ok(memory.word(self.gpu, self.address_of(index))?.load(Acquire) as u8 != INVALID)
    }

    /// The next packet, once its header is valid.
    pub fn fetch(&mut self, memory: &mut Allocations) -> Result<Option<(u64, Packet)>, Stop> {
        let index = self.fetched;
        if index >= self.limit.min(self.read_index + self.size) || !self.is_valid(memory, index)? {
            return Ok(None);
        }
        self.fetched += 1;
        Ok(Some((index, self.packet(memory, index)?)))
    }

    pub fn packet(&self, memory: &mut Allocations, index: u64) -> Result<Packet, Stop> {
        let mut packet = Packet([0; 64]);
        memory.read(self.gpu, self.address_of(index), &mut packet.0)?;
        Ok(packet)
    }

    /// Gives the slots before `index` back to the producers.
    pub fn release_to(&mut self, memory: &mut Allocations, index: u64) -> Result<(), Stop> {
        while self.read_index < index {
            let header = memory.word(self.gpu, self.address_of(self.read_index))?;
            header.store(header.load(Relaxed) & !0xffff | u64::from(INVALID), Relaxed);
            self.read_index += 1;
            memory.word(self.gpu, self.queue + READ_INDEX)?.store(self.read_index, Release);
        }
        Ok(())
    }
}

/// Whether this thread is inside HIP. Nothing that reaches the kernel driver says who makes a queue,
/// or for how many producers.
pub fn is_called_by_hip() -> bool {
    let mut frames = [std::ptr::null_mut(); 32];
    // SAFETY: the array has that many entries, and `dladdr` fills in a C string if it succeeds.
    unsafe {
        let count = libc::backtrace(frames.as_mut_ptr(), frames.len() as i32) as usize;
        frames[..count].iter().any(|&frame| {
            let mut info = std::mem::zeroed();
            libc::dladdr(frame, &mut info) != 0
                && CStr::from_ptr(info.dli_fname).to_string_lossy().contains("libamdhip64")
        })
    }
}
