//! Runs a range of a command's workgroups or bytes. A dispatch's arguments are laid out in advance.

use std::ffi::c_int;
use std::ops::Range;
use std::{ptr, slice};

use trunnion_hal::backend::Address;

use crate::capture::{Work, pointer};

/// A copy or a fill is divided among threads in units of this many bytes.
const TRANSFER_UNIT: usize = 64 << 10;

/// One of the C structures that a kernel is called with, as words.
#[repr(C, align(16))]
pub struct Words<const N: usize>(pub [u64; N]);

pub type Environment = Words<12>;
pub type Function = unsafe extern "C" fn(&Environment, &Words<6>, &Words<4>) -> c_int;

#[derive(Clone, Copy)]
pub struct Kernel {
    pub function: Function,
    pub environment: &'static Environment,
    pub workgroup_size: (u32, u32, u16),
    pub local_memory: usize,
}

pub struct Call {
    kernel: Kernel,
    grid: [u64; 3],
    arguments: Words<6>,
}

pub fn leaked<T>(items: impl IntoIterator<Item = T>) -> Address {
    Vec::from_iter(items).leak().as_ptr().expose_provenance() as Address
}

impl Call {
    pub fn new(
        kernel: Kernel,
        grid: [u32; 3],
        threads: u8,
        constants: &[u32],
        bindings: &[(Address, usize)],
    ) -> Self {
        let grid @ [x, y, z] = grid.map(u64::from);
        let (size_x, size_y, size_z) = kernel.workgroup_size;
        let arguments = Words([
            u64::from(size_x) | u64::from(size_y) << 32,
            u64::from(size_z) | (constants.len() as u64) << 16 | x << 32,
            y | z << 32 | u64::from(threads) << 48 | (bindings.len() as u64) << 56,
            leaked(constants.iter().copied()),
            leaked(bindings.iter().map(|&(address, _)| address)),
            leaked(bindings.iter().map(|&(_, len)| len)),
        ]);
        Self { kernel, grid, arguments }
    }
}

impl Work<Call> {
    /// How many independent units the work has: workgroups, or blocks of a transfer.
    pub fn units(&self) -> u64 {
        match *self {
            Self::Dispatch(Call { grid, .. }) => grid.iter().product(),
            Self::Copy { len, .. } | Self::Fill { len, .. } => len.div_ceil(TRANSFER_UNIT) as u64,
        }
    }

    /// The bytes of scratch memory that a thread needs to run the work.
    pub fn local_memory(&self) -> usize {
        if let Self::Dispatch(call) = self { call.kernel.local_memory } else { 0 }
    }

    /// Runs a range of the work's units, and returns whether all succeeded.
    ///
    /// # Safety
    ///
    /// The work's memory and `scratch` must be valid, and no conflicting work may be running.
    pub unsafe fn run(&self, units: Range<u64>, scratch: Address) -> bool {
        let bytes = |len: usize| {
            let [start, end] =
                [units.start, units.end].map(|unit| (unit as usize * TRANSFER_UNIT).min(len));
            (start as Address, end - start)
        };
        match *self {
            Self::Dispatch(Call { ref kernel, grid: [width, height, _], ref arguments }) => {
                let row = units.start / width;
                let (mut x, mut y, mut z) = (units.start % width, row % height, row / height);
                return { units }.all(|_| {
                    let workgroup = Words([x | y << 32, z, scratch, kernel.local_memory as u64]);
                    x += 1;
                    if x == width {
                        (x, y, z) = if y + 1 == height { (0, 0, z + 1) } else { (0, y + 1, z) };
                    }
                    // SAFETY: the arguments are those that the module recorded for this kernel, and
                    // the caller guarantees that their memory is valid.
                    unsafe { (kernel.function)(kernel.environment, arguments, &workgroup) == 0 }
                });
            }
            Self::Copy { source, target, len } => {
                let (start, len) = bytes(len);
                let source = pointer::<u8>(source + start);
                let target = pointer(target + start);
                // SAFETY: the caller guarantees that both ranges are valid, and the HAL has checked
                // that they do not overlap.
                unsafe { ptr::copy_nonoverlapping(source, target, len) };
            }
            Self::Fill { target, len, pattern } => {
                let (start, len) = bytes(len);
                let word = pattern.word().to_ne_bytes();
                // SAFETY: the caller guarantees that the target is valid and not otherwise in use.
                let target = unsafe { slice::from_raw_parts_mut(pointer(target + start), len) };
                let (words, rest) = target.as_chunks_mut();
                words.fill(word);
                rest.copy_from_slice(&word[..rest.len()]);
            }
        }
        true
    }
}

/// Makes this thread flush denormal numbers to zero, as trunnion and IREE do while a kernel runs.
pub fn flush_denormals() {
    const DEFAULT: u32 = 0x1F80;
    const FLUSH_INPUTS_AND_RESULTS: u32 = 0x8040;
    let mode = DEFAULT | FLUSH_INPUTS_AND_RESULTS;
    // SAFETY: no result of this program's own arithmetic depends on denormal numbers.
    unsafe { std::arch::asm!("ldmxcsr [{}]", in(reg) &mode, options(nostack, readonly)) };
}
