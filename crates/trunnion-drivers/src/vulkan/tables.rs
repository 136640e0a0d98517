//! Replays a program that is recorded once, whatever its buffers.
//!
//! A submission with new buffers writes its dense table to the next place of a ring, and starts with
//! a kernel that sets the arguments from there. That runs after all earlier submissions, so those in
//! flight keep the arguments that they had.

use std::sync::Arc;

use trunnion_hal::Result;
use trunnion_hal::backend::{Address, Ticket};

use super::encode::{Setting, record};
use super::library::Helper;
use super::plan::{Call, Plan};
use super::queue::{Commands, Queue};
use super::scratch::Lease;

/// With this many tables in flight, the next submission that has a new one waits for the oldest.
const TABLE_COUNT: usize = 64;

/// The threads in a workgroup of `library/resolve.comp`.
const RESOLVE_THREADS: usize = 64;

pub(super) struct Tables {
    /// Gives the device the arguments of the first submission, and all that the ring needs.
    set_up: Commands,
    is_set_up: bool,
    work: Commands,
    /// The table that the arguments will have followed when the latest submission starts.
    latest: Vec<Address>,
    ring: Option<Ring>,
}

struct Ring {
    resolve: Commands,
    tables: Lease,
    /// The last ticket that read each table.
    readers: [Ticket; TABLE_COUNT],
    /// The device keeps the same count.
    turn: usize,
    patches: Lease,
    plan: Plan,
}

impl Tables {
    /// Records a plan whose steps are all kernels that take addresses.
    pub(super) fn new(queue: &Arc<Queue>, plan: &mut Plan, table: &[Address]) -> Result<Self> {
        plan.resolve(table);
        let patches: Vec<_> = (plan.patches.iter())
            .map(|&(at, operand)| {
                let [low, high] = bytemuck::cast(operand.offset);
                [low, high, operand.entry.unwrap_or(0), (at / size_of::<Address>()) as u32, 0, 0]
            })
            .collect();
        let ring = match &plan.block {
            Some(block) if !patches.is_empty() => {
                Some(Ring::new(queue, block, plan.arguments.len(), &patches, table.len())?)
            }
            _ => None,
        };
        let of_ring = ring.iter().flat_map(|ring| {
            ring.plan.upload().chain([(ring.patches.address, bytemuck::cast_slice(&patches))])
        });
        let (set_up, work) = (queue.commands()?, queue.commands()?);
        // SAFETY: the command buffers are new.
        unsafe {
            record(&set_up, false, |to| to.upload(plan.upload().chain(of_ring)))?;
            record(&work, true, |to| to.submission(plan, Setting::default()))?;
        }
        Ok(Self { set_up, is_set_up: false, work, latest: table.into(), ring })
    }

    /// # Safety
    ///
    /// As for [`issue`](trunnion_hal::backend::BackendCommandBuffer::issue), and the plan stays
    /// too. Until a call has succeeded, the table is the one that this was made with.
    pub(super) unsafe fn issue(&mut self, table: &[Address], ticket: Ticket) -> Result<()> {
        let Commands { raw: work, queue } = &self.work;
        // SAFETY: in each case, the arguments follow `table` by the time that the work starts.
        let submit = |all: &[_]| unsafe { queue.submit(all, ticket) };
        match &mut self.ring {
            _ if !self.is_set_up => {
                submit(&[self.set_up.raw, *work])?;
                self.is_set_up = true;
            }
            Some(ring) if self.latest != table => {
                if ring.readers[ring.turn] > 0 {
                    queue.wait(ring.readers[ring.turn], None)?;
                }
                let len = size_of_val(table);
                let place = ring.tables.host(ring.turn * len, len).cast().as_ptr();
                // SAFETY: the place is aligned, and the last work that read it is over.
                unsafe { table.as_ptr().copy_to_nonoverlapping(place, table.len()) };
                submit(&[ring.resolve.raw, *work])?;
                ring.readers[ring.turn] = ticket;
                ring.turn = (ring.turn + 1) % TABLE_COUNT;
                self.latest.copy_from_slice(table);
            }
            _ => submit(&[*work])?,
        }
        Ok(())
    }
}

impl Ring {
    fn new(
        queue: &Arc<Queue>,
        block: &Lease,
        block_len: usize,
        all: &[[u32; 6]],
        table_len: usize,
    ) -> Result<Self> {
        let ring_len = TABLE_COUNT * table_len * size_of::<Address>();
        let patches = queue.device_scratch.lend(size_of_val(all))?;
        let tables = queue.host_scratch.lend(ring_len)?;
        let call = Call::new(
            &[
                patches.part(0, size_of_val(all)),
                tables.part(0, ring_len),
                block.part(0, block_len),
            ],
            &[table_len as u32, TABLE_COUNT as u32],
        );
        let groups = all.len().div_ceil(RESOLVE_THREADS) as u32;
        let (plan, resolve) =
            (Plan::of_helper(queue, Helper::Resolve, groups, call)?, queue.commands()?);
        // SAFETY: the command buffer is new.
        unsafe { record(&resolve, true, |to| to.prelude(&plan)) }?;
        Ok(Self { resolve, tables, readers: [0; _], turn: 0, patches, plan })
    }
}
