//! How the pool's threads get on with each other, and with other programs, on busy cores.
//!
//! A thread that loses its core in the middle of a piece holds up all the others. So each works in
//! short turns, and offers its core between them, when it has no piece.
//!
//! On a busy machine the system also puts two of them on one core and leaves them there, as it sees
//! no better balance. So if `DeviceOptions::move_workers` is set, a worker that begins a turn
//! beside another moves. It is not pinned: pools would then pick the same cores, and none could get
//! away from a core that is busy.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use crate::cpu::platform::{current_core, move_off};

/// Under Linux's slice on eight cores or more, where a hold-up costs most. A shorter turn would give
/// up more of a shared core.
const TURN_LEN: Duration = Duration::from_millis(2);
const NO_CORE: usize = usize::MAX;
/// The place of whichever thread helps. That may be the caller's, which is not ours to move.
pub(super) const SEAT: u32 = 0;

pub(super) struct Cores {
    /// For each of the pool's places, the core on which its turn began, unless it has none.
    taken: Box<[AtomicUsize]>,
    pub(super) may_move: bool,
}

impl Cores {
    pub(super) fn new(threads: u32, may_move: bool) -> Self {
        let taken = (0..threads).map(|_| AtomicUsize::new(NO_CORE)).collect();
        Self { taken, may_move }
    }

    /// Begins this thread's turn at a place that no other has.
    pub(super) fn begin(&self, place: u32) -> Turn<'_> {
        Turn { cores: self, place, end: self.settle(place) }
    }

    /// Finds this thread a core, and gives the end of its turn there.
    fn settle(&self, place: u32) -> Instant {
        let (own, core) = (&self.taken[place as usize], current_core());
        let taken = || self.taken.iter().map(|core| core.load(Relaxed));
        own.store(core, Relaxed);
        if self.may_move && place != SEAT && taken().filter(|&other| other == core).count() > 1 {
            own.store(move_off(taken()).unwrap_or(core), Relaxed);
        }
        Instant::now() + TURN_LEN
    }
}

/// A thread drops this before it sleeps, so that another may have its core.
pub(super) struct Turn<'a> {
    cores: &'a Cores,
    place: u32,
    /// No piece is to be started after this.
    pub(super) end: Instant,
}

impl Turn<'_> {
    /// If it is over, offers the core to any other thread that is ready, and begins the next.
    pub(super) fn renew(&mut self) {
        if Instant::now() >= self.end {
            thread::yield_now();
            self.end = self.cores.settle(self.place);
        }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.cores.taken[self.place as usize].store(NO_CORE, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use rustix::thread::{CpuSet, sched_getaffinity};

    use super::*;

    const WORKER: u32 = 1;

    /// The seat's place, a worker's, and others that have every core but `spared`.
    fn crowded_but_for(spared: Option<usize>) -> Cores {
        let others = (0..CpuSet::MAX_CPU).filter(|&core| Some(core) != spared);
        let taken = [NO_CORE; 2].into_iter().chain(others).map(AtomicUsize::new).collect();
        Cores { taken, may_move: true }
    }

    fn allowed() -> Vec<usize> {
        let set = sched_getaffinity(None).unwrap();
        (0..CpuSet::MAX_CPU).filter(|&core| set.is_set(core)).collect()
    }

    fn core_of(turn: &Turn) -> usize {
        turn.cores.taken[turn.place as usize].load(Relaxed)
    }

    #[test]
    fn a_worker_moves_to_the_free_core_and_is_not_pinned() {
        let before = allowed();
        for &free in before.iter().chain(&before) {
            assert_eq!(core_of(&crowded_but_for(Some(free)).begin(WORKER)), free);
            assert_eq!(allowed(), before);
        }
    }

    #[test]
    fn a_worker_moves_when_its_turn_is_over() {
        for free in allowed() {
            let cores = crowded_but_for(Some(free));
            let mut turn = Turn { cores: &cores, place: WORKER, end: Instant::now() };
            turn.renew();
            assert_eq!(core_of(&turn), free);
        }
    }

    #[test]
    fn a_worker_keeps_to_the_cores_that_it_is_allowed() {
        let before = allowed();
        let forbidden = (0..CpuSet::MAX_CPU).find(|core| !before.contains(core));
        assert!(before.contains(&core_of(&crowded_but_for(forbidden).begin(WORKER))));
        assert_eq!(allowed(), before);
    }

    /// The system may move it too, but not to the free core each time.
    #[test]
    fn the_caller_is_not_moved() {
        let stays = |_| {
            let here = current_core();
            let cores = crowded_but_for(allowed().into_iter().find(|&core| core != here));
            core_of(&cores.begin(SEAT)) == here
        };
        assert!((0..100).any(stays));
    }

    /// The system may move the worker too, but not to the free core each time.
    #[test]
    fn a_worker_is_not_moved_unless_that_is_enabled() {
        let stays = |_| {
            let here = current_core();
            let crowded = crowded_but_for(allowed().into_iter().find(|&core| core != here));
            core_of(&Cores { may_move: false, ..crowded }.begin(WORKER)) == here
        };
        assert!((0..100).any(stays));
    }

    #[test]
    fn a_thread_that_sleeps_has_no_core() {
        let cores = Cores::new(2, true);
        drop(cores.begin(WORKER));
        assert!(cores.taken.iter().all(|core| core.load(Relaxed) == NO_CORE));
    }
}
