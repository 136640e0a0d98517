//! The state of a wave.

use crate::barrier::Barrier;
use crate::vector::Pending;
use crate::{FaultResult, Memory, unsupported};

/// A vector register's values in 32 lanes. A wave of 64 has two halves.
pub type Row = [u32; 32];

/// The row of the first accumulation register (AGPR), after the 256 VGPRs.
pub const ACCUMULATORS: usize = 256;
/// The first of the staging rows, which hold source operands with their modifiers applied.
pub const STAGING: usize = 512;

/// The vector registers of half a wave.
#[repr(align(64))]
pub struct VgprFile(pub [Row; STAGING + 8]);

impl VgprFile {
    pub fn boxed() -> Box<Self> {
        Box::new(Self([[0; 32]; _]))
    }
}

// Indices into `Wave::scalars`.
pub const VCC: u8 = 106;
pub const TRAP_TEMPORARIES: u8 = 108;
pub const M0: u8 = 124;
pub const EXEC: u8 = 126;
/// A pair that is never written: `null` as a source.
pub const ZERO: u8 = 128;
/// A pair that is never read: `null` as a destination.
pub const SINK: u8 = 130;
pub const SCC: u8 = 132;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Running,
    /// The wave ran `s_sleep`. It may be waiting for another wave, so other waves should run first.
    Yielding,
    AtBarrier,
    Ended,
}

pub struct Wave {
    pub scalars: [u32; 256],
    pub halves: Vec<Box<VgprFile>>,
    pub pc: u64,
    pub state: State,
    pub barrier: Barrier,
    pub mode: Mode,
    /// The private memory of all lanes, one lane after another.
    pub scratch: Vec<u8>,
}

/// The state that the waves of a workgroup share.
pub struct SharedState<'a> {
    pub memory: &'a mut dyn Memory,
    pub lds: &'a mut [u8],
    /// Scratch space for the results of the current instruction's one or two operations.
    pub pending: [Pending; 2],
}

impl Wave {
    pub fn lanes(&self) -> usize {
        32 * self.halves.len()
    }

    pub fn scalar(&self, index: u8) -> u32 {
        self.scalars[usize::from(index)]
    }

    pub fn set_scalar(&mut self, index: u8, value: u32) {
        self.scalars[usize::from(index)] = value;
    }

    pub fn pair(&self, index: u8) -> u64 {
        join(self.scalar(index), self.scalar(index.wrapping_add(1)))
    }

    /// Reads a lane mask: one scalar register in wave32, or a pair in wave64.
    pub fn mask(&self, index: u8) -> u64 {
        if self.halves.len() == 2 { self.pair(index) } else { self.scalar(index).into() }
    }

    pub fn set_mask(&mut self, index: u8, mask: u64) {
        self.set_scalar(index, mask as u32);
        if self.halves.len() == 2 {
            self.set_scalar(index + 1, (mask >> 32) as u32);
        }
    }

    pub fn exec(&self) -> u64 {
        self.mask(EXEC)
    }

    pub fn lane(&self, register: usize, lane: usize) -> u32 {
        self.halves[lane / 32].0[register][lane % 32]
    }

    pub fn lane_pair(&self, register: usize, lane: usize) -> u64 {
        join(self.lane(register, lane), self.lane(register + 1, lane))
    }

    pub fn lane_mut(&mut self, register: usize, lane: usize) -> &mut u32 {
        &mut self.halves[lane / 32].0[register][lane % 32]
    }

    /// Returns a vector register's value in every lane.
    #[inline(always)]
    pub fn gather(&self, register: usize) -> [u32; 64] {
        let mut values = [0; 64];
        for (into, file) in values.chunks_exact_mut(32).zip(&self.halves) {
            into.copy_from_slice(&file.0[register]);
        }
        values
    }
}

pub fn join(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

/// Iterates over the lanes whose bits are set in `mask`, in ascending order.
#[inline]
pub fn lanes_of(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

/// The MODE register.
#[derive(Clone, Copy)]
pub struct Mode(u32);

impl Mode {
    pub fn new(bits: u32) -> FaultResult<Self> {
        match (bits & 0xf, bits >> 6 & 3) {
            _ if bits & 1 << 23 != 0 => {
                unsupported("clamping the overflows of f16 and 8-bit floats")
            }
            (0, 3) => Ok(Self(bits)),
            (0, _) => unsupported("flushing f16 and f64 denormals"),
            _ => unsupported("rounding other than to nearest"),
        }
    }

    pub fn bits(self) -> u32 {
        self.0
    }

    pub fn flushes_f32_inputs(self) -> bool {
        self.0 & 0x10 == 0
    }

    pub fn flushes_f32_results(self) -> bool {
        self.0 & 0x20 == 0
    }
}
