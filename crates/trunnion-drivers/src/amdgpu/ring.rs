//! A hardware queue and its ring of packets, of which this driver is the only producer.

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use trunnion_hal::backend::Address;
use trunnion_hal::{Result, ensure};
use trunnion_sys::hsa::*;

use super::fault::{self, HandlerGuard};
use super::hsa::{Hsa, Owned, call, describe};
use super::packet::{Header, Packet};

/// The number of packets in the ring: enough for the largest block, and few enough to stay in the
/// host's cache.
pub(super) const RING_LEN: usize = 4096;

pub(super) struct Ring {
    /// The queue and its error status. The queue is destroyed first, because its callback writes
    /// the status.
    queue: ManuallyDrop<(Owned<*mut hsa_queue_t>, Arc<AtomicU32>)>,
    doorbell: hsa_signal_t,
    packets: *mut Packet,
    _handler_guard: HandlerGuard,
    hsa: Arc<Hsa>,
}

// SAFETY: an HSA queue is not tied to a thread.
unsafe impl Send for Ring {}
// SAFETY: only `publish` writes the ring, and its callers guarantee that calls never overlap.
unsafe impl Sync for Ring {}

unsafe extern "C" fn on_error(status: hsa_status_t, _: *mut hsa_queue_t, error: *mut c_void) {
    // SAFETY: `error` is the status word that was registered with the callback, and it outlives the
    // queue.
    unsafe { &*error.cast::<AtomicU32>() }.store(status, Release);
}

impl Ring {
    pub(super) fn new(hsa: &Arc<Hsa>, gpu: hsa_agent_t) -> Result<Self> {
        /// A segment size that makes HSA allocate scratch memory when a kernel first needs it.
        const UNKNOWN: u32 = u32::MAX;
        let error = Arc::new(AtomicU32::new(HSA_STATUS_SUCCESS));
        let mut raw = ptr::null_mut();
        let len = RING_LEN as u32;
        let data = Arc::as_ptr(&error).cast_mut().cast();
        // SAFETY: the call writes one pointer, to a struct that does not change until
        // `hsa_queue_destroy`.
        let (queue, hsa_queue_t { size, base_address, doorbell_signal, .. }) = unsafe {
            let kind = HSA_QUEUE_TYPE_SINGLE;
            let callback = Some(on_error as _);
            call!(
                hsa.hsa_queue_create(gpu, len, kind, callback, data, UNKNOWN, UNKNOWN, &mut raw)
            )?;
            (hsa.own(raw, hsa.api.hsa_queue_destroy), *raw)
        };
        ensure!(size == len, Unsupported, "HSA created a queue of {size} packets, not {len}");
        // Profiling is always on, because the GPU reads the setting only at its first dispatch. The
        // GPU times only the packets that have a signal.
        // SAFETY: the queue is valid.
        unsafe { call!(hsa.hsa_amd_profiling_set_profiler_enabled(raw, 1)) }?;
        Ok(Self {
            queue: ManuallyDrop::new((queue, error)),
            doorbell: doorbell_signal,
            packets: base_address.cast(),
            _handler_guard: HandlerGuard::new(),
            hsa: hsa.clone(),
        })
    }

    fn raw(&self) -> *mut hsa_queue_t {
        self.queue.0.raw()
    }

    /// The queue's address, which is the value of a kernel's hidden queue argument.
    pub(super) fn address(&self) -> Address {
        self.raw().addr() as Address
    }

    /// Fails once HSA has reported a fault.
    pub(super) fn check(&self) -> Result<()> {
        fault::check_process()?;
        let status = self.queue.1.load(Acquire);
        ensure!(
            status == HSA_STATUS_SUCCESS,
            DeviceLost,
            "the queue stopped with {}",
            describe(&self.hsa.api, status)
        );
        Ok(())
    }

    /// Permanently aborts the queue's work. Nothing may be published afterwards.
    pub(super) fn stop(&self) {
        // SAFETY: the queue is valid. The call fails only for an invalid queue.
        unsafe { (self.hsa.api.hsa_queue_inactivate)(self.raw()) };
    }

    /// Returns the index below which packets may be written now. One slot stays empty, as in AMD's
    /// own runtime.
    pub(super) fn free_until(&self) -> u64 {
        // SAFETY: the queue is valid.
        let read = unsafe { (self.hsa.api.hsa_queue_load_read_index_scacquire)(self.raw()) };
        read + RING_LEN as u64 - 1
    }

    pub(super) fn slot(&self, index: u64) -> *mut Packet {
        self.packets.wrapping_add(index as usize % RING_LEN)
    }

    /// Writes packets to the ring and rings the doorbell. `base` is added to each packet's
    /// `kernargs`.
    ///
    /// # Safety
    ///
    /// `first` must be the index after the last published packet, the ring must have room from
    /// there on, and calls must not overlap. The packets must be sound to run.
    pub(super) unsafe fn publish(&self, first: u64, packets: &[Packet], base: Address) {
        let Some(leader) = packets.first() else { return };
        let api = &self.hsa.api;
        let end = first + packets.len() as u64;
        // SAFETY: the slots are free, so the GPU reads only their headers, which are invalid.
        unsafe {
            (api.hsa_queue_store_write_index_screlease)(self.raw(), end);
            let header = |index| AtomicU32::from_ptr(self.slot(index).cast());
            for (index, packet) in (first..).zip(packets) {
                let packet = Packet { kernargs: base + packet.kernargs, ..*packet };
                let skip = size_of::<Header>();
                let from = (&raw const packet).cast::<u8>();
                let to = self.slot(index).cast::<u8>();
                ptr::copy_nonoverlapping(from.add(skip), to.add(skip), size_of::<Packet>() - skip);
                if index == first {
                    header(index).store(Header::INVALID.0, Relaxed)
                } else {
                    header(index).store(packet.header.0, Release)
                }
            }
            // The first header is written last, because a kernel may write to the packet after its
            // own, and so must not start before that packet is complete.
            header(first).store(leader.header.0, Release);
            (api.hsa_signal_store_screlease)(self.doorbell, (end - 1) as i64);
        }
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // After a memory fault, `hsa_queue_destroy` hangs in some releases of ROCm 6. Leak the
        // queue, which also keeps HSA initialised.
        if fault::check_process().is_err() {
            return self.stop();
        }
        // SAFETY: the field is not used again.
        unsafe { ManuallyDrop::drop(&mut self.queue) };
    }
}
