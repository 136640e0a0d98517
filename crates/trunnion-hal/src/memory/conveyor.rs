//! Takes bytes to a device through a ring of pinned buffers, which several threads fill.
//!
//! One thread fills pinned memory much more slowly than a GPU's bus empties it. Each submission
//! leaves a gap on the bus, so the threads share a batch, and the last to finish sends it.

use std::slice;
use std::sync::PoisonError;

use super::upload::{CopyBytes, Write};
use crate::backend::SLAB_ALIGNMENT;
use crate::sync::{Condvar, Mutex, thread, try_spawn_scoped};
use crate::{Buffer, Error, Recorder, Result, cancel, error};

/// One batch is on the bus, one is behind it, and two are being filled. A longer ring falls out of
/// the host's caches, and is slower to fill.
const RING_LEN: usize = 4;
/// The bytes go round the ring at least so often, as pinning memory takes far longer than filling it.
const MIN_LAPS: usize = 12;
/// A thread must have this much to do, to pay for starting it.
const MIN_LEN_OF_A_THREAD: usize = 16 << 20;
/// Fewer bytes are not worth sharing out.
pub(super) const MIN_LEN: usize = 2 * MIN_LEN_OF_A_THREAD;
/// So many slow cores fill an H100's bus.
const MAX_THREADS: usize = 16;
/// Each thread adds about so many pieces to a batch, so that a slow one holds up little.
const PIECES_OF_A_THREAD: usize = 2;
const MAX_PIECE_LEN: usize = 256 << 10;

/// How the work is shared out. Both lengths are multiples of [`SLAB_ALIGNMENT`].
pub(crate) struct Shares {
    pub(crate) threads: usize,
    /// What a thread copies at a time.
    pub(crate) piece_len: usize,
    pub(crate) batch_len: usize,
}

impl Shares {
    /// For so many bytes, unless one thread should write them alone.
    pub(super) fn of(len: usize, cores: impl FnOnce() -> usize) -> Option<Self> {
        (len >= MIN_LEN).then(|| {
            let threads = (len / MIN_LEN_OF_A_THREAD).min(cores().clamp(2, MAX_THREADS));
            let pieces = threads * PIECES_OF_A_THREAD;
            // A power of two, so that the ring fills a slab of the pool exactly.
            let batch_len = 1 << (pieces * MAX_PIECE_LEN).min(len / (MIN_LAPS * RING_LEN)).ilog2();
            Self { threads, piece_len: (batch_len / pieces).next_power_of_two(), batch_len }
        })
    }
}

/// A write, or as much of one as fits, and where it is in its batch.
type Part<'a> = (Write<'a>, usize);

struct Piece<'a> {
    batch: usize,
    at: usize,
    data: &'a [u8],
}

struct Conveyor<'a> {
    batches: Vec<Vec<Part<'a>>>,
    ring: Vec<Buffer>,
    copy: CopyBytes,
    state: Mutex<State<'a>>,
    /// Told when a batch is sent, and of a failure.
    changed: Condvar,
}

struct State<'a> {
    /// They are taken in order, so a thread waits only for pieces that others already have.
    untaken: std::vec::IntoIter<Piece<'a>>,
    /// For each batch, the pieces that are not yet in it.
    missing: Vec<usize>,
    is_sent: Vec<bool>,
    is_abandoned: bool,
    failure: Option<Error>,
    unreported: usize,
}

