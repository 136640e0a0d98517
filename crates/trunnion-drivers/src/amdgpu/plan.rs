//! A command buffer encoded as AQL packets and a kernarg template, and its replay.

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
    /// Consecutive ranges that cover all of `packets`.
    pub(super) blocks: Vec<Block>,
    /// The kernel arguments that each replay copies and patches.
    pub(super) template: Vec<u8>,
    pub(super) template_alignment: usize,
    pub(super) bindings: Vec<BindingPatch>,
    pub(super) indirects: Vec<IndirectPatch>,
    /// For each dispatch of the program, the index of its packet.
    pub(super) dispatches: Vec<usize>,
}

/// Packets that are written to the ring together, with one doorbell: those of one block of the
/// command buffer, or a closing barrier.
#[derive(Clone)]
pub(super) struct Block {
    pub(super) packets: Range<usize>,
    /// Whether the packets' `kernargs` are offsets in the template instead of addresses.
    pub(super) is_templated: bool,
}

/// A pointer in the template that each replay computes from the dense table.
#[derive(Clone, Copy)]
pub(super) struct BindingPatch {
    /// The pointer's offset in the template.
    pub(super) at: usize,
    /// The index in the dense table of the buffer's address.
    pub(super) entry: u32,
    /// The binding's offset in that buffer.
    pub(super) offset: Address,
}

/// The arguments of the built-in kernel `start_indirect` that depend on where a replay's packets
/// and arguments are. That kernel fills in the packet of an indirect dispatch.
#[derive(Clone, Copy)]
pub(super) struct IndirectPatch {
    /// The template offset of the `packet` argument, and the index of the packet that it points to.
    pub(super) packet: (usize, usize),
    /// The template offsets of the `block_counts` argument and of the hidden counts that it points
    /// to.
    pub(super) block_counts: Option<(usize, usize)>,
}

impl Plan {
    /// Ends the plan with a packet that completes last and then decrements `signal`. The last
    /// packet is used if it has the barrier bit and no signal yet; otherwise a barrier packet is
    /// added.
    pub(super) fn close(&mut self, signal: u64) {
        let can_signal =
            |last: &&mut Packet| last.header.has_barrier() && last.completion_signal == 0;
        if let Some(last) = self.packets.last_mut().filter(can_signal) {
            (last.header, last.completion_signal) = (last.header.releasing_to_host(), signal);
            return;
        }
        let header = Header::BARRIER.releasing_to_host();
        let index = self.packets.len();
        self.packets.push(Packet { header, completion_signal: signal, ..Packet::default() });
        self.blocks.push(Block { packets: index..index + 1, is_templated: false });
    }

    /// Writes one replay's arguments. `packet_address` maps a packet's index to its address in the
    /// ring.
    ///
    /// # Safety
    ///
    /// `target` must be valid for writes of the template's length.
    pub(super) unsafe fn write_kernargs(
        &self,
        target: *mut u8,
        table: &[Address],
        packet_address: impl Fn(usize) -> Address,
    ) {
        // SAFETY: the caller guarantees room for the template, and each patch is the offset of a
        // pointer argument within the template.
        unsafe {
            ptr::copy_nonoverlapping(self.template.as_ptr(), target, self.template.len());
            let write = |at, address| target.add(at).cast::<Address>().write_unaligned(address);
            for patch in &self.bindings {
                write(patch.at, table[patch.entry as usize] + patch.offset);
            }
            for &IndirectPatch { packet: (at, packet), block_counts } in &self.indirects {
                write(at, packet_address(packet));
                if let Some((at, counts)) = block_counts {
                    write(at, (target.addr() + counts) as Address);
                }
            }
        }
    }
}

pub(super) struct Replay {
    pub(super) plan: Plan,
    /// Keeps the arguments of the blocks that are not templated alive, since their packets point to
    /// this memory.
    pub(super) _published: Option<Memory>,
    pub(super) queue: Arc<Queue>,
}

impl BackendCommandBuffer for Replay {
    unsafe fn issue(&mut self, table: &[Address], ticket: Ticket) -> Result<Progress> {
        // SAFETY: the caller meets the requirements of `issue`, and the plan was encoded for this
        // queue.
        unsafe { self.queue.issue(&self.plan, table, ticket) }.map(|()| Progress::Running)
    }

    unsafe fn issue_timed(&mut self, table: &[Address], ticket: Ticket) -> Result<Box<dyn Timer>> {
        let queue = self.queue.clone();
        let mut plan = self.plan.clone();
        let mut signals = Vec::new();
        for &packet in &self.plan.dispatches {
            let signal = queue.system.hsa.signal(1, false)?;
            plan.packets[packet].completion_signal = signal.raw().handle;
            signals.push(signal);
        }
        // If the last packet is a dispatch, its timing signal has replaced the queue's signal.
        if plan.dispatches.last() == Some(&(plan.packets.len() - 1)) {
            plan.close(queue.signal.raw().handle);
        }
        // SAFETY: the caller meets the requirements of `issue_timed`, which include keeping the
        // returned timer, and so the signals, until the work completes.
        unsafe { queue.issue(&plan, table, ticket) }?;
        Ok(Box::new(DispatchTimer { signals, queue }))
    }
}

/// The completion signals, in which the GPU stores each dispatch's start and end time.
struct DispatchTimer {
    signals: Vec<Signal>,
    queue: Arc<Queue>,
}

impl Timer for DispatchTimer {
    fn read(&self) -> Result<Vec<Range<Instant>>> {
        self.queue.system.clock.times(self.queue.gpu().agent, &self.signals)
    }
}
