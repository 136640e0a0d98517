//! Copies and fills: HIP's on a stream, and our own kernels in a graph.

use trunnion_hal::Result;
use trunnion_hal::backend::Pattern;
use trunnion_sys::hip::{Api, hipMemcpyDefault, hipStream_t};

use super::discover::Chip;
use super::status::call;
use crate::amd_kernels::{OBJECTS, TRANSFER_LANES, transfer_groups};
use crate::stream::operation::Transfer;
use crate::stream::table::Raw;
use crate::stream::vendor::TransferCode;

pub(super) fn code(chip: &Chip) -> Option<TransferCode> {
    let &(_, code) = OBJECTS.iter().find(|&&(name, _)| name == chip.isa.chip())?;
    Some(TransferCode {
        code,
        copy: "copy",
        fill: "fill",
        publish: None,
        gather: None,
        threads: TRANSFER_LANES,
    })
}

pub(super) fn plan(chip: &Chip, transfer: Transfer) -> (u32, [u64; 4]) {
    let (Transfer::Copy { len, .. } | Transfer::Fill { len, .. }) = transfer;
    let groups = transfer_groups(len, chip.info.concurrency);
    let (len, lanes) = (len as u64, u64::from(groups * TRANSFER_LANES));
    let arguments = match transfer {
        Transfer::Copy { source, target, .. } => [source, target, len, lanes],
        Transfer::Fill { target, pattern, .. } => [target, len, lanes, pattern.word().into()],
    };
    (groups, arguments)
}

/// # Safety
///
/// As for [`Vendor::start_transfer`](crate::stream::vendor::Vendor::start_transfer).
pub(super) unsafe fn start(api: &Api, stream: hipStream_t, transfer: Transfer) -> Result<()> {
    let (Transfer::Copy { target, len, .. } | Transfer::Fill { target, len, .. }) = transfer;
    let to = Raw::from_bits(target);
    // SAFETY: the caller vouches for the stream and the memory.
    unsafe {
        match transfer {
            Transfer::Copy { source, .. } => {
                let from: *mut _ = Raw::from_bits(source);
                call!(api.hipMemcpyAsync(to, from, len, hipMemcpyDefault, stream))
            }
            Transfer::Fill { pattern: Pattern::U8(byte), .. } => {
                call!(api.hipMemsetD8Async(to, byte, len, stream))
            }
            Transfer::Fill { pattern: Pattern::U16(half), .. } => {
                call!(api.hipMemsetD16Async(to, half, len / 2, stream))
            }
            Transfer::Fill { pattern: Pattern::U32(word), .. } => {
                call!(api.hipMemsetD32Async(to, word.cast_signed(), len / 4, stream))
            }
        }
    }
}
