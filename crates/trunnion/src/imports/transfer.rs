//! Copies weights and constants from their files into buffers.

use trunnion_formats::parameters::Contents;
use trunnion_hal::ensure;
use trunnion_hal::internal::write_all;

use super::ImportState;
use super::buffers::WHOLE;
use super::queue::QueueOp;
use crate::{Buffer, MemoryKind, Result, file};

/// A splat is written in chunks of this size, which is a multiple of every pattern length.
const CHUNK_LEN: usize = 16 << 20;

/// A copy from a file that fills the whole of `target`.
pub(super) struct Transfer<'a> {
    pub(super) source: &'a Contents,
    pub(super) source_offset: u64,
    pub(super) target: Buffer,
}

impl Transfer<'_> {
    /// Performs the transfers after the operation's waits, and then signals its signals.
    pub(super) fn queue_all(
        state: &ImportState,
        op: QueueOp<'_>,
        transfers: &[Self],
    ) -> Result<()> {
        if op.waits.iter().all(|wait| matches!(wait.is_reached(), Ok(true))) {
            Self::write_now(state, transfers)?;
            return op.queue().barrier();
        }
        // Earlier work may still use the targets, and the caller must not block. So the data goes
        // to staging buffers now, and a queued copy moves it to the targets later.
        op.run(|recorder, cross_device| {
            transfers.iter().try_for_each(|transfer| {
                let target = op.device.allocate(MemoryKind::Device, transfer.target.len())?;
                let staged = Self { target, ..*transfer };
                Self::write_now(state, std::slice::from_ref(&staged))?;
                let target = cross_device.span(op.device, (&transfer.target, 0, WHOLE))?;
                recorder.copy(&staged.target, target)
            })
        })
    }

    pub(super) fn write_now(state: &ImportState, transfers: &[Self]) -> Result<()> {
        let mut writes = Vec::new();
        let report = |len| state.report_loaded(len);
        for &Self { source, source_offset, ref target } in transfers {
            let len = target.len();
            let available = source.byte_len();
            ensure!(
                source_offset.checked_add(len as u64).is_some_and(|end| end <= available),
                InvalidData,
                "{len} bytes at offset {source_offset} exceed the source's {available} bytes"
            );
            let start = source_offset as usize;
            match source {
                Contents::Data(data) => writes.push((target, 0, &data[start..][..len])),
                Contents::Splat { pattern, .. } => {
                    let phase = start.checked_rem(pattern.len()).unwrap_or(0);
                    let cycle = pattern.iter().copied().cycle().skip(phase);
                    let repeated: Vec<u8> = cycle.take(len.min(CHUNK_LEN)).collect();
                    let chunk = |at: usize| (target, at, &repeated[..CHUNK_LEN.min(len - at)]);
                    write_all(
                        &(0..len).step_by(CHUNK_LEN).map(chunk).collect::<Vec<_>>(),
                        <[u8]>::copy_from_slice,
                        report,
                    )?;
                }
            }
        }
        write_all(&writes, file::copy, report)
    }
}
