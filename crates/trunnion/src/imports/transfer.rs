//! Moves weights and constants from their files into buffers.

use trunnion_formats::parameters::Contents;
use trunnion_hal::ensure;

use super::buffers::WHOLE;
use super::queue::Order;
use super::{HalBuffer, Host};
use crate::{Buffer, MemoryKind, Result};

/// A transfer is made, and its progress told, in pieces of this size. Every pattern's length
/// divides it.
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
            transfers.iter().try_for_each(|transfer| transfer.write_now(host))?;
            return order.queue().barrier();
        }
        // The targets are not ours to write yet, and the caller must not be made to wait.
        order.run(|recorder, visitors| {
            transfers.iter().try_for_each(|transfer| {
                let target = order.device.allocate(MemoryKind::Device, transfer.target.len())?;
                let staged = Self { target, ..*transfer };
                staged.write_now(host)?;
                let target = HalBuffer(transfer.target.clone());
                recorder.copy(&staged.target, visitors.span(order.device, (&target, 0, WHOLE))?)
            })
        })
    }

    pub(super) fn write_now(&self, host: &Host) -> Result<()> {
        let Self { source, source_offset, ref target } = *self;
        let (len, available) = (target.len(), source.byte_len());
        ensure!(
            source_offset.checked_add(len as u64).is_some_and(|end| end <= available),
            InvalidData,
            "{len} bytes at offset {source_offset} are outside the {available} bytes to read from"
        );
        let start = source_offset as usize;
        let repeated: Vec<u8> = match source {
            Contents::Data(_) => Vec::new(),
            Contents::Splat { pattern, .. } => {
                let phase = start.checked_rem(pattern.len()).unwrap_or(0);
                pattern.iter().copied().cycle().skip(phase).take(len.min(PIECE_LEN)).collect()
            }
        };
        for offset in (0..len).step_by(PIECE_LEN) {
            let piece_len = PIECE_LEN.min(len - offset);
            let piece = match source {
                Contents::Data(data) => &data[start + offset..][..piece_len],
                Contents::Splat { .. } => &repeated[..piece_len],
            };
            target.write(offset, piece)?;
            host.note_loaded(piece_len);
        }
        Ok(())
    }
}
