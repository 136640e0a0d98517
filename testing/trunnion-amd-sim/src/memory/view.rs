//! Memory as a running dispatch sees it, and the trace that the dispatch leaves.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

use trunnion_amd_isa::{Caching, Fault, Memory as _, Outcome, Refusal, lanes_of};

use super::allocations::Page;
use super::bitmap::Bitmap;
use super::ledger::Footprint;
use super::{Grain, Memory, PAGE, by_page, read_host, write_host};
use crate::clock;

/// What a dispatch did to one page.
pub struct Marks {
    pub page: Page,
    /// An address that it was reached through.
    pub address: u64,
    /// Read through a cache, and not written by the dispatch before.
    pub read: Bitmap,
    pub written: Bitmap,
    /// Written by atomics and by volatile stores.
    pub atomic: Bitmap,
    /// Written, and then shown to everyone by the kernel's own release.
    pub published: Bitmap,
}

#[derive(Default)]
pub struct Trace {
    marks: Vec<Marks>,
    /// Indices into `marks`, by the pages' host addresses.
    index: BTreeMap<u64, usize>,
    /// Those of them that the kernel's next release would publish.
    unreleased: Vec<usize>,
    /// The kernel synchronises by itself, so its later reads are its own business.
    has_acquired: bool,
}

impl Trace {
    pub fn pages(&self) -> impl Iterator<Item = &Marks> {
        self.index.values().map(|&index| &self.marks[index])
    }

    pub fn footprint(&self) -> Footprint {
        let ranges = |pick: fn(&Marks) -> &Bitmap| {
            let mut ranges: Vec<Range<u64>> = Vec::new();
            for marks in self.pages() {
                for run in pick(marks).runs() {
                    let [start, end] = [run.start, run.end].map(|at| marks.page.host + at as u64);
                    match ranges.last_mut() {
                        Some(last) if last.end == start => last.end = end,
                        _ => ranges.push(start..end),
                    }
                }
            }
            ranges
        };
        [ranges(|it| &it.read), ranges(|it| &it.written), ranges(|it| &it.atomic)]
    }
}

#[derive(Clone, Copy)]
struct Translation {
    /// The GPU address, divided by the size of a page.
    number: u64,
    page: Page,
    marks: usize,
}

/// It lasts for one slice, during which no page table changes.
pub struct View<'a> {
    gpu: usize,
    memory: &'a mut Memory,
    trace: &'a mut Trace,
    recent: [Translation; 256],
}

impl<'a> View<'a> {
    pub fn new(gpu: usize, memory: &'a mut Memory, trace: &'a mut Trace) -> Self {
        let page = Page { host: 0, grain: Grain::Device, is_writable: false };
        Self { gpu, memory, trace, recent: [Translation { number: u64::MAX, page, marks: 0 }; _] }
    }

    #[inline(always)]
    fn translate(&mut self, address: u64) -> Outcome<Translation> {
        // Allocations are aligned alike, so their first pages would share a slot.
        let slot = ((address / PAGE) ^ address >> 20) as usize % self.recent.len();
        if self.recent[slot].number != address / PAGE {
            self.recent[slot] = self.walk(address)?;
        }
        Ok(self.recent[slot])
    }

    #[cold]
    fn walk(&mut self, address: u64) -> Outcome<Translation> {
        let (page, all) = (self.memory.allocations.page(self.gpu, address)?, &mut self.trace.marks);
        let marks = *self.trace.index.entry(page.host).or_insert_with(|| {
            let [read, written, atomic, published] = [Bitmap::EMPTY; 4];
            all.push(Marks { page, address, read, written, atomic, published });
            all.len() - 1
        });
        Ok(Translation { number: address / PAGE, page, marks })
    }

    fn writable(&mut self, address: u64) -> Outcome<Translation> {
        let found = self.translate(address)?;
        if found.page.is_writable {
            Ok(found)
        } else {
            Err(Fault::Page(address, Refusal::ReadOnly).into())
        }
    }

    /// Most of a model's time goes here, so an ordinary read inside one line of VRAM has a short way.
    fn gather_sized<const N: usize>(
        &mut self,
        addresses: &[u64; 64],
        lanes: u64,
        into: &mut [u8],
        caching: Caching,
    ) -> Outcome {
        let into: &mut [[u8; N]] = &mut into.as_chunks_mut().0[..64];
        let is_traced = caching == Caching::Cached && !self.trace.has_acquired;
        for lane in lanes_of(lanes) {
            let (address, into) = (addresses[lane % 64], &mut into[lane % 64]);
            let (Translation { page, marks, .. }, offset) =
                (self.translate(address)?, address % PAGE);
            if !is_traced || page.grain != Grain::Device || offset as usize % 64 + N > 64 {
                self.read(address, into, caching)?;
                continue;
            }
            // SAFETY: the line is inside a page that is mapped.
            unsafe { read_host(page.host + offset, into) };
            let (Marks { read, written, .. }, word) =
                (&mut self.trace.marks[marks], offset as usize / 64);
            read.0[word] |= ((1 << N) - 1) << (offset % 64) & !written.0[word];
        }
        Ok(())
    }

