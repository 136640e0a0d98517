//! Checks that dispatches which touch the same bytes are ordered, with the fences between them.
//!
//! For a dispatch to see what an earlier one wrote, HSA asks for three things in turn: the writer is
//! known to have completed, a release by it or by a packet after it, and an acquire by the reader or
//! by a packet before it. Their scope is the agent on one GPU, and the system between two. None of
//! this depends on the order in which the dispatches happened to run.

use std::fmt;
use std::ops::Range;

use rangemap::RangeMap;

use super::Scope;
use crate::settings::SETTINGS;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct PacketId {
    pub gpu: usize,
    pub queue: u32,
    pub index: u64,
}

impl fmt::Display for PacketId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "packet {} of queue {} on GPU {}", self.index, self.queue, self.gpu)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Touch {
    Read,
    Write,
    Atomic,
}

const TOUCHES: [Touch; 3] = [Touch::Read, Touch::Write, Touch::Atomic];

/// The host addresses of each of [`TOUCHES`].
pub type Footprint = [Vec<Range<u64>>; 3];

/// Who knows that a dispatch has completed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Order {
    /// Only the packet itself, which is still completing.
    Completing,
    /// Nobody. It was in this queue.
    Loose(u32),
    /// This queue, which has since passed a barrier bit.
    Behind(u32),
    /// Anybody may: it or a packet after it has signalled.
    Signalled,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Missing {
    Barrier,
    Release(Scope),
    Acquire(Scope),
}

#[derive(PartialEq, Eq)]
struct Standing {
    gpu: usize,
    order: Order,
    released: Scope,
    /// A bit for each GPU.
    acquired: u32,
    /// The dispatches in flight that started too soon to rely on it.
    hidden_from: Vec<(PacketId, Missing)>,
}

/// What completed dispatches touched. Those of equal standing share an entry.
struct Entry {
    standing: Standing,
    touched: [RangeMap<u64, PacketId>; 3],
}

#[derive(Default)]
pub struct Ledger {
    entries: Vec<Entry>,
    in_flight: Vec<PacketId>,
}

pub struct Conflict {
    pub host: u64,
    missing: Missing,
    now: Touch,
    before: Touch,
    other: PacketId,
}

impl Standing {
    fn precedes(&self, packet: PacketId) -> bool {
        [Order::Completing, Order::Behind(packet.queue), Order::Signalled].contains(&self.order)
    }

    fn scope_for(&self, packet: PacketId) -> Scope {
        if packet.gpu == self.gpu { Scope::Agent } else { Scope::System }
    }

    fn missing_for(&self, packet: PacketId) -> Option<Missing> {
        let scope = self.scope_for(packet);
        if !self.precedes(packet) {
            Some(Missing::Barrier)
        } else if self.released < scope {
            Some(Missing::Release(scope))
        } else {
            (self.acquired >> packet.gpu & 1 == 0).then_some(Missing::Acquire(scope))
        }
    }
}

impl Missing {
    fn matters(self, before: Touch, now: Touch) -> bool {
        match (self, before, now) {
            (_, Touch::Read, Touch::Read) | (_, Touch::Atomic, Touch::Atomic) => false,
            // Each byte keeps one of the values, and the shuffle picks which.
            (Self::Barrier, Touch::Write, Touch::Write) => false,
            (Self::Barrier, ..) => true,
            (Self::Release(_), before, _) => before != Touch::Read,
            (Self::Acquire(_), _, now) => now == Touch::Read,
        }
    }
}

impl Ledger {
    /// A packet with the barrier bit starts, all before it in `queue` having completed.
    pub fn pass_barrier(&mut self, queue: u32) {
        for entry in self.entries.iter_mut().filter(|it| it.standing.order == Order::Loose(queue)) {
            entry.standing.order = Order::Behind(queue);
        }
    }

    pub fn acquire(&mut self, packet: PacketId, scope: Scope) {
        for Entry { standing, .. } in &mut self.entries {
            if standing.precedes(packet)
                && standing.released.min(scope) >= standing.scope_for(packet)
            {
                standing.acquired |= 1 << packet.gpu;
            }
        }
    }

    pub fn launch(&mut self, dispatch: PacketId) {
        for Entry { standing, .. } in &mut self.entries {
            let missing = standing.missing_for(dispatch);
            standing.hidden_from.extend(missing.map(|missing| (dispatch, missing)));
        }
        self.in_flight.push(dispatch);
    }

