//! Checks that dispatches which access the same bytes are ordered, and have fences between them.
//!
//! For a dispatch to see what an earlier dispatch wrote, HSA requires three steps, in order: the
//! writer is known to have completed; the writer or a later packet releases; and the reader or an
//! earlier packet acquires. The fences need agent scope within one GPU, and system scope between
//! two GPUs. The check does not depend on the order in which the dispatches happened to run.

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
enum AccessKind {
    Read,
    Write,
    Atomic,
}

const ACCESS_KINDS: [AccessKind; 3] = [AccessKind::Read, AccessKind::Write, AccessKind::Atomic];

/// The host address ranges that a dispatch accessed, for each of [`ACCESS_KINDS`].
pub type Footprint = [Vec<Range<u64>>; 3];

/// Which packets can know that a dispatch has completed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Completion {
    /// Only the dispatch's own packet, which is still completing.
    Completing,
    /// No packet. The dispatch ran in this queue.
    Unobserved(u32),
    /// The later packets of this queue, which has since passed a barrier bit.
    BehindBarrier(u32),
    /// Any packet, because the dispatch or a packet ordered after it has signalled.
    Signalled,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum MissingSync {
    Barrier,
    Release(Scope),
    Acquire(Scope),
}

/// The synchronization that has followed a completed dispatch so far.
#[derive(PartialEq, Eq)]
struct SyncState {
    gpu: usize,
    completion: Completion,
    /// The widest scope to which the dispatch's writes have been released.
    released: Scope,
    /// A bit for each GPU that has acquired the dispatch's writes.
    acquired: u32,
    /// The dispatches in flight that started before they were synchronized with this dispatch, each
    /// with the step that was missing.
    unsynchronized: Vec<(PacketId, MissingSync)>,
}

/// The bytes that completed dispatches accessed. Dispatches with equal `sync` share an entry.
struct Entry {
    sync: SyncState,
    accessed: [RangeMap<u64, PacketId>; 3],
}

/// Tracks completed dispatches for as long as a later dispatch could conflict with them.
#[derive(Default)]
pub struct HazardTracker {
    entries: Vec<Entry>,
    in_flight: Vec<PacketId>,
}

pub struct Conflict {
    pub host: u64,
    missing: MissingSync,
    current: AccessKind,
    earlier: AccessKind,
    other: PacketId,
}

impl SyncState {
    fn precedes(&self, packet: PacketId) -> bool {
        [Completion::Completing, Completion::BehindBarrier(packet.queue), Completion::Signalled]
            .contains(&self.completion)
    }

    fn scope_for(&self, packet: PacketId) -> Scope {
        if packet.gpu == self.gpu { Scope::Agent } else { Scope::System }
    }

    fn missing_for(&self, packet: PacketId) -> Option<MissingSync> {
        let scope = self.scope_for(packet);
        if !self.precedes(packet) {
            Some(MissingSync::Barrier)
        } else if self.released < scope {
            Some(MissingSync::Release(scope))
        } else {
            (self.acquired >> packet.gpu & 1 == 0).then_some(MissingSync::Acquire(scope))
        }
    }
}

impl MissingSync {
    fn is_hazard(self, earlier: AccessKind, current: AccessKind) -> bool {
        match (self, earlier, current) {
            (_, AccessKind::Read, AccessKind::Read)
            | (_, AccessKind::Atomic, AccessKind::Atomic) => false,
            // Unordered writes are allowed: each byte keeps one of the values, and the seed
            // determines which.
            (Self::Barrier, AccessKind::Write, AccessKind::Write) => false,
            (Self::Barrier, ..) => true,
            (Self::Release(_), earlier, _) => earlier != AccessKind::Read,
            (Self::Acquire(_), _, current) => current == AccessKind::Read,
        }
    }
}

impl HazardTracker {
    /// Records that a packet with the barrier bit starts, so all earlier packets of `queue` have
    /// completed.
    pub fn pass_barrier(&mut self, queue: u32) {
        let unobserved = Completion::Unobserved(queue);
        for entry in self.entries.iter_mut().filter(|entry| entry.sync.completion == unobserved) {
            entry.sync.completion = Completion::BehindBarrier(queue);
        }
    }

    pub fn acquire(&mut self, packet: PacketId, scope: Scope) {
        for Entry { sync, .. } in &mut self.entries {
            if sync.precedes(packet) && sync.released.min(scope) >= sync.scope_for(packet) {
                sync.acquired |= 1 << packet.gpu;
            }
        }
    }

    pub fn launch(&mut self, dispatch: PacketId) {
        for Entry { sync, .. } in &mut self.entries {
            let missing = sync.missing_for(dispatch);
            sync.unsynchronized.extend(missing.map(|missing| (dispatch, missing)));
        }
        self.in_flight.push(dispatch);
    }

