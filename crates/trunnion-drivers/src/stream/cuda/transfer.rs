//! Copies and fills. A stream uses CUDA's own calls, and a graph uses the built-in kernels.

use trunnion_hal::Result;
use trunnion_hal::backend::{Address, Pattern};
use trunnion_sys::cuda::{Api, CUstream};

use super::status::call;
use crate::stream::operation::Transfer;
use crate::stream::vendor::TransferCode;

const THREADS: u32 = 256;
/// Enough blocks to fill the largest GPU several times over.
const MAX_BLOCKS: u64 = 8192;

pub(super) const CODE: TransferCode = TransferCode {
    code: include_bytes!("transfer.ptx"),
    copy: "trunnion_copy",
    fill: "trunnion_fill",
    publish: Some("trunnion_publish"),
    gather: Some("trunnion_gather"),
    threads: THREADS,
};

pub(super) fn plan(transfer: Transfer) -> (u32, [u64; 4]) {
    match transfer {
        Transfer::Copy { source, target, len } => {
            let (width, blocks) = width_and_blocks(source | target, len as u64, &[16, 4]);
            (blocks, [target, len as u64, source, width])
        }
        Transfer::Fill { target, len, pattern } => {
            let (width, blocks) = width_and_blocks(target, len as u64, &[16, 4, 2]);
            (blocks, [target, len as u64, pattern.word().into(), width])
        }
    }
}

/// Returns the first of `widths` that divides the address and the length, or else 1, and the number
/// of blocks to launch for that width.
fn width_and_blocks(address: Address, len: u64, widths: &[u64]) -> (u64, u32) {
    let divides = |&width: &u64| (address | len).is_multiple_of(width);
    let width = widths.iter().copied().find(divides).unwrap_or(1);
    (width, len.div_ceil(width * u64::from(THREADS)).min(MAX_BLOCKS) as u32)
}

/// # Safety
///
/// As for [`Vendor::start_transfer`](crate::stream::vendor::Vendor::start_transfer).
pub(super) unsafe fn start(api: &Api, stream: CUstream, transfer: Transfer) -> Result<()> {
    // SAFETY: the caller guarantees that the stream is alive and the memory stays valid.
    unsafe {
        match transfer {
            Transfer::Copy { source, target, len } => {
                call!(api.cuMemcpyAsync(target, source, len, stream))
            }
            Transfer::Fill { target: to, len, pattern } => match pattern {
                Pattern::U8(byte) => call!(api.cuMemsetD8Async(to, byte, len, stream)),
                Pattern::U16(half) => call!(api.cuMemsetD16Async(to, half, len / 2, stream)),
                Pattern::U32(word) => call!(api.cuMemsetD32Async(to, word, len / 4, stream)),
            },
        }
    }
}