    /// Checks a dispatch whose last wave has ended. [`Self::complete`] follows.
    pub fn finish(&mut self, dispatch: PacketId, footprint: Footprint) -> Result<(), Conflict> {
        for Entry { standing, touched } in &mut self.entries {
            for (_, missing) in standing.hidden_from.extract_if(.., |(id, _)| *id == dispatch) {
                let pairs = TOUCHES.iter().flat_map(|&before| TOUCHES.map(|now| (before, now)));
                for (before, now) in pairs.filter(|&(before, now)| missing.matters(before, now)) {
                    for range in &footprint[now as usize] {
                        if let Some((theirs, &other)) =
                            touched[before as usize].overlapping(range).next()
                        {
                            let host = range.start.max(theirs.start);
                            return Err(Conflict { host, missing, now, before, other });
                        }
                    }
                }
            }
        }
        self.in_flight.retain(|&id| id != dispatch);
        let standing = Standing {
            gpu: dispatch.gpu,
            order: Order::Completing,
            released: Scope::None,
            acquired: 0,
            hidden_from: self.in_flight.iter().map(|&id| (id, Missing::Barrier)).collect(),
        };
        let touched = footprint.map(|ranges| ranges.into_iter().map(|it| (it, dispatch)).collect());
        self.entries.push(Entry { standing, touched });
        Ok(())
    }

    /// Applies a packet's release and its signal. `publish` gets what the host may now see.
    pub fn complete(
        &mut self,
        packet: PacketId,
        release: Scope,
        signals: bool,
        mut publish: impl FnMut(&Range<u64>),
    ) {
        for Entry { standing, touched } in &mut self.entries {
            if !standing.precedes(packet) {
                continue;
            }
            if standing.gpu == packet.gpu && release > standing.released {
                standing.released = release;
                if release == Scope::System {
                    touched[Touch::Write as usize].iter().for_each(|(range, _)| publish(range));
                }
            }
            if signals {
                standing.order = Order::Signalled;
            } else if standing.order == Order::Completing {
                standing.order = Order::Loose(packet.queue);
            }
        }
        self.tidy();
    }

    /// Merges entries, and drops what can no longer conflict with anything.
    fn tidy(&mut self) {
        let everywhere = (1 << SETTINGS.gpus.len()) - 1;
        for mut entry in std::mem::take(&mut self.entries) {
            let Standing { order, released, acquired, ref hidden_from, .. } = entry.standing;
            if order == Order::Signalled && hidden_from.is_empty() {
                if released == Scope::System && acquired == everywhere {
                    continue;
                }
                entry.touched[Touch::Read as usize].clear();
            }
            match self.entries.iter_mut().find(|kept| kept.standing == entry.standing) {
                Some(kept) => {
                    kept.touched.iter_mut().zip(entry.touched).for_each(|(a, b)| a.extend(b))
                }
                None => self.entries.push(entry),
            }
        }
    }

    /// The driver waits for a queue's waves before it destroys the queue.
    pub fn drop_queue(&mut self, queue: u32) {
        self.in_flight.retain(|id| id.queue != queue);
        for Entry { standing, .. } in &mut self.entries {
            standing.hidden_from.retain(|(id, _)| id.queue != queue);
            if [Order::Loose(queue), Order::Behind(queue)].contains(&standing.order) {
                standing.order = Order::Signalled;
            }
        }
    }

    pub fn forget(&mut self, freed: &Range<u64>) {
        let maps = self.entries.iter_mut().flat_map(|entry| &mut entry.touched);
        maps.for_each(|map| map.remove(freed.clone()));
    }
}

impl Conflict {
    pub fn describe(&self, address: u64) -> String {
        let [now, before] =
            [self.now, self.before].map(|touch| ["read", "wrote", "updated"][touch as usize]);
        let scope = |scope| if scope == Scope::System { "a system" } else { "an agent" };
        let (rule, lack) = match self.missing {
            Missing::Barrier => ("barrier", "a barrier bit or a signal".into()),
            Missing::Release(needed) => ("release", format!("{}-scope release", scope(needed))),
            Missing::Acquire(needed) => ("acquire", format!("{}-scope acquire", scope(needed))),
        };
        let other = self.other;
        format!(
            "missing {rule}: it {now} {address:#x}, which {other} {before}, without {lack} in between"
        )
    }
}
