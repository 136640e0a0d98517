//! Tells a worker when the others are better off without it.
//!
//! A worker that loses its core while it has a piece holds up every other thread, and the piece
//! cannot be taken from it. Where other programs compete for some cores, that can cost more than the
//! worker gives. So it keeps count of both, and rests for a while when it is in debt.

use std::time::Duration;

/// The most work that is set against later stalls. A quiet machine's rare ones never use it up.
const MAX_CREDIT: Duration = Duration::from_millis(100);
/// A rest is long beside the time for which a core is lent, and doubles while it does not help.
const SHORTEST_REST: Duration = Duration::from_millis(25);
const LONGEST_REST: Duration = Duration::from_millis(400);

pub(super) struct Ledger {
    credit: Duration,
    next_rest: Duration,
}

impl Ledger {
    pub(super) fn new() -> Self {
        Self { credit: MAX_CREDIT, next_rest: SHORTEST_REST }
    }

    /// Enters a time at work, which ended with a `stall` of some `others`. Gives the time to rest.
    pub(super) fn enter(
        &mut self,
        work: Duration,
        stall: Duration,
        others: u32,
    ) -> Option<Duration> {
        let earned = self.credit + work.saturating_sub(stall);
        let Some(left) = earned.checked_sub(stall.saturating_mul(others)) else {
            let rest = self.next_rest;
            (self.credit, self.next_rest) = (Duration::ZERO, LONGEST_REST.min(2 * rest));
            return Some(rest);
        };
        self.credit = left.min(MAX_CREDIT);
        if self.credit == MAX_CREDIT {
            self.next_rest = SHORTEST_REST;
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The rests in milliseconds, where each of 8 turns at work ends with a stall of 3.
    fn rests(ledger: &mut Ledger, useful: u64, others: u32) -> Vec<u128> {
        let [work, stall] = [useful + 3, 3].map(Duration::from_millis);
        (0..8).filter_map(|_| Some(ledger.enter(work, stall, others)?.as_millis())).collect()
    }

    #[test]
    fn a_worker_rests_only_while_it_costs_more_than_it_gives() {
        let mut ledger = Ledger::new();
        assert_eq!(rests(&mut ledger, 3, 1), []);
        assert_eq!(rests(&mut ledger, 50, 15), []);
        assert_eq!(rests(&mut ledger, 3, 15), [25, 50, 100, 200, 400, 400]);
        assert_eq!(rests(&mut ledger, 1000, 15), []);
        assert_eq!(rests(&mut ledger, 3, 15)[0], 25);
    }
}
