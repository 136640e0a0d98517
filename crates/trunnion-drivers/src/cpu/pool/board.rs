//! Shares one task among threads, in pieces, with no lock.

use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI64, AtomicPtr, AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

/// Holds a task from when it is posted until its last piece is done, and then gives it to the
/// thread that did that piece.
///
/// A thread looks at the task only once it has claimed a piece. The task cannot end before that
/// piece is reported, so a thread that comes late never sees a stale one.
pub(super) struct Board<T> {
    posting: Posting<T>,
    tally: Tally,
}

/// What idle threads spin on. Processors fetch cache lines in pairs, hence the alignment.
#[repr(align(128))]
struct Posting<T> {
    offer: AtomicI64,
    pieces: AtomicU32,
    task: AtomicPtr<T>,
}

#[derive(Default)]
#[repr(align(128))]
struct Tally {
    unreported: AtomicU32,
    busy_nanos: AtomicU64,
}

/// The pieces that are unclaimed, over the microseconds that each is expected to take. Threads that
/// come too late take the count below zero, each at most once.
#[derive(Clone, Copy)]
struct Offer(i64);

impl Offer {
    const PIECE: i64 = 1 << 32;

    fn unclaimed(self) -> u32 {
        (self.0 >> 32).max(0) as u32
    }

    fn piece_time(self) -> Duration {
        match self.0 as u32 {
            u32::MAX => Duration::MAX,
            micros => Duration::from_micros(micros.into()),
        }
    }
}

impl<T: Send + Sync> Board<T> {
    pub(super) fn new() -> Self {
        let (offer, pieces, task) = Default::default();
        Self { posting: Posting { offer, pieces, task }, tally: Tally::default() }
    }

    /// Offers from 1 to `i32::MAX` pieces. The task posted before must have been given back.
    pub(super) fn post(&self, task: Box<T>, pieces: u32, piece_time: Duration) {
        assert!(pieces.cast_signed() > 0, "the count of pieces is out of range");
        let (none, task) = (ptr::null_mut(), Box::into_raw(task));
        let was_free = self.posting.task.compare_exchange(none, task, Acquire, Relaxed).is_ok();
        assert!(was_free, "the board holds one task");
        self.posting.pieces.store(pieces, Relaxed);
        self.tally.unreported.store(pieces, Relaxed);
        self.tally.busy_nanos.store(0, Relaxed);
        let micros = u32::try_from(piece_time.as_micros()).unwrap_or(u32::MAX);
        self.posting.offer.store(i64::from(pieces) * Offer::PIECE + i64::from(micros), Release);
    }

    pub(super) fn unclaimed(&self) -> u32 {
        Offer(self.posting.offer.load(Relaxed)).unclaimed()
    }

    /// Whether there are pieces to claim, and each is expected to take longer than `limit`.
    pub(super) fn offers_longer_than(&self, limit: Duration) -> bool {
        let offer = Offer(self.posting.offer.load(Relaxed));
        offer.unclaimed() > 0 && offer.piece_time() > limit
    }

    /// Does pieces until none is left. If that ends the task, gives it, with the time that all
    /// threads spent on it. Starts no piece that is expected to take longer than `limit`, and none
    /// but its first after `end`.
    pub(super) fn work(
        &self,
        limit: Option<Duration>,
        end: Instant,
        mut run: impl FnMut(&T, u32),
    ) -> Option<(Box<T>, Duration)> {
        let mut unclaimed = self.claim(limit)?;
        let (task, pieces) = (self.posting.task.load(Relaxed), self.posting.pieces.load(Relaxed));
        let (start, mut done) = (Instant::now(), 0);
        loop {
            // SAFETY: the claim saw the post, and the task stays until this piece is reported.
            run(unsafe { &*task }, pieces - unclaimed);
            done += 1;
            if unclaimed == 1 || Instant::now() >= end {
                break;
            }
            // This is of the same task, as our pieces are unreported.
            unclaimed = Offer(self.posting.offer.fetch_sub(Offer::PIECE, Relaxed)).unclaimed();
            if unclaimed == 0 {
                break;
            }
        }
        self.tally.busy_nanos.fetch_add(start.elapsed().as_nanos() as u64, Relaxed);
        if self.tally.unreported.fetch_sub(done, AcqRel) != done {
            return None;
        }
        let busy = Duration::from_nanos(self.tally.busy_nanos.load(Relaxed));
        self.posting.task.store(ptr::null_mut(), Release);
        // SAFETY: it came from a box, and every other thread has reported, and so let go of it.
        Some((unsafe { Box::from_raw(task) }, busy))
    }

    /// Takes a piece, and gives how many were unclaimed before.
    fn claim(&self, limit: Option<Duration>) -> Option<u32> {
        let offer = &self.posting.offer;
        let before = match limit {
            None if self.unclaimed() == 0 => return None,
            None => offer.fetch_sub(Offer::PIECE, Acquire),
            Some(limit) => {
                let suits = |offer: Offer| offer.unclaimed() > 0 && offer.piece_time() <= limit;
                let take = |word| suits(Offer(word)).then(|| word - Offer::PIECE);
                offer.fetch_update(Acquire, Relaxed, take).ok()?
            }
        };
        Some(Offer(before).unclaimed()).filter(|&unclaimed| unclaimed > 0)
    }
}
