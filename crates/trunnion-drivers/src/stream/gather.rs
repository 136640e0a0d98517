//! Copies that follow each other, such as a batch of weights, as one launch.
//!
//! Each of the vendor's own copies leaves a gap of microseconds on the bus, and they are slow to read
//! what the host has just written.

use trunnion_hal::Result;
use trunnion_hal::backend::{Address, Command, Program};

use super::gpu::{GATHER_WIDTH, GATHERED_AT_ONCE};
use super::queue::Queue;
use super::steps::start;
use super::vendor::Vendor;

/// Beside a longer copy the gap is nothing, and the vendor's own leaves the multiprocessors free.
const MAX_LEN: usize = 16 << 20;

/// As [`start`] for each command.
///
/// # Safety
///
/// The same.
pub(super) unsafe fn start_all<V: Vendor>(
    queue: &Queue<V>,
    program: &Program,
    table: &[Address],
) -> Result<()> {
    let row = |command: &Command| as_row(command, table);
    let runs = program.commands().chunk_by(|a, b| row(a).and(row(b)).is_some());
    runs.flat_map(|run| run.chunks(GATHERED_AT_ONCE)).try_for_each(|run| {
        // Any other lone copy may be from another device, which only the vendor's can reach.
        let is_gathered = run.len() > 1 || (program.is_upload() && row(&run[0]).is_some());
        // SAFETY: the caller vouches for the commands. Those that are gathered are aligned copies,
        // and no barrier orders them.
        unsafe {
            match is_gathered.then(|| queue.gpu.gatherer()).flatten() {
                Some(kernel) => queue.gpu.gather(&queue.stream, kernel, run.iter().filter_map(row)),
                None => run.iter().try_for_each(|command| start(queue, command, table)),
            }
        }
    })
}

/// The target, the length and the source of a copy that can be made together with others.
fn as_row(command: &Command, table: &[Address]) -> Option<[u64; 3]> {
    let Command::Copy { source, target } = command else { return None };
    let row = [target.address(table), source.len as u64, source.address(table)];
    (source.len <= MAX_LEN && row.iter().all(|it| it.is_multiple_of(GATHER_WIDTH))).then_some(row)
}