    /// Checks a dispatch whose last wave has ended for conflicts, and records its accesses. The
    /// caller must then call [`Self::complete`].
    pub fn check_dispatch(
        &mut self,
        dispatch: PacketId,
        footprint: Footprint,
    ) -> Result<(), Conflict> {
        for Entry { sync, accessed } in &mut self.entries {
            for (_, missing) in sync.unsynchronized.extract_if(.., |(id, _)| *id == dispatch) {
                let pairs = ACCESS_KINDS
                    .iter()
                    .flat_map(|&earlier| ACCESS_KINDS.map(|current| (earlier, current)));
                for (earlier, current) in
                    pairs.filter(|&(earlier, current)| missing.is_hazard(earlier, current))
                {
                    for range in &footprint[current as usize] {
                        if let Some((overlap, &other)) =
                            accessed[earlier as usize].overlapping(range).next()
                        {
                            let host = range.start.max(overlap.start);
                            return Err(Conflict { host, missing, current, earlier, other });
                        }
                    }
                }
            }
        }
        self.in_flight.retain(|&id| id != dispatch);
        let sync = SyncState {
            gpu: dispatch.gpu,
            completion: Completion::Completing,
            released: Scope::None,
            acquired: 0,
            unsynchronized: self.in_flight.iter().map(|&id| (id, MissingSync::Barrier)).collect(),
        };
        let accessed =
            footprint.map(|ranges| ranges.into_iter().map(|range| (range, dispatch)).collect());
        self.entries.push(Entry { sync, accessed });
        Ok(())
    }

    /// Applies a packet's release fence and completion signal. Calls `publish` with each written
    /// range that becomes visible to the host.
    pub fn complete(
        &mut self,
        packet: PacketId,
        release: Scope,
        signals: bool,
        mut publish: impl FnMut(&Range<u64>),
    ) {
        for Entry { sync, accessed } in &mut self.entries {
            if !sync.precedes(packet) {
                continue;
            }
            if sync.gpu == packet.gpu && release > sync.released {
                sync.released = release;
                if release == Scope::System {
                    accessed[AccessKind::Write as usize]
                        .iter()
                        .for_each(|(range, _)| publish(range));
                }
            }
            if signals {
                sync.completion = Completion::Signalled;
            } else if sync.completion == Completion::Completing {
                sync.completion = Completion::Unobserved(packet.queue);
            }
        }
        self.compact();
    }

    /// Merges entries with equal `sync`, and drops the accesses that can no longer conflict.
    fn compact(&mut self) {
        let all_gpus = (1 << SETTINGS.gpus.len()) - 1;
        for mut entry in std::mem::take(&mut self.entries) {
            let SyncState { completion, released, acquired, ref unsynchronized, .. } = entry.sync;
            if completion == Completion::Signalled && unsynchronized.is_empty() {
                if released == Scope::System && acquired == all_gpus {
                    continue;
                }
                entry.accessed[AccessKind::Read as usize].clear();
            }
            match self.entries.iter_mut().find(|kept| kept.sync == entry.sync) {
                Some(kept) => {
                    kept.accessed.iter_mut().zip(entry.accessed).for_each(|(a, b)| a.extend(b))
                }
                None => self.entries.push(entry),
            }
        }
    }

    /// Treats the dispatches of a destroyed queue as signalled, because the kernel driver waits for
    /// a queue's waves before it destroys the queue.
    pub fn drop_queue(&mut self, queue: u32) {
        self.in_flight.retain(|id| id.queue != queue);
        for Entry { sync, .. } in &mut self.entries {
            sync.unsynchronized.retain(|(id, _)| id.queue != queue);
            if [Completion::Unobserved(queue), Completion::BehindBarrier(queue)]
                .contains(&sync.completion)
            {
                sync.completion = Completion::Signalled;
            }
        }
    }

    pub fn remove_range(&mut self, freed: &Range<u64>) {
        let maps = self.entries.iter_mut().flat_map(|entry| &mut entry.accessed);
        maps.for_each(|map| map.remove(freed.clone()));
    }
}

impl Conflict {
    pub fn describe(&self, address: u64) -> String {
        let [current, earlier] = [self.current, self.earlier]
            .map(|access| ["read", "wrote", "updated"][access as usize]);
        let scope = |scope| if scope == Scope::System { "a system" } else { "an agent" };
        let (rule, needed_sync) = match self.missing {
            MissingSync::Barrier => ("barrier", "a barrier bit or a signal".into()),
            MissingSync::Release(needed) => ("release", format!("{}-scope release", scope(needed))),
            MissingSync::Acquire(needed) => ("acquire", format!("{}-scope acquire", scope(needed))),
        };
        let other = self.other;
        format!(
            "missing {rule}: the dispatch {current} {address:#x}, which {other} {earlier}, \
             without {needed_sync} in between"
        )
    }
}