/// Makes checked writes to one device.
pub(crate) fn convey(
    writes: &[Write<'_>],
    Shares { threads, piece_len, batch_len }: Shares,
    copy: CopyBytes,
    mut report: impl FnMut(usize),
) -> Result<()> {
    let Some(&(first, ..)) = writes.first() else { return Ok(()) };
    let batches = batches(writes, batch_len);
    let (mut pieces, mut missing) = (Vec::new(), vec![0; batches.len()]);
    for (batch, parts) in batches.iter().enumerate() {
        for &((.., data), at) in parts {
            let places = (at..).step_by(piece_len).zip(data.chunks(piece_len));
            pieces.extend(places.map(|(at, data)| Piece { batch, at, data }));
            missing[batch] += data.len().div_ceil(piece_len);
        }
    }
    let ring = (0..RING_LEN).map(|_| first.staging(batch_len)).collect::<Result<_>>()?;
    let (untaken, is_sent) = (pieces.into_iter(), vec![false; batches.len()]);
    let state =
        State { untaken, missing, is_sent, is_abandoned: false, failure: None, unreported: 0 };
    let conveyor =
        Conveyor { batches, ring, copy, state: Mutex::new(state), changed: Condvar::new() };

    let mut tell = || {
        let len = std::mem::take(&mut conveyor.state.lock().unreported);
        report(len);
    };
    thread::scope(|scope| {
        (1..threads).for_each(|_| try_spawn_scoped(scope, || conveyor.work(|| ())));
        conveyor.work(&mut tell);
    });
    let failure = conveyor.state.lock().failure.take();
    failure.map_or(Ok(()), Err).inspect(|()| tell())
}

/// The first two are short, so that the bus has work while the threads are still starting.
fn batches<'a>(writes: &[Write<'a>], full_len: usize) -> Vec<Vec<Part<'a>>> {
    let mut batch_len = (full_len / 4).next_multiple_of(SLAB_ALIGNMENT);
    let (mut batches, mut parts, mut at) = (Vec::new(), Vec::new(), 0);
    for &(buffer, mut offset, mut rest) in writes {
        while !rest.is_empty() {
            let data;
            (data, rest) = rest.split_at(rest.len().min(batch_len - at));
            parts.push(((buffer, offset, data), at));
            offset += data.len();
            // A driver flushes whole blocks of this size, so no two pieces may share one.
            at = (at + data.len()).next_multiple_of(SLAB_ALIGNMENT);
            if at >= batch_len {
                batches.push(std::mem::take(&mut parts));
                (at, batch_len) = (0, full_len.min(2 * batch_len));
            }
        }
    }
    batches.extend((!parts.is_empty()).then_some(parts));
    batches
}

impl<'a> Conveyor<'a> {
    fn work(&self, after_each: impl FnMut()) {
        if let Err(error) = self.try_work(after_each) {
            self.state.lock().failure.get_or_insert(error);
        }
    }

    fn try_work(&self, mut after_each: impl FnMut()) -> Result<()> {
        while let Some(piece) = self.take() {
            let unfinished = Unfinished(self);
            cancel::check()?;
            self.fill(&piece)?;
            let is_last = {
                let state = &mut *self.state.lock();
                state.unreported += piece.data.len();
                state.missing[piece.batch] -= 1;
                state.missing[piece.batch] == 0
            };
            if is_last {
                self.send(piece.batch)?;
            }
            std::mem::forget(unfinished);
            after_each();
        }
        Ok(())
    }

    /// The next piece, once the batch that had its buffer before has been sent.
    fn take(&self) -> Option<Piece<'a>> {
        let mut state = self.state.lock();
        let piece = state.untaken.next()?;
        let before = piece.batch.checked_sub(RING_LEN);
        while !state.is_abandoned && before.is_some_and(|batch| !state.is_sent[batch]) {
            state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
        (!state.is_abandoned).then_some(piece)
    }

    fn fill(&self, &Piece { batch, at, data }: &Piece) -> Result<()> {
        let staging = &self.ring[batch % RING_LEN];
        let span = staging.span(at, data.len())?;
        let host = span.place().host.ok_or_else(|| error!(Failed, "host memory has no address"))?;
        staging.allocation.await_unshared(span.address(), data.len())?;
        // SAFETY: the span is in bounds and initialised, and no other piece has any of it. The buffer
        // is ours alone: its last batch has left, and this one is not sent without this piece.
        (self.copy)(unsafe { slice::from_raw_parts_mut(host.as_ptr(), data.len()) }, data);
        staging.engine().flush(span.address(), data.len())
    }

    fn send(&self, batch: usize) -> Result<()> {
        let staging = &self.ring[batch % RING_LEN];
        let mut recorder = Recorder::for_upload(staging.engine().clone());
        for &((buffer, offset, data), at) in &self.batches[batch] {
            recorder.copy(staging.span(at, data.len())?, buffer.span(offset, data.len())?)?;
        }
        recorder.finish()?.issue(staging.engine(), |_, _| None)?;
        self.state.lock().is_sent[batch] = true;
        self.changed.notify_all();
        Ok(())
    }
}

/// Stops the other threads if one gives up on its piece, for which they would wait.
struct Unfinished<'a, 'b>(&'a Conveyor<'b>);

impl Drop for Unfinished<'_, '_> {
    fn drop(&mut self) {
        self.0.state.lock().is_abandoned = true;
        self.0.changed.notify_all();
    }
}
