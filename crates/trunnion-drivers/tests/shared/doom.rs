//! Chooses which of a scene's calls fails.
//!
//! A call is known by its function and its rank among that function's calls. Its place among all
//! calls would not do: a driver skips a wait when the GPU has finished, so the later calls move
//! from one run to the next, and some would never be tried.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Debug, Default)]
pub struct Doom {
    victim: Option<(&'static str, usize)>,
    counts: BTreeMap<&'static str, usize>,
}

impl Doom {
    /// Counts a call, and says whether it is the one that fails.
    pub fn strikes(&mut self, function: &'static str) -> bool {
        let count = self.counts.entry(function).or_default();
        *count += 1;
        self.victim == Some((function, *count))
    }

    pub fn count(&self, function: &str) -> usize {
        self.counts.get(function).copied().unwrap_or(0)
    }
}

/// Plays a scene with no failure, then once for each call that it made, and gives the functions that
/// have failed. `play` hands back the `Doom` that it asked about each call.
pub fn fail_each_call(play: impl Fn(Doom) -> Doom) -> BTreeSet<&'static str> {
    let mut failed = BTreeSet::new();
    for (function, count) in play(Doom::default()).counts {
        for rank in 1..=count {
            let played = play(Doom { victim: Some((function, rank)), ..Doom::default() });
            failed.extend((played.count(function) >= rank).then_some(function));
        }
    }
    failed
}
