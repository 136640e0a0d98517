//! Small internal allocations for command buffers, kept out of the HAL's pools and their
//! statistics.

use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use trunnion_hal::Result;
use trunnion_hal::backend::{Address, Operand, SLAB_ALIGNMENT, Slab};

use super::gpu::Gpu;
use super::memory::{Memory, Purpose};
use crate::host::lock;

const FIRST_SLAB_LEN: usize = 256 << 10;

/// An allocator of power-of-two sizes, with a free list for each size.
pub(super) struct Scratch {
    gpu: Arc<Gpu>,
    purpose: Purpose,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The first `left` bytes of the last slab have never been allocated.
    slabs: Vec<Memory>,
    left: usize,
    reserved: usize,
    /// For each size, the slab index and offset of each free range.
    spare: BTreeMap<usize, Vec<(usize, usize)>>,
}

/// A range that returns to its free list when dropped. No work may be using the range then.
pub(super) struct ScratchRange {
    pub(super) address: Address,
    host: Option<NonNull<u8>>,
    location: (usize, usize),
    len: usize,
    allocator: Arc<Scratch>,
}

// SAFETY: the pointer refers to bytes that this value owns exclusively.
unsafe impl Send for ScratchRange {}
// SAFETY: a shared reference only exposes the pointer, and dereferencing that is `unsafe`.
unsafe impl Sync for ScratchRange {}

impl Scratch {
    pub(super) fn new(gpu: &Arc<Gpu>, purpose: Purpose) -> Arc<Self> {
        Arc::new(Self { gpu: gpu.clone(), purpose, state: Mutex::default() })
    }

    pub(super) fn allocate(self: &Arc<Self>, len: usize) -> Result<ScratchRange> {
        let len = len.max(SLAB_ALIGNMENT).next_power_of_two();
        let state = &mut *lock(&self.state);
        let location @ (slab, offset) = match state.spare.entry(len).or_default().pop() {
            Some(location) => location,
            None => {
                if state.left < len {
                    // Doubling keeps the number of slabs low, because a device may allow only 4,096
                    // allocations.
                    let slab_len = len.max(state.reserved).max(FIRST_SLAB_LEN);
                    state.slabs.push(Memory::new(&self.gpu, self.purpose, slab_len)?);
                    (state.left, state.reserved) = (slab_len, state.reserved + slab_len);
                }
                state.left -= len;
                (state.slabs.len() - 1, state.left)
            }
        };
        let slab = &state.slabs[slab];
        // SAFETY: the offset is inside the slab.
        let host = slab.host().map(|start| unsafe { start.add(offset) });
        Ok(ScratchRange {
            address: slab.address() + offset as Address,
            host,
            location,
            len,
            allocator: self.clone(),
        })
    }
}

impl ScratchRange {
    pub(super) fn part(&self, offset: usize, len: usize) -> Operand {
        Operand { entry: None, offset: self.address + offset as Address, len }
    }

    /// Returns the host pointer to `len` bytes at `offset`. Panics if the range is out of bounds or
    /// not mapped; [`Purpose::Coherent`] memory is always mapped.
    pub(super) fn host(&self, offset: usize, len: usize) -> NonNull<u8> {
        let start = self.host.filter(|_| offset + len <= self.len).expect("mapped bytes");
        // SAFETY: the offset is inside the allocation.
        unsafe { start.add(offset) }
    }
}

impl Drop for ScratchRange {
    fn drop(&mut self) {
        lock(&self.allocator.state).spare.entry(self.len).or_default().push(self.location);
    }
}
