//! Batches consecutive copies, such as those of a model's weights, into one kernel launch.
//!
//! Each of the vendor's own copies leaves the bus idle for microseconds, and they are slow to read
//! data that the host has just written.

use trunnion_hal::Result;
use trunnion_hal::backend::{Address, Command, Program};

use super::gpu::{COPIES_PER_GATHER, GATHER_WIDTH};
use super::queue::Queue;
use super::segments::start;
use super::vendor::Vendor;

/// The longest copy to batch. For a longer copy the idle time is negligible, and the vendor's copy
/// has the advantage of leaving the multiprocessors free.
const MAX_LEN: usize = 16 << 20;

/// Enqueues each command of a program as [`start`] does, but batches consecutive copies.
///
/// # Safety
///
/// As for [`start`], for each command.
pub(super) unsafe fn start_all<V: Vendor>(
    queue: &Queue<V>,
    program: &Program,
    table: &[Address],
) -> Result<()> {
    let row = |command: &Command| as_row(command, table);
    let runs = program.commands().chunk_by(|a, b| row(a).and(row(b)).is_some());
    runs.flat_map(|run| run.chunks(COPIES_PER_GATHER)).try_for_each(|run| {
        // A single copy that is not an upload may read another device, which only the vendor's copy
        // can access.
        let is_gathered = run.len() > 1 || (program.is_upload() && row(&run[0]).is_some());
        // SAFETY: the caller guarantees that the commands are sound. The batched commands are
        // aligned copies with no barrier between them.
        unsafe {
            match is_gathered.then(|| queue.gpu.gather_kernel()).flatten() {
                Some(kernel) => queue.gpu.gather(&queue.stream, kernel, run.iter().filter_map(row)),
                None => run.iter().try_for_each(|command| start(queue, command, table)),
            }
        }
    })
}

/// Returns the target, length and source of a copy, if the copy can be batched.
fn as_row(command: &Command, table: &[Address]) -> Option<[u64; 3]> {
    let Command::Copy { source, target } = command else { return None };
    let row = [target.address(table), source.len as u64, source.address(table)];
    (source.len <= MAX_LEN && row.iter().all(|it| it.is_multiple_of(GATHER_WIDTH))).then_some(row)
}
