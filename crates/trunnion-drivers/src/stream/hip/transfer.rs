//! Copies and fills. A stream uses HIP's own calls, and a graph uses the built-in kernels.

use trunnion_hal::Result;
use trunnion_hal::backend::Pattern;
use trunnion_sys::hip::{Api, hipMemcpyDefault, hipStream_t};

use super::discover::PhysicalDevice;
use super::status::call;
use crate::amd_kernels::{OBJECTS, TRANSFER_LANES, transfer_groups};
use crate::stream::operation::Transfer;
use crate::stream::table::Raw;
use crate::stream::vendor::TransferCode;

pub(super) fn code(physical: &PhysicalDevice) -> Option<TransferCode> {
    let &(_, code) = OBJECTS.iter().find(|&&(name, _)| name == physical.isa.chip())?;
    Some(TransferCode {
        code,
        copy: "copy",
        fill: "fill",
        publish: None,
        gather: None,
        threads: TRANSFER_LANES,
    })
}

pub(super) fn plan(physical: &PhysicalDevice, transfer: Transfer) -> (u32, [u64; 4]) {
    let (Transfer::Copy { len, .. } | Transfer::Fill { len, .. }) = transfer;
    let groups = transfer_groups(len, physical.info.concurrency);
    let len = len as u64;
    let lanes = u64::from(groups * TRANSFER_LANES);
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
    // SAFETY: the caller guarantees that the stream is alive and the memory stays valid.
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
