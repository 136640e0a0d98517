//! Memory as a running dispatch sees it, and the trace of the dispatch's accesses.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

use trunnion_amd_isa::{Caching, Fault, FaultResult, Memory as _, PageFaultReason, lanes_of};

use super::allocations::Page;
use super::bitmap::Bitmap;
use super::hazards::Footprint;
use super::{Memory, MemoryKind, PAGE, by_page, read_host};
use crate::clock;

/// The bytes of one page that a dispatch accessed.
pub struct PageAccesses {
    pub page: Page,
    /// A GPU address through which the dispatch reached the page.
    pub address: u64,
    /// Bytes read through a cache, except those that the dispatch had already written.
    pub read: Bitmap,
    pub written: Bitmap,
    /// Bytes written by atomics and by volatile stores.
    pub atomic: Bitmap,
    /// Bytes written, and then made visible to all agents by the kernel's own release fence.
    pub published: Bitmap,
}

#[derive(Default)]
pub struct Trace {
    accesses: Vec<PageAccesses>,
    /// Indices into `accesses`, keyed by the pages' host addresses.
    index: BTreeMap<u64, usize>,
    /// Indices into `accesses` of the pages that the kernel's next release would publish.
    unreleased: Vec<usize>,
    /// Whether the kernel has run an acquire fence. Such a kernel does its own synchronization, so
    /// its later reads are not traced.
    has_acquired: bool,
}

impl Trace {
    pub fn pages(&self) -> impl Iterator<Item = &PageAccesses> {
        self.index.values().map(|&index| &self.accesses[index])
    }

    pub fn footprint(&self) -> Footprint {
        let ranges = |pick: fn(&PageAccesses) -> &Bitmap| {
            let mut ranges: Vec<Range<u64>> = Vec::new();
            for accesses in self.pages() {
                for run in pick(accesses).runs() {
                    let [start, end] =
                        [run.start, run.end].map(|at| accesses.page.host + at as u64);
                    match ranges.last_mut() {
                        Some(last) if last.end == start => last.end = end,
                        _ => ranges.push(start..end),
                    }
                }
            }
            ranges
        };
        [
            ranges(|accesses| &accesses.read),
            ranges(|accesses| &accesses.written),
            ranges(|accesses| &accesses.atomic),
        ]
    }
}

#[derive(Clone, Copy)]
struct Translation {
    /// The GPU address, divided by the size of a page.
    number: u64,
    page: Page,
    /// The page's index in `Trace::accesses`.
    trace_index: usize,
}

/// A dispatch's view of memory for one slice of instructions. No page table changes during a slice,
/// so the TLB needs no invalidation.
pub struct View<'a> {
    gpu: usize,
    memory: &'a mut Memory,
    trace: &'a mut Trace,
    tlb: [Translation; 256],
}

impl<'a> View<'a> {
    pub fn new(gpu: usize, memory: &'a mut Memory, trace: &'a mut Trace) -> Self {
        let page = Page { host: 0, flushed: None, kind: MemoryKind::Device, is_writable: false };
        Self {
            gpu,
            memory,
            trace,
            tlb: [Translation { number: u64::MAX, page, trace_index: 0 }; _],
        }
    }

    #[inline(always)]
    fn translate(&mut self, address: u64) -> FaultResult<Translation> {
        // Mix in higher bits. Allocations have the same alignment, so their first pages would
        // otherwise all map to one slot.
        let slot = ((address / PAGE) ^ address >> 20) as usize % self.tlb.len();
        if self.tlb[slot].number != address / PAGE {
            self.tlb[slot] = self.walk(address)?;
        }
        Ok(self.tlb[slot])
    }

    #[cold]
    fn walk(&mut self, address: u64) -> FaultResult<Translation> {
        let page = self.memory.allocations.page(self.gpu, address)?;
        let all = &mut self.trace.accesses;
        let trace_index = *self.trace.index.entry(page.host).or_insert_with(|| {
            let [read, written, atomic, published] = [Bitmap::EMPTY; 4];
            all.push(PageAccesses { page, address, read, written, atomic, published });
            all.len() - 1
        });
        Ok(Translation { number: address / PAGE, page, trace_index })
    }

    fn writable(&mut self, address: u64) -> FaultResult<Translation> {
        let found = self.translate(address)?;
        if found.page.is_writable {
            Ok(found)
        } else {
            Err(Fault::Page(address, PageFaultReason::ReadOnly).into())
        }
    }

    /// Implements `gather` for `N` bytes a lane. Most of a model's run time is spent here, so a
    /// cached read within one cache line of VRAM has a fast path.
    fn gather_sized<const N: usize>(
        &mut self,
        addresses: &[u64; 64],
        lanes: u64,
        into: &mut [u8],
        caching: Caching,
    ) -> FaultResult {
        let into: &mut [[u8; N]] = &mut into.as_chunks_mut().0[..64];
        let is_traced = caching == Caching::Cached && !self.trace.has_acquired;
        for lane in lanes_of(lanes) {
            let address = addresses[lane % 64];
            let into = &mut into[lane % 64];
            let Translation { page, trace_index, .. } = self.translate(address)?;
            let offset = address % PAGE;
            if !is_traced || page.kind != MemoryKind::Device || offset as usize % 64 + N > 64 {
                self.read(address, into, caching)?;
                continue;
            }
            // SAFETY: the read stays inside one cache line, of a page that `translate` found
            // mapped.
            unsafe { read_host(page.host + offset, into) };
            let PageAccesses { read, written, .. } = &mut self.trace.accesses[trace_index];
            let word = offset as usize / 64;
            read.0[word] |= ((1 << N) - 1) << (offset % 64) & !written.0[word];
        }
        Ok(())
    }

