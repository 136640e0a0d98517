//! Takes bytes to a device through a ring of pinned buffers, which several threads fill.
//!
//! One thread fills pinned memory much more slowly than a GPU's bus empties it. Each submission
//! leaves a gap on the bus, so the threads share a batch, and the last to finish sends it.

use std::slice;
use std::sync::PoisonError;

use super::upload::{CopyBytes, Write};
use crate::backend::SLAB_ALIGNMENT;
use crate::sync::{Condvar, Mutex, spawn_scoped, thread};
use crate::{Buffer, Recorder, Result, error};

/// One batch is on the bus, one waits for it, and two are being filled.
const RING_LEN: usize = 4;

/// A write, or as much of one as fits, and where it is in its batch.
type Part<'a> = (Write<'a>, usize);

/// What a thread copies at a time.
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
    has_failed: bool,
    unreported: usize,
}

/// Makes checked writes to one device. A batch has a piece for each thread, and a piece's length is
/// a multiple of [`SLAB_ALIGNMENT`].
pub(crate) fn convey(
    writes: &[Write<'_>],
    (threads, piece_len): (usize, usize),
    copy: CopyBytes,
    mut report: impl FnMut(usize),
) -> Result<()> {
    let Some(&(first, ..)) = writes.first() else { return Ok(()) };
    let batches = batches(writes, threads * piece_len);
    let (mut pieces, mut missing) = (Vec::new(), vec![0; batches.len()]);
    for (batch, parts) in batches.iter().enumerate() {
        for &((.., data), at) in parts {
            let places = (at..).step_by(piece_len).zip(data.chunks(piece_len));
            pieces.extend(places.map(|(at, data)| Piece { batch, at, data }));
            missing[batch] += data.len().div_ceil(piece_len);
        }
    }
    let ring = (0..RING_LEN).map(|_| first.staging(threads * piece_len)).collect::<Result<_>>()?;
    let (untaken, is_sent) = (pieces.into_iter(), vec![false; batches.len()]);
    let state = Mutex::new(State { untaken, missing, is_sent, has_failed: false, unreported: 0 });
    let conveyor = Conveyor { batches, ring, copy, state, changed: Condvar::new() };

    let mut tell = || {
        let len = std::mem::take(&mut conveyor.state.lock().unreported);
        report(len);
    };
    thread::scope(|scope| {
        // Where there is no thread for another helper, fewer do the work.
        let helper = |_| spawn_scoped(scope, || conveyor.work(|| ()));
        let helpers: Vec<_> = (1..threads).map_while(helper).collect();
        let outcome = conveyor.work(&mut tell);
        let lost = |_| Err(error!(Failed, "a thread that was writing to the device panicked"));
        helpers.into_iter().map(|it| it.join().unwrap_or_else(lost)).fold(outcome, Result::and)
    })?;
    tell();
    Ok(())
}

fn batches<'a>(writes: &[Write<'a>], batch_len: usize) -> Vec<Vec<Part<'a>>> {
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
                at = 0;
            }
        }
    }
    batches.extend((!parts.is_empty()).then_some(parts));
    batches
}

impl<'a> Conveyor<'a> {
    fn work(&self, mut after_each: impl FnMut()) -> Result<()> {
        while let Some(piece) = self.take() {
            let unfinished = Unfinished(self);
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
        while !state.has_failed && before.is_some_and(|batch| !state.is_sent[batch]) {
            state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
        (!state.has_failed).then_some(piece)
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
        let mut recorder = Recorder::new(staging.engine().clone(), false);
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
        self.0.state.lock().has_failed = true;
        self.0.changed.notify_all();
    }
}
