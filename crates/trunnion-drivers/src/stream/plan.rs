//! Rebinds a reusable program to new buffers, by the strategy that is cheapest for the change.
//!
//! | the buffers | the strategy |
//! | --- | --- |
//! | change for few nodes | those nodes are updated, or [launched directly](super::immutable) |
//! | alternate between two sets | each set has a graph |
//! | keep changing for many nodes | the kernels read a [`PublishedTable`] table |

use trunnion_hal::Result;
use trunnion_hal::backend::{Address, Program};

use super::published::PublishedTable;
use super::queue::Queue;
use super::segments::Segments;
use super::vendor::Vendor;

/// Updating fewer nodes than this costs about as much as the other strategies do.
const MANY_NODES: usize = 16;

/// A kernel that reads the table is slower unless it starts early. So after this many replays with
/// the same buffers, the nodes go back to holding the addresses themselves.
const STABLE_REPLAYS: u32 = 64;

/// A program's table in device memory, which its plans share. The outer `None` means that creating
/// it has not been attempted, and the inner `None` that the attempt failed.
pub(super) type LazyTable<V> = Option<Option<PublishedTable<V>>>;

/// A program's graphs, and the addresses that they currently use.
pub(super) struct Plan<V: Vendor> {
    segments: Segments<V>,
    /// The addresses that the nodes hold, except for the stale nodes.
    table: Vec<Address>,
    /// The addresses before the last change.
    previous: Vec<Address>,
    /// Whether the last change made at least [`MANY_NODES`] nodes stale.
    was_large_change: bool,
    replays_since_change: u32,
    reads_table: bool,
}

impl<V: Vendor> Plan<V> {
    /// # Safety
    ///
    /// The program must outlive the plan.
    pub(super) unsafe fn new(
        queue: &Queue<V>,
        program: &Program,
        table: &[Address],
    ) -> Result<Self> {
        Ok(Self {
            // SAFETY: the caller guarantees that the program, and so its kernels, outlive the plan.
            segments: unsafe { Segments::new(queue, program, table) }?,
            table: table.into(),
            previous: table.into(),
            was_large_change: false,
            replays_since_change: 0,
            reads_table: false,
        })
    }

    /// Whether to replay `table` with the alternate plan: either that plan already has these
    /// addresses, or this plan would be returning to them after a large change.
    pub(super) fn should_use_alternate(&self, alternate: Option<&Self>, table: &[Address]) -> bool {
        let goes_back = || self.was_large_change && self.previous == table;
        (alternate.is_some_and(|alternate| alternate.table == table) || goes_back())
            && self.table != table
    }

    /// # Safety
    ///
    /// The plan and `published` must belong to `program`, and be kept until the work completes.
    /// Each command must be sound with `table`, and its memory must stay valid until then.
    pub(super) unsafe fn replay(
        &mut self,
        queue: &Queue<V>,
        program: &Program,
        table: &[Address],
        published: &mut LazyTable<V>,
    ) -> Result<()> {
        if self.table != table {
            self.change_table(queue, program, table, published);
        } else {
            self.replays_since_change = self.replays_since_change.saturating_add(1);
            if self.replays_since_change == STABLE_REPLAYS {
                self.set_reads_table(false, published);
            }
        }
        let mut published = published.iter_mut().flatten().find(|_| self.reads_table);
        // SAFETY: the caller guarantees the commands and the lifetimes. A node was marked stale if
        // its addresses changed and it does not read the table, or if it started or stopped reading
        // the table.
        unsafe {
            if let Some(published) = &mut published {
                published.publish(queue, table)?;
            }
            self.segments.run(queue, program, table, published.as_deref())
        }
    }

    fn change_table(
        &mut self,
        queue: &Queue<V>,
        program: &Program,
        table: &[Address],
        published: &mut LazyTable<V>,
    ) {
        std::mem::swap(&mut self.table, &mut self.previous);
        self.table.copy_from_slice(table);
        let in_use = published.iter().flatten().find(|_| self.reads_table);
        for entry in (0..table.len()).filter(|&entry| self.previous[entry] != table[entry]) {
            let users = in_use.map_or(program.users(entry), |it| &it.other_users[entry]);
            self.segments.mark_stale(users);
        }
        let is_large = self.segments.stale_nodes() >= MANY_NODES;
        let keeps_changing = self.was_large_change && self.replays_since_change < STABLE_REPLAYS;
        (self.was_large_change, self.replays_since_change) = (is_large, 0);
        if is_large && keeps_changing && !self.reads_table && queue.gpu.rewrites().read_table {
            published.get_or_insert_with(|| PublishedTable::new(queue, program));
            self.set_reads_table(true, published);
        }
    }

    fn set_reads_table(&mut self, reads_table: bool, published: &LazyTable<V>) {
        if let Some(Some(published)) = published
            && self.reads_table != reads_table
        {
            published.table_kernels().for_each(|command| self.segments.mark_stale(&[command]));
            (self.reads_table, self.was_large_change) = (reads_table, false);
        }
    }
}