    /// Prepares for a write that bypasses the caches, and returns its page.
    fn write_through(&mut self, address: u64, len: usize) -> FaultResult<Page> {
        let Translation { page, trace_index, .. } = self.writable(address)?;
        self.trace.accesses[trace_index].atomic.insert(span(address, len));
        let host = page.host + address % PAGE;
        if page.kind != MemoryKind::Device {
            self.memory.pending_writes.publish(&(host..host + len as u64));
        }
        Ok(page)
    }
}

fn span(address: u64, len: usize) -> Range<usize> {
    let start = (address % PAGE) as usize;
    start..start + len
}

impl trunnion_amd_isa::Memory for View<'_> {
    fn fetch(&mut self, address: u64) -> FaultResult<u32> {
        let mut word = [0; 4];
        self.memory.allocations.execute(self.gpu, address)?;
        self.memory.allocations.read(self.gpu, address, &mut word)?;
        Ok(u32::from_le_bytes(word))
    }

    #[inline(never)]
    fn read(&mut self, address: u64, into: &mut [u8], caching: Caching) -> FaultResult {
        for (address, part) in by_page(address, into.len()) {
            let Translation { page, trace_index, .. } = self.translate(address)?;
            let into = &mut into[part];
            let span = span(address, into.len());
            // SAFETY: `by_page` keeps the span inside one page, which `translate` found mapped.
            unsafe { read_host(page.host + span.start as u64, into) };
            if page.kind != MemoryKind::Device {
                self.memory.pending_writes.overlay(page.host, span.clone(), into);
            }
            if caching == Caching::Cached && !self.trace.has_acquired {
                let PageAccesses { read, written, .. } = &mut self.trace.accesses[trace_index];
                Bitmap::words(span)
                    .for_each(|(word, bits)| read.0[word] |= bits & !written.0[word]);
            } else if caching == Caching::Coherent && page.kind != MemoryKind::Device {
                // The kernel may be polling for the host's reply to a relaxed atomic store. On
                // gfx1100 such a store looks like an ordinary store, so publish the kernel's
                // writes.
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
    ) -> FaultResult {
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

    fn write(&mut self, address: u64, from: &[u8], caching: Caching) -> FaultResult {
        for (address, part) in by_page(address, from.len()) {
            let from = &from[part];
            if caching == Caching::Coherent {
                // SAFETY: `by_page` keeps the bytes inside one page, which `write_through` found
                // mapped and writable.
                unsafe { self.write_through(address, from.len())?.write(address % PAGE, from) };
                continue;
            }
            let Translation { page, trace_index, .. } = self.writable(address)?;
            let span = span(address, from.len());
            self.trace.accesses[trace_index].written.insert(span.clone());
            if matches!(page.kind, MemoryKind::Fine | MemoryKind::Uncached)
                && self.trace.unreleased.last() != Some(&trace_index)
            {
                self.trace.unreleased.push(trace_index);
            }
            match page.kind {
                MemoryKind::Coarse | MemoryKind::Fine => {
                    self.memory.pending_writes.write(page.host, span, from)
                }
                // SAFETY: `by_page` keeps the span inside one page, which `writable` found mapped
                // and writable.
                _ => unsafe { page.write(span.start as u64, from) },
            }
        }
        Ok(())
    }

    fn update(
        &mut self,
        address: u64,
        bytes: usize,
        change: &dyn Fn(u64) -> u64,
    ) -> FaultResult<u64> {
        assert!(address.is_multiple_of(bytes as u64));
        let page = self.write_through(address, bytes)?;
        let host = page.host + address % PAGE;
        // SAFETY: the assertion checked the alignment, and `write_through` found the page mapped
        // and writable.
        unsafe {
            let old = match bytes {
                8 => AtomicU64::from_ptr(host as _).update(SeqCst, SeqCst, change),
                _ => AtomicU32::from_ptr(host as _)
                    .update(SeqCst, SeqCst, |old| change(old.into()) as u32)
                    .into(),
            };
            page.write_flushed(address % PAGE, &change(old).to_le_bytes()[..bytes]);
            Ok(old)
        }
    }

    fn acquire(&mut self) {
        self.trace.has_acquired = true;
    }

    fn release(&mut self) {
        for index in self.trace.unreleased.drain(..) {
            let accesses = &mut self.trace.accesses[index];
            for run in accesses.written.runs() {
                let [start, end] = [run.start, run.end].map(|at| accesses.page.host + at as u64);
                self.memory.pending_writes.publish(&(start..end));
            }
            accesses.published =
                accesses.published.or(&std::mem::replace(&mut accesses.written, Bitmap::EMPTY));
        }
    }

    fn clock(&self) -> u64 {
        clock::ticks(self.gpu)
    }
}