    /// Prepares for a write that bypasses the caches, and returns its host address.
    fn write_through(&mut self, address: u64, len: usize) -> Outcome<u64> {
        let Translation { page, marks, .. } = self.writable(address)?;
        self.trace.marks[marks].atomic.insert(span(address, len));
        let host = page.host + address % PAGE;
        if page.grain != Grain::Device {
            self.memory.held.publish(&(host..host + len as u64));
        }
        Ok(host)
    }
}

fn span(address: u64, len: usize) -> Range<usize> {
    let start = (address % PAGE) as usize;
    start..start + len
}

impl trunnion_amd_isa::Memory for View<'_> {
    fn fetch(&mut self, address: u64) -> Outcome<u32> {
        let mut word = [0; 4];
        self.memory.allocations.execute(self.gpu, address)?;
        self.memory.allocations.read(self.gpu, address, &mut word)?;
        Ok(u32::from_le_bytes(word))
    }

    #[inline(never)]
    fn read(&mut self, address: u64, into: &mut [u8], caching: Caching) -> Outcome {
        for (address, part) in by_page(address, into.len()) {
            let (Translation { page, marks, .. }, into) =
                (self.translate(address)?, &mut into[part]);
            let span = span(address, into.len());
            // SAFETY: the span is inside a page that is mapped.
            unsafe { read_host(page.host + span.start as u64, into) };
            if page.grain != Grain::Device {
                self.memory.held.overlay(page.host, span.clone(), into);
            }
            if caching == Caching::Cached && !self.trace.has_acquired {
                let Marks { read, written, .. } = &mut self.trace.marks[marks];
                Bitmap::words(span)
                    .for_each(|(word, bits)| read.0[word] |= bits & !written.0[word]);
            } else if caching == Caching::Coherent && page.grain != Grain::Device {
                // It may be waiting for the host to answer a relaxed atomic store, which on gfx1100
                // looks like any other.
                self.release();
            }
        }
        Ok(())
    }

    fn gather(
        &mut self,
        addresses: &[u64; 64],
        lanes: u64,
        into: &mut [u8],
        caching: Caching,
    ) -> Outcome {
        match into.len() / 64 {
            2 => self.gather_sized::<2>(addresses, lanes, into, caching),
            4 => self.gather_sized::<4>(addresses, lanes, into, caching),
            8 => self.gather_sized::<8>(addresses, lanes, into, caching),
            16 => self.gather_sized::<16>(addresses, lanes, into, caching),
            size => lanes_of(lanes).try_for_each(|lane| {
                self.read(addresses[lane], &mut into[size * lane..][..size], caching)
            }),
        }
    }

    fn write(&mut self, address: u64, from: &[u8], caching: Caching) -> Outcome {
        for (address, part) in by_page(address, from.len()) {
            let from = &from[part];
            if caching == Caching::Coherent {
                // SAFETY: the bytes are inside a page that is mapped.
                unsafe { write_host(self.write_through(address, from.len())?, from) };
                continue;
            }
            let (Translation { page, marks, .. }, span) =
                (self.writable(address)?, span(address, from.len()));
            self.trace.marks[marks].written.insert(span.clone());
            if matches!(page.grain, Grain::Fine | Grain::Uncached)
                && self.trace.unreleased.last() != Some(&marks)
            {
                self.trace.unreleased.push(marks);
            }
            match page.grain {
                Grain::Coarse | Grain::Fine => self.memory.held.write(page.host, span, from),
                // SAFETY: the span is inside a page that is mapped.
                _ => unsafe { write_host(page.host + span.start as u64, from) },
            }
        }
        Ok(())
    }

    fn update(&mut self, address: u64, bytes: usize, change: &dyn Fn(u64) -> u64) -> Outcome<u64> {
        assert!(address.is_multiple_of(bytes as u64));
        let host = self.write_through(address, bytes)?;
        // SAFETY: it is mapped and aligned.
        Ok(unsafe {
            match bytes {
                8 => AtomicU64::from_ptr(host as _).update(SeqCst, SeqCst, change),
                _ => AtomicU32::from_ptr(host as _)
                    .update(SeqCst, SeqCst, |old| change(old.into()) as u32)
                    .into(),
            }
        })
    }

    fn acquire(&mut self) {
        self.trace.has_acquired = true;
    }

    fn release(&mut self) {
        for index in self.trace.unreleased.drain(..) {
            let marks = &mut self.trace.marks[index];
            for run in marks.written.runs() {
                let [start, end] = [run.start, run.end].map(|at| marks.page.host + at as u64);
                self.memory.held.publish(&(start..end));
            }
            marks.published =
                marks.published.or(&std::mem::replace(&mut marks.written, Bitmap::EMPTY));
        }
    }

    fn clock(&self) -> u64 {
        clock::ticks(self.gpu)
    }
}
