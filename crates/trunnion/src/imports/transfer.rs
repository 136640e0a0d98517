//! Moves weights and constants from their files into buffers.

use trunnion_formats::parameters::Contents;
use trunnion_hal::ensure;
use trunnion_hal::internal::write_all;

use super::Host;
use super::buffers::WHOLE;
use super::queue::Order;
use crate::{Buffer, MemoryKind, Result, file};

/// A repeated pattern is written in pieces of this size, which every pattern's length divides.
const PIECE_LEN: usize = 16 << 20;

/// Fills a buffer from a file.
pub(super) struct Transfer<'a> {
    pub(super) source: &'a Contents,
    pub(super) source_offset: u64,
    pub(super) target: Buffer,
}

impl Transfer<'_> {
    /// Makes the transfers in the order of a queue.
    pub(super) fn queue_all(host: &Host, order: Order<'_>, transfers: &[Self]) -> Result<()> {
        if order.waits.iter().all(|wait| matches!(wait.is_reached(), Ok(true))) {
            Self::write_now(host, transfers)?;
            return order.queue().barrier();
        }
        // The targets are not ours to write yet, and the caller must not be made to wait.
        order.run(|recorder, visitors| {
            transfers.iter().try_for_each(|transfer| {
                let target = order.device.allocate(MemoryKind::Device, transfer.target.len())?;
                let staged = Self { target, ..*transfer };
                Self::write_now(host, std::slice::from_ref(&staged))?;
                let target = visitors.span(order.device, (&transfer.target, 0, WHOLE))?;
                recorder.copy(&staged.target, target)
            })
        })
    }

    pub(super) fn write_now(host: &Host, transfers: &[Self]) -> Result<()> {
        let (mut writes, report) = (Vec::new(), |len| host.note_loaded(len));
        for &Self { source, source_offset, ref target } in transfers {
            let (len, available) = (target.len(), source.byte_len());
            ensure!(
                source_offset.checked_add(len as u64).is_some_and(|end| end <= available),
                InvalidData,
                "{len} bytes at offset {source_offset} are outside the {available} bytes to read from"
            );
            let start = source_offset as usize;
            match source {
                Contents::Data(data) => writes.push((target, 0, &data[start..][..len])),
                Contents::Splat { pattern, .. } => {
                    let phase = start.checked_rem(pattern.len()).unwrap_or(0);
                    let cycle = pattern.iter().copied().cycle().skip(phase);
                    let repeated: Vec<u8> = cycle.take(len.min(PIECE_LEN)).collect();
                    let piece = |at: usize| (target, at, &repeated[..PIECE_LEN.min(len - at)]);
                    write_all(
                        &(0..len).step_by(PIECE_LEN).map(piece).collect::<Vec<_>>(),
                        <[u8]>::copy_from_slice,
                        report,
                    )?;
                }
            }
        }
        write_all(&writes, file::copy, report)
    }
}
