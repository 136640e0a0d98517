//! Large writes from the host, such as a model's weights.

use bytes::Bytes;

use super::Allocation;
use super::conveyor::{Shares, convey};
use crate::{Buffer, Device, MemoryKind, Result};

/// A lone thread writes this much at a time. Smaller copies leave gaps on the bus.
const PIECE_LEN: usize = 2 << 20;

/// Bytes, and where in a buffer they go.
pub type Write<'a> = (&'a Buffer, usize, &'a [u8]);

/// Does what `copy_from_slice` does, perhaps by a better way for where the source lies.
pub type CopyBytes = fn(&mut [u8], &[u8]);

/// As [`Buffer::write`] for each, in any order. The buffers are of one device. `report` is told, on
/// this thread, of the bytes that were written since it was last called.
pub fn write_all(
    writes: &[Write<'_>],
    copy: CopyBytes,
    mut report: impl FnMut(usize),
) -> Result<()> {
    let (mut staged, mut staged_len) = (Vec::new(), 0);
    for &(buffer, offset, data) in writes {
        let is_staged = buffer.span(offset, data.len())?.place().host.is_none();
        buffer.allocation.check_writable()?;
        if is_staged {
            buffer.allocation.check_stageable()?;
            staged.push((buffer, offset, data));
            staged_len += data.len();
        } else {
            write_alone((buffer, offset, data), copy, &mut report)?;
        }
    }
    match Shares::of(staged_len, || std::thread::available_parallelism().map_or(1, usize::from)) {
        Some(shares) => convey(&staged, shares, copy, report),
        None => staged.into_iter().try_for_each(|write| write_alone(write, copy, &mut report)),
    }
}

fn write_alone(
    (buffer, offset, data): Write<'_>,
    copy: CopyBytes,
    mut report: impl FnMut(usize),
) -> Result<()> {
    for (offset, piece) in (offset..).step_by(PIECE_LEN).zip(data.chunks(PIECE_LEN)) {
        buffer.write_by(offset, piece, copy)?;
        report(piece.len());
    }
    Ok(())
}

/// As [`Device::import`] for each, with `copy` and `report` as for [`write_all`].
pub fn import_all(
    device: &Device,
    sources: &[Bytes],
    copy: CopyBytes,
    mut report: impl FnMut(usize),
) -> Result<Vec<Buffer>> {
    let engine = &device.0;
    engine.check_alive()?;
    let place = |bytes: &Bytes| match Allocation::in_place(engine, bytes) {
        Some(allocation) => {
            report(bytes.len());
            Ok(Buffer::whole(allocation, bytes.len()))
        }
        None => Buffer::allocate(engine, MemoryKind::Device, bytes.len()),
    };
    let mut buffers: Vec<_> = sources.iter().map(place).collect::<Result<_>>()?;
    let copies = buffers.iter().zip(sources).filter(|(buffer, _)| !buffer.is_read_only());
    write_all(&copies.map(|(to, bytes)| (to, 0, &bytes[..])).collect::<Vec<_>>(), copy, report)?;
    // The copies are read-only too, so that a program behaves the same on every device.
    buffers.iter_mut().for_each(super::make_read_only);
    Ok(buffers)
}
