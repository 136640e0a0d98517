//! Memory, and the rules by which one agent's writes reach another.
//!
//! Dispatches run on one coherent copy of memory, and leave a trace of the bytes they touched. The
//! [`ledger`] checks those traces against each other. The host leaves no trace, so [`host`] models
//! the caches between it and the GPUs.

mod allocations;
pub mod backing;
mod bitmap;
mod host;
pub mod ledger;
pub mod view;

use std::ops::Range;

pub use allocations::Allocations;
use host::{Copies, Held};
use ledger::{Ledger, PacketId};
use view::Trace;

use crate::kfd::Answer;
use crate::settings::MOST_NODES;

const PAGE: u64 = 4096;

/// The kinds of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grain {
    Device,
    /// The host's coarse-grained pool, and memory that it has locked.
    Coarse,
    Fine,
    /// The kernarg pool, where ROCr also keeps rings and signals. It bypasses the L2 cache.
    Uncached,
}

/// How far a fence reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    None,
    Agent,
    System,
}

#[derive(Default)]
pub struct Memory {
    pub allocations: Allocations,
    pub ledger: Ledger,
    held: Held,
    copies: [Copies; MOST_NODES],
    /// Decoded instructions may be out of date.
    pub code_has_changed: bool,
}

impl Memory {
    pub fn free(&mut self, handle: u64) -> Answer {
        let freed = self.allocations.remove(handle)?;
        let range = freed.backing.range();
        self.code_has_changed |= freed.has_run;
        self.ledger.forget(&range);
        self.copies.iter_mut().for_each(|copies| copies.forget(&range));
        self.held.discard(&range, |page| self.allocations.gpu_address(page).is_none());
        Ok(())
    }

    pub fn acquire(&mut self, packet: PacketId, scope: Scope) {
        self.ledger.acquire(packet, scope);
        self.copies[packet.gpu].invalidate(scope);
    }

    /// Checks what a dispatch touched, and says which rule it broke.
    pub fn check(&mut self, packet: PacketId, trace: Trace) -> Result<(), String> {
        let at = |host| self.allocations.gpu_address(host).unwrap_or(0);
        if let Err(conflict) = self.ledger.finish(packet, trace.footprint()) {
            return Err(conflict.describe(at(conflict.host)));
        }
        // Memory that was freed while the dispatch ran can no longer be looked at.
        let is_live = |address| self.allocations.page(packet.gpu, address).is_ok();
        let Err((host, grain)) = self.copies[packet.gpu].compare(&trace, &self.held, is_live)
        else {
            return Ok(());
        };
        let scope = if grain == Grain::Uncached { "an agent" } else { "a system" };
        Err(format!(
            "missing acquire: it read {:#x}, which the host has changed since this GPU cached it, \
             without {scope}-scope acquire in between",
            self.allocations.gpu_address(host).unwrap_or(0)
        ))
    }

    /// The end of any packet: its release fence, and whether it then signals.
    pub fn complete(&mut self, packet: PacketId, release: Scope, signals: bool) {
        self.ledger.complete(packet, release, signals, |written| self.held.publish(written));
    }
}

/// Splits an access at page boundaries, into addresses and the parts of the data that go there.
fn by_page(address: u64, len: usize) -> impl Iterator<Item = (u64, Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let (at, start) = (address.wrapping_add(done as u64), done);
        done = len.min(start + (PAGE - at % PAGE) as usize);
        (start < len).then_some((at, start..done))
    })
}

/// # Safety
///
/// The bytes at `host` are mapped.
#[inline(always)]
unsafe fn read_host(host: u64, into: &mut [u8]) {
    // SAFETY: the caller's promise.
    unsafe { std::ptr::copy_nonoverlapping(host as *const u8, into.as_mut_ptr(), into.len()) };
}

/// # Safety
///
/// The bytes at `host` are mapped.
#[inline(always)]
unsafe fn write_host(host: u64, from: &[u8]) {
    // SAFETY: the caller's promise.
    unsafe { std::ptr::copy_nonoverlapping(from.as_ptr(), host as *mut u8, from.len()) };
}
