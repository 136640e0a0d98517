//! Large writes from the host, such as a model's weights.

use bytes::Bytes;

use super::in_place;
use super::staging_ring::{UploadPlan, upload_batched};
use crate::{Buffer, Device, MemoryKind, Result};

/// A single-threaded write copies this much at a time. Smaller copies leave gaps on the bus.
const CHUNK_LEN: usize = 2 << 20;

/// A target buffer, an offset in that buffer, and the bytes to write there.
pub type Write<'a> = (&'a Buffer, usize, &'a [u8]);

/// A replacement for `copy_from_slice`, which can use a faster method for its kind of source.
pub type CopyBytes = fn(&mut [u8], &[u8]);

/// Like [`Buffer::write`] for each write, in any order. The buffers must belong to one device.
/// `report` is called on this thread, with the number of bytes written since its last call.
pub fn write_all(
    writes: &[Write<'_>],
    copy: CopyBytes,
    mut report: impl FnMut(usize),
) -> Result<()> {
    let mut staged = Vec::new();
    let mut staged_len = 0;
    for &(buffer, offset, data) in writes {
        let is_staged = buffer.span(offset, data.len())?.start().host.is_none();
        buffer.allocation.check_writable()?;
        if is_staged {
            buffer.allocation.check_stageable()?;
            staged.push((buffer, offset, data));
            staged_len += data.len();
        } else {
            write_on_this_thread((buffer, offset, data), copy, &mut report)?;
        }
    }
    match UploadPlan::for_len(staged_len, || {
        std::thread::available_parallelism().map_or(1, usize::from)
    }) {
        Some(plan) => upload_batched(&staged, plan, copy, report),
        None => {
            staged.into_iter().try_for_each(|write| write_on_this_thread(write, copy, &mut report))
        }
    }
}

fn write_on_this_thread(
    (buffer, offset, data): Write<'_>,
    copy: CopyBytes,
    mut report: impl FnMut(usize),
) -> Result<()> {
    for (offset, chunk) in (offset..).step_by(CHUNK_LEN).zip(data.chunks(CHUNK_LEN)) {
        buffer.write_with(offset, chunk, copy)?;
        report(chunk.len());
    }
    Ok(())
}

/// Like [`Device::import`] for each source. `copy` and `report` are as for [`write_all`].
pub fn import_all(
    device: &Device,
    sources: &[Bytes],
    copy: CopyBytes,
    mut report: impl FnMut(usize),
) -> Result<Vec<Buffer>> {
    let engine = &device.0;
    engine.check_alive()?;
    let import = |(bytes, wrapped): (&Bytes, _)| match wrapped {
        Some(allocation) => {
            report(bytes.len());
            Ok(Buffer::whole(allocation, bytes.len()))
        }
        None => Buffer::allocate(engine, MemoryKind::Device, bytes.len()),
    };
    let wrapped = in_place::wrap_all(engine, sources);
    let mut buffers: Vec<_> = sources.iter().zip(wrapped).map(import).collect::<Result<_>>()?;
    let copies = buffers.iter().zip(sources).filter(|(buffer, _)| !buffer.is_read_only());
    write_all(&copies.map(|(to, bytes)| (to, 0, &bytes[..])).collect::<Vec<_>>(), copy, report)?;
    // The copies are read-only too, so that a program behaves the same on every device.
    buffers.iter_mut().for_each(super::make_read_only);
    Ok(buffers)
}
