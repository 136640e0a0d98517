//! The GPUs' caches of host memory, at their least helpful: they never evict a line.

use std::collections::BTreeMap;
use std::ops::Range;

use super::bitmap::Bitmap;
use super::view::Trace;
use super::{Grain, PAGE, Scope, read_host, write_host};

/// Some bytes of a page.
struct Partial {
    present: Bitmap,
    bytes: [u8; PAGE as usize],
}

impl Partial {
    fn empty() -> Box<Self> {
        Box::new(Self { present: Bitmap::EMPTY, bytes: [0; _] })
    }
}

/// Writes that no system-scope release has yet shown to the host.
#[derive(Default)]
pub struct Held(BTreeMap<u64, Box<Partial>>);

impl Held {
    pub fn write(&mut self, page: u64, span: Range<usize>, from: &[u8]) {
        let held = self.0.entry(page).or_insert_with(Partial::empty);
        held.bytes[span.clone()].copy_from_slice(from);
        held.present.insert(span);
    }

    /// Lays the held bytes over those that were read from memory.
    pub fn overlay(&self, page: u64, span: Range<usize>, into: &mut [u8]) {
        let Some(held) = self.0.get(&page) else { return };
        for (at, byte) in span.zip(into) {
            if held.present.0[at / 64] >> (at % 64) & 1 == 1 {
                *byte = held.bytes[at];
            }
        }
    }

    pub fn publish(&mut self, range: &Range<u64>) {
        let flush = |&page: &u64, held: &mut Box<Partial>| {
            let span =
                range.start.saturating_sub(page) as usize..PAGE.min(range.end - page) as usize;
            let chosen = held.present.and(&Bitmap::of(span));
            for run in chosen.runs() {
                // SAFETY: held pages are discarded when their memory is freed.
                unsafe { write_host(page + run.start as u64, &held.bytes[run]) };
            }
            held.present = held.present.without(&chosen);
            held.present == Bitmap::EMPTY
        };
        self.0.extract_if(range.start / PAGE * PAGE..range.end, flush).for_each(drop);
    }

    pub fn discard(&mut self, range: &Range<u64>, is_gone: impl Fn(u64) -> bool) {
        self.0.extract_if(range.clone(), |&page, _| is_gone(page)).for_each(drop);
    }
}

/// What one GPU has read of the host's memory since it last acquired.
#[derive(Default)]
pub struct Copies {
    /// Those in the compute units' caches.
    near: BTreeMap<u64, Box<Partial>>,
    /// Those in L2.
    far: BTreeMap<u64, Box<Partial>>,
}

impl Copies {
    pub fn invalidate(&mut self, scope: Scope) {
        if scope >= Scope::Agent {
            self.near.clear();
        }
        if scope == Scope::System {
            self.far.clear();
        }
    }

    pub fn forget(&mut self, range: &Range<u64>) {
        for pages in [&mut self.near, &mut self.far] {
            pages.extract_if(range.clone(), |_, _| true).for_each(drop);
        }
    }

    /// Finds a byte that a dispatch would have read from a stale copy, and keeps what else it read.
    pub fn compare(
        &mut self,
        trace: &Trace,
        held: &Held,
        mut is_live: impl FnMut(u64) -> bool,
    ) -> Result<(), (u64, Grain)> {
        for marks in
            trace.pages().filter(|it| it.page.grain != Grain::Device && is_live(it.address))
        {
            let (page, grain) = (marks.page.host, marks.page.grain);
            let pages = if grain == Grain::Uncached { &mut self.near } else { &mut self.far };
            if marks.read == Bitmap::EMPTY && !pages.contains_key(&page) {
                continue;
            }
            let copy = pages.entry(page).or_insert_with(Partial::empty);
            let unpublished = held.0.get(&page).map_or(Bitmap::EMPTY, |held| held.present);
            let own = marks.written.or(&marks.atomic).or(&marks.published).or(&unpublished);
            copy.present = copy.present.without(&own);

            let mut now = [0; PAGE as usize];
            // SAFETY: the page is live.
            unsafe { read_host(page, &mut now) };
            let mut again = marks.read.and(&copy.present).runs().flatten();
            if let Some(at) = again.find(|&at| copy.bytes[at] != now[at]) {
                return Err((page + at as u64, grain));
            }
            // Fine-grained memory promises that neighbours in a line do not disturb each other.
            let cached = if grain == Grain::Fine { marks.read } else { marks.read.whole_lines() };
            let new = cached.without(&own).without(&copy.present);
            new.runs().for_each(|run| copy.bytes[run.clone()].copy_from_slice(&now[run]));
            copy.present = copy.present.or(&new);
        }
        Ok(())
    }
}
