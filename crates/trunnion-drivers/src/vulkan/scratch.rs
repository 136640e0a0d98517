//! Small pieces of memory for command buffers' own use, which stay out of the pools and their counts.

use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use trunnion_hal::Result;
use trunnion_hal::backend::{Address, Operand, SLAB_ALIGNMENT, Slab};

use super::gpu::Gpu;
use super::memory::{Memory, Purpose};
use crate::host::lock;

const FIRST_SLAB_LEN: usize = 256 << 10;

/// Lends powers of two, and keeps what comes back for the next of that length.
pub(super) struct Scratch {
    gpu: Arc<Gpu>,
    purpose: Purpose,
    stock: Mutex<Stock>,
}

#[derive(Default)]
struct Stock {
    /// The last has `left` bytes at its start that were never lent.
    slabs: Vec<Memory>,
    left: usize,
    reserved: usize,
    /// For each length, the slab and the offset of each piece.
    spare: BTreeMap<usize, Vec<(usize, usize)>>,
}

/// Bytes that go back when dropped, which must be while no work uses them.
pub(super) struct Lease {
    pub(super) address: Address,
    host: Option<NonNull<u8>>,
    place: (usize, usize),
    len: usize,
    lender: Arc<Scratch>,
}

// SAFETY: the pointer is to bytes that are the lease's alone.
unsafe impl Send for Lease {}
// SAFETY: nothing goes through the pointer without `unsafe`.
unsafe impl Sync for Lease {}

impl Scratch {
    pub(super) fn new(gpu: &Arc<Gpu>, purpose: Purpose) -> Arc<Self> {
        Arc::new(Self { gpu: gpu.clone(), purpose, stock: Mutex::default() })
    }

    pub(super) fn lend(self: &Arc<Self>, len: usize) -> Result<Lease> {
        let (len, stock) = (len.max(SLAB_ALIGNMENT).next_power_of_two(), &mut *lock(&self.stock));
        let place @ (slab, offset) = match stock.spare.entry(len).or_default().pop() {
            Some(place) => place,
            None => {
                if stock.left < len {
                    // Doubling keeps the slabs few, as a device may allow only 4,096.
                    let slab_len = len.max(stock.reserved).max(FIRST_SLAB_LEN);
                    stock.slabs.push(Memory::new(&self.gpu, self.purpose, slab_len)?);
                    (stock.left, stock.reserved) = (slab_len, stock.reserved + slab_len);
                }
                stock.left -= len;
                (stock.slabs.len() - 1, stock.left)
            }
        };
        let slab = &stock.slabs[slab];
        // SAFETY: the offset is inside the slab.
        let host = slab.host().map(|start| unsafe { start.add(offset) });
        Ok(Lease {
            address: slab.address() + offset as Address,
            host,
            place,
            len,
            lender: self.clone(),
        })
    }
}

impl Lease {
    pub(super) fn part(&self, offset: usize, len: usize) -> Operand {
        Operand { entry: None, offset: self.address + offset as Address, len }
    }

    /// Where the host sees `len` of its bytes. It panics unless the memory is [`Purpose::Coherent`].
    pub(super) fn host(&self, offset: usize, len: usize) -> NonNull<u8> {
        let start = self.host.filter(|_| offset + len <= self.len).expect("mapped bytes");
        // SAFETY: the offset is inside the lease.
        unsafe { start.add(offset) }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        lock(&self.lender.stock).spare.entry(self.len).or_default().push(self.place);
    }
}
