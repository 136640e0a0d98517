//! A hardware queue, and the ring of packets that only we write.

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use trunnion_hal::backend::Address;
use trunnion_hal::{Result, ensure};
use trunnion_sys::hsa::*;

use super::fault::{self, Watch};
use super::hsa::{Hsa, Owned, call, describe};
use super::packet::{Header, Packet};

/// Packets. It holds the largest block, and is small enough to stay in the host's cache.
pub(super) const RING_LEN: usize = 4096;

pub(super) struct Ring {
    /// Destroyed before `error`, which its callback writes.
    queue: ManuallyDrop<(Owned<*mut hsa_queue_t>, Arc<AtomicU32>)>,
    doorbell: hsa_signal_t,
    packets: *mut Packet,
    _watch: Watch,
    hsa: Arc<Hsa>,
}

// SAFETY: the ring belongs to no thread.
unsafe impl Send for Ring {}
// SAFETY: it is written only by `publish`, whose calls never overlap.
unsafe impl Sync for Ring {}

unsafe extern "C" fn on_error(status: hsa_status_t, _: *mut hsa_queue_t, error: *mut c_void) {
    // SAFETY: this is the word that was given with the callback, and it outlives the queue.
    unsafe { &*error.cast::<AtomicU32>() }.store(status, Release);
}

impl Ring {
    pub(super) fn new(hsa: &Arc<Hsa>, gpu: hsa_agent_t) -> Result<Self> {
        /// Lets HSA find scratch memory when a kernel first needs it.
        const UNKNOWN: u32 = u32::MAX;
        let (error, mut raw) = (Arc::new(AtomicU32::new(HSA_STATUS_SUCCESS)), ptr::null_mut());
        let (len, data) = (RING_LEN as u32, Arc::as_ptr(&error).cast_mut().cast());
        // SAFETY: the call writes one pointer, to a struct that stays as it is until
        // `hsa_queue_destroy` takes it.
        let (queue, hsa_queue_t { size, base_address, doorbell_signal, .. }) = unsafe {
            let (kind, callback) = (HSA_QUEUE_TYPE_SINGLE, Some(on_error as _));
            call!(
                hsa.hsa_queue_create(gpu, len, kind, callback, data, UNKNOWN, UNKNOWN, &mut raw)
            )?;
            (hsa.own(raw, hsa.api.hsa_queue_destroy), *raw)
        };
        ensure!(size == len, Unsupported, "HSA made a queue of {size} packets, not {len}");
        // The GPU reads this setting only at its first dispatch. It times just the packets that have
        // a signal.
        // SAFETY: the queue is valid.
        unsafe { call!(hsa.hsa_amd_profiling_set_profiler_enabled(raw, 1)) }?;
        Ok(Self {
            queue: ManuallyDrop::new((queue, error)),
            doorbell: doorbell_signal,
            packets: base_address.cast(),
            _watch: Watch::new(),
            hsa: hsa.clone(),
        })
    }

    fn raw(&self) -> *mut hsa_queue_t {
        self.queue.0.raw()
    }

    /// What a kernel's hidden argument calls the queue.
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
            "its queue stopped with {}",
            describe(&self.hsa.api, status)
        );
        Ok(())
    }

    /// Ends all of its work, for good. Nothing may be published afterwards.
    pub(super) fn stop(&self) {
        // SAFETY: the queue is valid, and for no other reason does the call fail.
        unsafe { (self.hsa.api.hsa_queue_inactivate)(self.raw()) };
    }

    /// The index before which packets may be written now. One place stays empty, as AMD's own
    /// runtime leaves it.
    pub(super) fn free_until(&self) -> u64 {
        // SAFETY: the queue is valid.
        let read = unsafe { (self.hsa.api.hsa_queue_load_read_index_scacquire)(self.raw()) };
        read + RING_LEN as u64 - 1
    }

    pub(super) fn place(&self, index: u64) -> *mut Packet {
        self.packets.wrapping_add(index as usize % RING_LEN)
    }

    /// Gives the GPU some packets, whose `kernargs` count from `base`.
    ///
    /// # Safety
    ///
    /// `first` follows the last packet published, there is room from there on, and calls never
    /// overlap. The packets are sound to run.
    pub(super) unsafe fn publish(&self, first: u64, packets: &[Packet], base: Address) {
        let Some(leader) = packets.first() else { return };
        let (api, end) = (&self.hsa.api, first + packets.len() as u64);
        // SAFETY: the places are free, so the GPU reads no more of them than their invalid headers.
        unsafe {
            (api.hsa_queue_store_write_index_screlease)(self.raw(), end);
            let header = |index| AtomicU32::from_ptr(self.place(index).cast());
            for (index, packet) in (first..).zip(packets) {
                let packet = Packet { kernargs: base + packet.kernargs, ..*packet };
                let skip = size_of::<Header>();
                let (from, to) = ((&raw const packet).cast::<u8>(), self.place(index).cast::<u8>());
                ptr::copy_nonoverlapping(from.add(skip), to.add(skip), size_of::<Packet>() - skip);
                match index == first {
                    true => header(index).store(Header::INVALID.0, Relaxed),
                    false => header(index).store(packet.header.0, Release),
                }
            }
            // Last, since a kernel may write the packet after its own.
            header(first).store(leader.header.0, Release);
            (api.hsa_signal_store_screlease)(self.doorbell, (end - 1) as i64);
        }
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // After a memory fault, some releases of ROCm 6 never return from destroying a queue. It
        // stays, and keeps HSA with it.
        if fault::check_process().is_err() {
            return self.stop();
        }
        // SAFETY: the field is not used again.
        unsafe { ManuallyDrop::drop(&mut self.queue) };
    }
}
