//! Large writes from the host, such as a model's weights.
//!
//! One thread fills pinned memory much more slowly than a GPU's bus empties it, so several do.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

use super::Allocation;
use crate::sync::{spawn_scoped, thread};
use crate::{Buffer, Device, MemoryKind, Result, error};

/// Each thread stages this much at a time. Smaller copies leave gaps on the bus.
const PIECE_LEN: usize = 2 << 20;
/// A thread must have this much to do, to pay for pinning its two pieces.
pub(super) const MIN_LEN_OF_A_THREAD: usize = 8 * PIECE_LEN;
/// With an H100, more are no faster.
const MAX_THREADS: usize = 12;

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
        let pieces = (offset..).step_by(PIECE_LEN).zip(data.chunks(PIECE_LEN));
        if is_staged {
            buffer.allocation.check_stageable()?;
            staged.extend(pieces.map(|(offset, piece)| (buffer, offset, piece)));
            staged_len += data.len();
        } else {
            write_in_turn(
                pieces.map(|(offset, piece)| (buffer, offset, piece)),
                copy,
                &mut report,
            )?;
        }
    }
    let cores = || std::thread::available_parallelism().map_or(1, usize::from);
    match (staged_len / MIN_LEN_OF_A_THREAD).min(MAX_THREADS) {
        wanted @ 2.. => write_together(&staged, wanted.min(cores().max(2)), copy, report),
        _ => write_in_turn(staged, copy, report),
    }
}

fn write_in_turn<'a>(
    pieces: impl IntoIterator<Item = Write<'a>>,
    copy: CopyBytes,
    mut report: impl FnMut(usize),
) -> Result<()> {
    let write =
        |(buffer, offset, piece): Write| buffer.write_by(offset, piece, copy).map(|()| piece.len());
    pieces.into_iter().try_for_each(|piece| write(piece).map(&mut report))
}

fn write_together(
    pieces: &[Write],
    threads: usize,
    copy: CopyBytes,
    mut report: impl FnMut(usize),
) -> Result<()> {
    let (next, unreported) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let work = |[mut staging, mut leaving]: [Buffer; 2], after_each: &mut dyn FnMut()| {
        while let Some(&(buffer, offset, piece)) = pieces.get(next.fetch_add(1, Relaxed)) {
            std::mem::swap(&mut staging, &mut leaving);
            // The mapping waits until the piece before this thread's last has left.
            copy(&mut staging.map_mut()?[..piece.len()], piece);
            buffer.start_copy(staging.span(0, piece.len())?, buffer.span(offset, piece.len())?)?;
            unreported.fetch_add(piece.len(), Relaxed);
            after_each();
        }
        Ok(())
    };
    let Some(&(first, ..)) = pieces.first() else { return Ok(()) };
    let pair = || -> Result<_> { Ok([first.staging(PIECE_LEN)?, first.staging(PIECE_LEN)?]) };
    let own = pair()?;
    thread::scope(|scope| {
        // Where there is no memory or no thread for another helper, fewer do the work.
        let helpers: Vec<_> = (1..threads)
            .map_while(|_| {
                let staging = pair().ok()?;
                spawn_scoped(scope, || work(staging, &mut || ()))
            })
            .collect();
        let outcome = work(own, &mut || report(unreported.swap(0, Relaxed)));
        let lost = |_| Err(error!(Failed, "a thread that was writing to the device panicked"));
        helpers.into_iter().map(|it| it.join().unwrap_or_else(lost)).fold(outcome, Result::and)
    })?;
    report(unreported.into_inner());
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
    for allocation in buffers.iter_mut().filter_map(|it| Arc::get_mut(&mut it.allocation)) {
        allocation.is_read_only = true;
    }
    Ok(buffers)
}
