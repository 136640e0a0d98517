//! The GPUs' caches of host memory. They model the worst case for a missing fence: a line is never
//! evicted.

use std::collections::BTreeMap;
use std::ops::Range;

use super::bitmap::Bitmap;
use super::view::Trace;
use super::{MemoryKind, PAGE, Scope, read_host, write_host};

/// A page of which only the bytes in `present` are valid.
struct PartialPage {
    present: Bitmap,
    bytes: [u8; PAGE as usize],
}

impl PartialPage {
    fn empty() -> Box<Self> {
        Box::new(Self { present: Bitmap::EMPTY, bytes: [0; _] })
    }
}

/// GPU writes to host memory that no system-scope release has yet made visible to the host, keyed
/// by the page's host address.
#[derive(Default)]
pub struct PendingWrites(BTreeMap<u64, Box<PartialPage>>);

impl PendingWrites {
    pub fn write(&mut self, page: u64, span: Range<usize>, from: &[u8]) {
        let pending = self.0.entry(page).or_insert_with(PartialPage::empty);
        pending.bytes[span.clone()].copy_from_slice(from);
        pending.present.insert(span);
    }

    /// Overwrites the bytes of `into`, which was read from memory, that have a pending write.
    pub fn overlay(&self, page: u64, span: Range<usize>, into: &mut [u8]) {
        let Some(pending) = self.0.get(&page) else { return };
        for (at, byte) in span.zip(into) {
            if pending.present.0[at / 64] >> (at % 64) & 1 == 1 {
                *byte = pending.bytes[at];
            }
        }
    }

    /// Makes the pending writes in `range` visible to the host.
    pub fn publish(&mut self, range: &Range<u64>) {
        let write_back = |&page: &u64, pending: &mut Box<PartialPage>| {
            let span =
                range.start.saturating_sub(page) as usize..PAGE.min(range.end - page) as usize;
            let chosen = pending.present.and(&Bitmap::of(span));
            for run in chosen.runs() {
                // SAFETY: the page is still mapped, because `Memory::free` discards the pending
                // writes of freed pages.
                unsafe { write_host(page + run.start as u64, &pending.bytes[run]) };
            }
            pending.present = pending.present.without(&chosen);
            pending.present == Bitmap::EMPTY
        };
        self.0.extract_if(range.start / PAGE * PAGE..range.end, write_back).for_each(drop);
    }

    pub fn discard(&mut self, range: &Range<u64>, is_freed: impl Fn(u64) -> bool) {
        self.0.extract_if(range.clone(), |&page, _| is_freed(page)).for_each(drop);
    }
}

/// The host memory that one GPU has read since its last acquire.
#[derive(Default)]
pub struct ReadCache {
    /// Pages in the compute units' caches, which an agent-scope acquire invalidates.
    l1: BTreeMap<u64, Box<PartialPage>>,
    /// Pages in L2, which only a system-scope acquire invalidates.
    l2: BTreeMap<u64, Box<PartialPage>>,
}

impl ReadCache {
    pub fn invalidate(&mut self, scope: Scope) {
        if scope >= Scope::Agent {
            self.l1.clear();
        }
        if scope == Scope::System {
            self.l2.clear();
        }
    }

    pub fn remove_range(&mut self, range: &Range<u64>) {
        for pages in [&mut self.l1, &mut self.l2] {
            pages.extract_if(range.clone(), |_, _| true).for_each(drop);
        }
    }

    /// Adds a dispatch's reads to the cache. Fails with the host address of a byte that hardware
    /// would have read from a stale copy, if there is such a byte.
    pub fn check_for_stale_reads(
        &mut self,
        trace: &Trace,
        pending: &PendingWrites,
        mut is_live: impl FnMut(u64) -> bool,
    ) -> Result<(), (u64, MemoryKind)> {
        for accesses in trace.pages().filter(|accesses| {
            accesses.page.kind != MemoryKind::Device && is_live(accesses.address)
        }) {
            let page = accesses.page.host;
            let kind = accesses.page.kind;
            let pages = if kind == MemoryKind::Uncached { &mut self.l1 } else { &mut self.l2 };
            if accesses.read == Bitmap::EMPTY && !pages.contains_key(&page) {
                continue;
            }
            let copy = pages.entry(page).or_insert_with(PartialPage::empty);
            let unpublished = pending.0.get(&page).map_or(Bitmap::EMPTY, |pending| pending.present);
            let gpu_written =
                accesses.written.or(&accesses.atomic).or(&accesses.published).or(&unpublished);
            copy.present = copy.present.without(&gpu_written);

            let mut current = [0; PAGE as usize];
            // SAFETY: `is_live` checked that the page is still mapped.
            unsafe { read_host(page, &mut current) };
            let mut reread = accesses.read.and(&copy.present).runs().flatten();
            if let Some(at) = reread.find(|&at| copy.bytes[at] != current[at]) {
                return Err((page + at as u64, kind));
            }
            // Fine-grained memory guarantees that bytes which share a cache line do not affect each
            // other, so only the bytes that were read count as cached.
            let cached =
                if kind == MemoryKind::Fine { accesses.read } else { accesses.read.whole_lines() };
            let new = cached.without(&gpu_written).without(&copy.present);
            new.runs().for_each(|run| copy.bytes[run.clone()].copy_from_slice(&current[run]));
            copy.present = copy.present.or(&new);
        }
        Ok(())
    }
}
