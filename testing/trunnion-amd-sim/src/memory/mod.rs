//! Memory, and the rules by which one agent's writes reach another.
//!
//! Dispatches run on one coherent copy of memory, and record a trace of the bytes that they access.
//! [`hazards`] checks the traces against each other. Host accesses cannot be traced, so
//! [`host_cache`] models the caches between the host and the GPUs, and [`bar`] the host's writes to
//! VRAM.

mod allocations;
pub mod backing;
mod bar;
mod bitmap;
pub mod hazards;
mod host_cache;
pub mod view;

use std::ops::Range;

pub use allocations::Allocations;
use hazards::{HazardTracker, PacketId};
use host_cache::{PendingWrites, ReadCache};
use view::Trace;

use crate::kfd::KfdResult;
use crate::settings::MAX_NODES;

const PAGE: u64 = 4096;

/// The kinds of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryKind {
    /// VRAM.
    Device,
    /// The host's coarse-grained pool, and host memory that has been locked (pinned).
    Coarse,
    /// The host's fine-grained pool.
    Fine,
    /// The kernarg pool, where ROCr also keeps rings and signals. It bypasses the L2 cache.
    Uncached,
}

/// The scope of a memory fence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    None,
    Agent,
    System,
}

#[derive(Default)]
pub struct Memory {
    pub allocations: Allocations,
    pub hazards: HazardTracker,
    pending_writes: PendingWrites,
    read_caches: [ReadCache; MAX_NODES],
    /// Whether the interpreters' decoded instructions may be out of date.
    pub code_has_changed: bool,
}

impl Memory {
    pub fn free(&mut self, handle: u64) -> KfdResult {
        let freed = self.allocations.remove(handle)?;
        let range = freed.backing.range();
        self.code_has_changed |= freed.was_executed;
        self.hazards.remove_range(&range);
        self.read_caches.iter_mut().for_each(|cache| cache.remove_range(&range));
        self.pending_writes.discard(&range, |page| self.allocations.gpu_address(page).is_none());
        Ok(())
    }

    pub fn acquire(&mut self, packet: PacketId, scope: Scope) {
        self.hazards.acquire(packet, scope);
        self.read_caches[packet.gpu].invalidate(scope);
    }

    /// Checks a finished dispatch's accesses. The error describes the rule that the dispatch broke.
    pub fn check(&mut self, packet: PacketId, trace: Trace) -> Result<(), String> {
        let at = |host| self.allocations.gpu_address(host).unwrap_or(0);
        if let Err(conflict) = self.hazards.check_dispatch(packet, trace.footprint()) {
            return Err(conflict.describe(at(conflict.host)));
        }
        self.check_flushes(packet.gpu, &trace)?;
        // Skip memory that was freed while the dispatch ran, which can no longer be read.
        let is_live = |address| self.allocations.page(packet.gpu, address).is_ok();
        let Err((host, kind)) = self.read_caches[packet.gpu].check_for_stale_reads(
            &trace,
            &self.pending_writes,
            is_live,
        ) else {
            return Ok(());
        };
        let scope = if kind == MemoryKind::Uncached { "an agent" } else { "a system" };
        Err(format!(
            "missing acquire: the dispatch read {:#x}, which the host has changed since this GPU \
             cached it, without {scope}-scope acquire in between",
            self.allocations.gpu_address(host).unwrap_or(0)
        ))
    }

    /// Checks that a dispatch read nothing that the host has written to VRAM and not flushed.
    fn check_flushes(&mut self, gpu: usize, trace: &Trace) -> Result<(), String> {
        self.allocations.poll_flush_registers();
        for accesses in trace.pages().filter(|accesses| accesses.page.flushed.is_some()) {
            // ROCr flushes a code object by reading it back, which cannot be observed.
            if !self.allocations.is_data(gpu, accesses.address) {
                continue;
            }
            // The allocation may have been replaced while the dispatch ran.
            if self.allocations.page(gpu, accesses.address).ok() != Some(accesses.page) {
                continue;
            }
            // SAFETY: the page was just found in the page tables.
            if let Some(offset) = unsafe { bar::first_unflushed_read(accesses) } {
                return Err(format!(
                    "missing flush: the dispatch read {:#x}, which the host has written through \
                     the BAR, without an HDP flush in between",
                    accesses.address / PAGE * PAGE + offset as u64
                ));
            }
        }
        Ok(())
    }

    /// Completes a packet of any type. `signals` is whether the packet has a completion signal.
    pub fn complete(&mut self, packet: PacketId, release: Scope, signals: bool) {
        self.hazards
            .complete(packet, release, signals, |written| self.pending_writes.publish(written));
    }
}

/// Splits an access at page boundaries. Yields each part's address and its range in the data.
fn by_page(address: u64, len: usize) -> impl Iterator<Item = (u64, Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let at = address.wrapping_add(done as u64);
        let start = done;
        done = len.min(start + (PAGE - at % PAGE) as usize);
        (start < len).then_some((at, start..done))
    })
}

/// # Safety
///
/// `into.len()` bytes at the address `host` must be mapped and readable.
#[inline(always)]
unsafe fn read_host(host: u64, into: &mut [u8]) {
    // SAFETY: the caller guarantees that the source is mapped, and `into` is an exclusive borrow,
    // so the two do not overlap.
    unsafe { std::ptr::copy_nonoverlapping(host as *const u8, into.as_mut_ptr(), into.len()) };
}

/// # Safety
///
/// `from.len()` bytes at the address `host` must be mapped and writable.
#[inline(always)]
unsafe fn write_host(host: u64, from: &[u8]) {
    // SAFETY: the caller guarantees that the destination is mapped, and `from` is the simulator's
    // own buffer, so the two do not overlap.
    unsafe { std::ptr::copy_nonoverlapping(from.as_ptr(), host as *mut u8, from.len()) };
}
