//! A command buffer as ready packets and kernarg templates, and its replay.

use std::ops::Range;
use std::ptr;
use std::sync::Arc;
use std::time::Instant;

use trunnion_hal::Result;
use trunnion_hal::backend::{Address, BackendCommandBuffer, Progress, Ticket, Timer};

use super::hsa::Signal;
use super::memory::Memory;
use super::packet::{Header, Packet};
use super::queue::Queue;

#[derive(Clone, Default)]
pub(super) struct Plan {
    pub(super) packets: Vec<Packet>,
    /// Together they hold all the packets, in order.
    pub(super) blocks: Vec<Block>,
    /// The arguments that each replay needs a copy of.
    pub(super) template: Vec<u8>,
    pub(super) template_alignment: usize,
    pub(super) bindings: Vec<BindingPatch>,
    pub(super) indirects: Vec<IndirectPatch>,
    /// The packet of each of the program's dispatches.
    pub(super) dispatches: Vec<usize>,
}

/// Packets that go into the ring together.
#[derive(Clone)]
pub(super) struct Block {
    pub(super) packets: Range<usize>,
    /// Whether their `kernargs` are offsets in the template, and not addresses.
    pub(super) is_templated: bool,
}

/// A pointer in the template that comes from the dense table.
#[derive(Clone, Copy)]
pub(super) struct BindingPatch {
    pub(super) at: usize,
    pub(super) entry: u32,
    pub(super) offset: Address,
}

/// The arguments of `start_indirect` that depend on where a replay lies.
#[derive(Clone, Copy)]
pub(super) struct IndirectPatch {
    /// The place of the pointer to a packet, and which packet that is.
    pub(super) packet: (usize, usize),
    /// The place of the pointer to that packet's hidden counts, and their place in the template.
    pub(super) block_counts: Option<(usize, usize)>,
}

impl Plan {
    /// Ends the plan with a packet that completes last, and then tells the host through `signal`.
    /// The last dispatch serves, if it runs alone and has no signal yet.
    pub(super) fn close(&mut self, signal: u64) {
        let serves = |last: &&mut Packet| last.header.is_after_all() && last.completion_signal == 0;
        if let Some(last) = self.packets.last_mut().filter(serves) {
            (last.header, last.completion_signal) = (last.header.releasing_to_host(), signal);
            return;
        }
        let (header, index) = (Header::BARRIER.releasing_to_host(), self.packets.len());
        self.packets.push(Packet { header, completion_signal: signal, ..Packet::default() });
        self.blocks.push(Block { packets: index..index + 1, is_templated: false });
    }

    /// Writes one replay's arguments. `place` gives the address that each packet will have.
    ///
    /// # Safety
    ///
    /// As many bytes as the template has can be written at `target`.
    pub(super) unsafe fn write_kernargs(
        &self,
        target: *mut u8,
        table: &[Address],
        place: impl Fn(usize) -> Address,
    ) {
        // SAFETY: each patch is at a pointer among a kernel's arguments, and so in the template.
        unsafe {
            ptr::copy_nonoverlapping(self.template.as_ptr(), target, self.template.len());
            let write = |at, address| target.add(at).cast::<Address>().write_unaligned(address);
            for patch in &self.bindings {
                write(patch.at, table[patch.entry as usize] + patch.offset);
            }
            for &IndirectPatch { packet: (at, packet), block_counts } in &self.indirects {
                write(at, place(packet));
                if let Some((at, counts)) = block_counts {
                    write(at, (target.addr() + counts) as Address);
                }
            }
        }
    }
}

pub(super) struct Replay {
    pub(super) plan: Plan,
    /// The arguments of the static blocks.
    pub(super) _published: Option<Memory>,
    pub(super) queue: Arc<Queue>,
}

impl BackendCommandBuffer for Replay {
    unsafe fn issue(&mut self, table: &[Address], ticket: Ticket) -> Result<Progress> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.queue.issue(&self.plan, table, ticket) }.map(|()| Progress::Running)
    }

    unsafe fn issue_timed(&mut self, table: &[Address], ticket: Ticket) -> Result<Box<dyn Timer>> {
        let (queue, mut plan, mut signals) = (self.queue.clone(), self.plan.clone(), Vec::new());
        for &packet in &self.plan.dispatches {
            let signal = queue.system.hsa.signal(1, false)?;
            plan.packets[packet].completion_signal = signal.raw().handle;
            signals.push(signal);
        }
        if plan.dispatches.last() == Some(&(plan.packets.len() - 1)) {
            plan.close(queue.signal.raw().handle);
        }
        // SAFETY: the caller's promise is the same, and covers the signals.
        unsafe { queue.issue(&plan, table, ticket) }?;
        Ok(Box::new(Stamps { signals, queue }))
    }
}

/// The signals on which the GPU stamps each dispatch's times.
struct Stamps {
    signals: Vec<Signal>,
    queue: Arc<Queue>,
}

impl Timer for Stamps {
    fn read(&self) -> Result<Vec<Range<Instant>>> {
        self.queue.system.clock.times(self.queue.gpu().agent, &self.signals)
    }
}
