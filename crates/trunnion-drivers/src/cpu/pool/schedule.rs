//! Decides, by what a stage cost before, whether to share it and in how many pieces.

use std::hash::{DefaultHasher, Hasher};
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::cpu::plan::{Plan, Step};

/// Below this, handing a stage out and moving its data between cores cost more than they save.
const SHARE_FROM_NANOS: u32 = 5_000;
/// Each thread that claims a piece adds to that.
const SHARE_NANOS_FOR_A_THREAD: u32 = 500;
/// A stage that cannot be cut is handed out only so that it holds up no caller.
const HAND_OVER_FROM_NANOS: u32 = 50_000;
/// Sharing inflates what a stage seems to cost, so one that seems to cost less than this for each
/// thread is now and then tried on one.
const TRY_ALONE_NANOS_FOR_A_THREAD: u32 = 25_000;
/// A trial that takes this many times what a small stage may has settled the matter.
const CLEARLY_LARGE: u32 = 4;
/// A shorter piece is not worth its claim.
const MIN_PIECE_NANOS: u32 = 1_000;
/// Threads end a stage at most a piece apart, so a long stage has pieces of about this length.
const LONG_PIECE_NANOS: u32 = 40_000;
const PIECES_FOR_A_THREAD: u32 = 2;
// The product of these two counts a stage's pieces.
const MAX_STEPS: usize = 1 << 14;
const MAX_PARTS: u32 = 1 << 14;
const REMEMBERED_STAGES: usize = 4096;

/// A plan, cut into stages.
pub(super) struct Schedule {
    pub(super) plan: Plan,
    pub(super) stages: Vec<Stage>,
}

/// Steps that may all run at once.
pub(super) struct Stage {
    pub(super) steps: Range<usize>,
    /// The most parts that any step can be cut into, unless a grid is indirect.
    width: Option<u64>,
    small_below: u32,
    /// What finds it in the [`History`], if its plan runs only once.
    shape: Option<u64>,
    /// A [`Cost`]. Only the thread that leads uses it.
    cost: AtomicU64,
}

/// What a stage takes of one thread.
#[derive(Clone, Copy)]
struct Cost {
    nanos: u32,
    /// How many times it was measured, wrapping.
    samples: u16,
}

impl Cost {
    const UNKNOWN: Self = Self { nanos: u32::MAX, samples: 0 };
    const BITS: u32 = u32::BITS + u16::BITS;

    fn pack(self) -> u64 {
        u64::from(self.samples) << u32::BITS | u64::from(self.nanos)
    }

    fn unpack(word: u64) -> Self {
        Self { nanos: word as u32, samples: (word >> u32::BITS) as u16 }
    }
}

/// The costs of stages by their rough shape. A model with dynamic shapes records its commands afresh for
/// each call, and would otherwise never learn them.
pub(super) struct History(Box<[AtomicU64]>);

impl History {
    pub(super) fn new() -> Self {
        Self((0..REMEMBERED_STAGES).map(|_| AtomicU64::new(Cost::UNKNOWN.pack())).collect())
    }

    /// A shape's entry, and the bits above the cost that tell it from others which share that.
    fn entry(&self, shape: u64) -> (&AtomicU64, u64) {
        (&self.0[shape as usize % REMEMBERED_STAGES], shape >> Cost::BITS)
    }

    fn recall(&self, shape: u64) -> Cost {
        let (entry, tag) = self.entry(shape);
        let word = entry.load(Relaxed);
        if word >> Cost::BITS == tag { Cost::unpack(word) } else { Cost::UNKNOWN }
    }

    fn remember(&self, shape: u64, cost: Cost) {
        let (entry, tag) = self.entry(shape);
        entry.store(tag << Cost::BITS | cost.pack(), Relaxed);
    }
}

