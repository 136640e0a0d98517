//! How a reusable program follows its buffers, by the route that is cheapest for what changes.
//!
//! | the buffers | the route |
//! | --- | --- |
//! | change for few nodes | those nodes are updated |
//! | are two sets that take turns | each set has a graph |
//! | keep changing for many nodes | the kernels read a [`Published`] table |

use trunnion_hal::Result;
use trunnion_hal::backend::{Address, Program};

use super::published::Published;
use super::queue::Queue;
use super::steps::Steps;
use super::vendor::Vendor;

/// To update fewer nodes than this costs about what another route does.
const MANY_NODES: usize = 16;

/// A kernel that reads the table is slower unless it starts early, so after this many replays with
/// the same buffers the nodes get their addresses back.
const SETTLED_REPLAYS: u32 = 64;

/// A program's table on the device, which is tried for once, when first wanted. Its plans share it.
pub(super) type LazyTable<V> = Option<Option<Published<V>>>;

pub(super) struct Plan<V: Vendor> {
    steps: Steps<V>,
    /// The addresses that the nodes have, but for the stale ones.
    table: Vec<Address>,
    /// Those that they had before, and whether many nodes were updated for the change.
    previous: Vec<Address>,
    was_large_change: bool,
    replays_since_change: u32,
    reads_table: bool,
}

impl<V: Vendor> Plan<V> {
    /// # Safety
    ///
    /// The program outlives the plan.
    pub(super) unsafe fn new(
        queue: &Queue<V>,
        program: &Program,
        table: &[Address],
    ) -> Result<Self> {
        Ok(Self {
            // SAFETY: the caller's promise is the same.
            steps: unsafe { Steps::new(queue, program, table) }?,
            table: table.into(),
            previous: table.into(),
            was_large_change: false,
            replays_since_change: 0,
            reads_table: false,
        })
    }

    /// Whether a table is better left to the twin: it has it, or this one would go back to it.
    pub(super) fn should_yield(&self, twin: Option<&Self>, table: &[Address]) -> bool {
        let goes_back = || self.was_large_change && self.previous == table;
        (twin.is_some_and(|twin| twin.table == table) || goes_back()) && self.table != table
    }

    /// # Safety
    ///
    /// The plan and `published` are this program's, and are kept until the work is over. With this
    /// table each command is sound, and what it uses stays valid until then.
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
            if self.replays_since_change == SETTLED_REPLAYS {
                self.set_reads_table(false, published);
            }
        }
        let mut published = published.iter_mut().flatten().find(|_| self.reads_table);
        // SAFETY: the caller's promise is the same. A node is stale if its addresses have changed
        // and it does not read them, or if it has started or ceased to read them.
        unsafe {
            if let Some(published) = &mut published {
                published.publish(queue, table)?;
            }
            self.steps.run(queue, program, table, published.as_deref())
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
            self.steps.mark_stale(users);
        }
        let is_large = self.steps.stale_nodes() >= MANY_NODES;
        let keeps_changing = self.was_large_change && self.replays_since_change < SETTLED_REPLAYS;
        (self.was_large_change, self.replays_since_change) = (is_large, 0);
        if is_large && keeps_changing && !self.reads_table && queue.gpu.rewrites().read_table {
            published.get_or_insert_with(|| Published::new(queue, program));
            self.set_reads_table(true, published);
        }
    }

    fn set_reads_table(&mut self, reads_table: bool, published: &LazyTable<V>) {
        if let Some(Some(published)) = published
            && self.reads_table != reads_table
        {
            published.readers().for_each(|command| self.steps.mark_stale(&[command]));
            (self.reads_table, self.was_large_change) = (reads_table, false);
        }
    }
}