impl Schedule {
    pub(super) fn new(plan: Plan, history: &History, threads: u32) -> Self {
        let runs = plan.steps().chunk_by(|_, next| !next.follows);
        let mut first = 0;
        let stage = |steps: &[Step]| {
            let shape = (!plan.is_reusable()).then(|| {
                let mut hasher = DefaultHasher::new();
                steps.iter().for_each(|step| step.hash_shape(&mut hasher));
                hasher.finish()
            });
            let width = steps.iter().try_fold(0, |most, step| Some(step.units()?.max(most)));
            let small_below = match (width, steps) {
                // The last grid says nothing about the next.
                (None, _) => 0,
                (Some(1), [_]) => HAND_OVER_FROM_NANOS,
                _ => {
                    HAND_OVER_FROM_NANOS.min(SHARE_FROM_NANOS + threads * SHARE_NANOS_FOR_A_THREAD)
                }
            };
            let cost = shape.map_or(Cost::UNKNOWN, |shape| history.recall(shape)).pack().into();
            first += steps.len();
            Stage { steps: first - steps.len()..first, width, small_below, shape, cost }
        };
        let stages = runs.flat_map(|run| run.chunks(MAX_STEPS)).map(stage).collect();
        Self { plan, stages }
    }
}

impl Stage {
    fn cost(&self) -> Cost {
        Cost::unpack(self.cost.load(Relaxed))
    }

    fn set_cost(&self, cost: Cost, history: &History) {
        self.cost.store(cost.pack(), Relaxed);
        if let Some(shape) = self.shape {
            history.remember(shape, cost);
        }
    }

    /// Its cost in nanoseconds, if that is too small to share.
    #[inline]
    pub(super) fn small_cost(&self) -> Option<u32> {
        Some(self.cost().nanos).filter(|&nanos| nanos < self.small_below)
    }

    /// Whether to time it on one thread. Trials come in pairs, as the first fetches the data from
    /// other cores, and ever more rarely.
    pub(super) fn is_on_trial(&self, threads: u32) -> bool {
        let Cost { nanos, samples } = self.cost();
        self.width.is_some()
            && nanos <= threads * TRY_ALONE_NANOS_FOR_A_THREAD
            && matches!(samples / 2, 1 | 16 | 256 | 4096)
    }

    /// How many parts to cut each step into, and how long each may take.
    pub(super) fn cut(&self, threads: u32) -> (u32, Duration) {
        let (nanos, steps) = (self.cost().nanos, self.steps.len() as u32);
        let balanced = threads * PIECES_FOR_A_THREAD;
        let is_known = nanos != Cost::UNKNOWN.nanos;
        let parts = match is_known && self.width.is_some() {
            true => (nanos / steps / MIN_PIECE_NANOS).min(balanced.max(nanos / LONG_PIECE_NANOS)),
            false => balanced,
        };
        let width = self.width.unwrap_or(u64::MAX).min(MAX_PARTS.into());
        let parts = parts.clamp(1, width as u32);
        let piece_time = Duration::from_nanos((nanos / (parts * steps)).into());
        (parts, if is_known { piece_time } else { Duration::MAX })
    }

    pub(super) fn measured(&self, time: Duration, history: &History) {
        let nanos = time.as_nanos().min(u128::from(Cost::UNKNOWN.nanos - 1)) as u32;
        self.set_cost(Cost { nanos, samples: self.cost().samples.wrapping_add(1) }, history);
    }

    /// As [`measured`](Self::measured), on one thread. A trial of a large stage is slow, so it is
    /// spared all that are left but the last.
    pub(super) fn tried_alone(&self, time: Duration, history: &History) {
        self.measured(time, history);
        let Cost { nanos, samples } = self.cost();
        if nanos / CLEARLY_LARGE >= self.small_below {
            self.set_cost(Cost { nanos, samples: samples.max(1024) }, history);
        }
    }

    /// Puts a small stage on trial.
    pub(super) fn doubt(&self, history: &History) {
        self.set_cost(Cost { nanos: self.small_below, samples: 2 }, history);
    }
}
