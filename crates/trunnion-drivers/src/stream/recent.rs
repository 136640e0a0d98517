//! Graphs for command buffers that are recorded for one submission, as a model with dynamic shapes
//! records them on each call.
//!
//! A recording is recognised by its kernels and barriers, and gets a graph the second time. What else
//! differs (addresses, grids, constants) is updated in the graph, which costs much less than a launch.
//! So shapes that never repeat gain too.

use std::collections::VecDeque;
use std::sync::Arc;

use trunnion_hal::backend::{Address, Command, Grid, KernelArg, Operand, Program, Ticket};
use trunnion_hal::{KernelInfo, Result};
use trunnion_rewrite::ptx::may_start_early;

use super::queue::Queue;
use super::resolve::stands_alone;
use super::steps::{Steps, start};
use super::vendor::Vendor;

/// A recording with fewer operations than this is launched about as fast without a graph.
const MIN_OPERATIONS: usize = 4;
const MAX_RECORDINGS: usize = 64;
/// Of all recordings together, barriers included.
const MAX_COMMANDS: usize = 1 << 15;

/// The latest recording comes last. One that is dropped is forgotten whole, so a cycle of more
/// recordings than fit builds no graphs.
pub(super) struct Recent<V: Vendor> {
    recordings: VecDeque<Recording<V>>,
    /// Scratch for the outline of the program in hand.
    outline: Vec<usize>,
}

struct Recording<V: Vendor> {
    /// A word for each command. A kernel's is an address, which no other has while `kept` keeps it.
    outline: Vec<usize>,
    kept: Option<Kept<V>>,
}

// The fields drop in this order: the program keeps the graphs' kernels loaded.
struct Kept<V: Vendor> {
    steps: Steps<V>,
    /// What the nodes do, but for the stale ones. The buffers may be gone.
    program: Arc<Program>,
    table: Vec<Address>,
    last_use: Ticket,
}

impl<V: Vendor> Default for Recent<V> {
    fn default() -> Self {
        Self { recordings: VecDeque::new(), outline: Vec::new() }
    }
}

/// Whether a program is worth looking for, and could be kept. One of only transfers, such as a batch
/// of weights, is [gathered](super::gather), which costs less than updating a graph.
pub(super) fn may_keep(program: &Program) -> bool {
    let commands = program.commands();
    let mut operations = commands.iter().filter(|it| !matches!(it, Command::Barrier));
    commands.len() <= MAX_COMMANDS
        && operations.nth(MIN_OPERATIONS - 1).is_some()
        && commands.iter().any(|it| matches!(it, Command::Dispatch(_)))
}

impl<V: Vendor> Recent<V> {
    /// Puts a program that we [`may_keep`] on the stream, as the work of a ticket.
    ///
    /// # Safety
    ///
    /// Each command is as [`start`] needs it.
    pub(super) unsafe fn run(
        &mut self,
        queue: &Queue<V>,
        program: &Arc<Program>,
        table: &[Address],
        ticket: Ticket,
    ) -> Result<()> {
        self.outline.clear();
        self.outline.extend(program.commands().iter().map(|it| outline(&**queue.gpu, it)));
        let Some(index) = self.recordings.iter().rposition(|it| it.outline == self.outline) else {
            self.make_room(queue)?;
            self.recordings.push_back(Recording { outline: self.outline.clone(), kept: None });
            // SAFETY: the caller's promise is the same.
            return program.commands().iter().try_for_each(|it| unsafe { start(queue, it, table) });
        };
        let later = &mut self.recordings.make_contiguous()[index..];
        later.rotate_left(1);
        let kept = match &mut later[later.len() - 1].kept {
            Some(kept) => kept,
            none => none.insert(Kept {
                // SAFETY: this program, or one with the same kernels, is kept with the steps.
                steps: unsafe { Steps::new(queue, program, table) }?,
                program: program.clone(),
                table: table.into(),
                last_use: 0,
            }),
        };
        // Dropped after the launch, which need not wait for that.
        let _replaced = kept.follow(program, table);
        // SAFETY: the outlines are equal, `follow` has marked what differs, and the steps are kept
        // until their last use is over.
        unsafe { kept.steps.run(queue, program, table, None) }?;
        kept.last_use = ticket;
        Ok(())
    }

    /// Drops the graphs that are over, and with them their hold on their executables.
    pub(super) fn trim(&mut self, completed: Ticket) {
        self.recordings.retain(|it| it.kept.as_ref().is_some_and(|kept| kept.last_use > completed));
    }

    fn make_room(&mut self, queue: &Queue<V>) -> Result<()> {
        let mut commands: usize = self.recordings.iter().map(|it| it.outline.len()).sum();
        while let Some(oldest) = self.recordings.front()
            && (self.recordings.len() >= MAX_RECORDINGS
                || commands + self.outline.len() > MAX_COMMANDS)
        {
            if let Some(kept) = &oldest.kept {
                queue.wait(kept.last_use, None)?;
            }
            tracing::trace!("evicting the oldest recording, because the graph cache is full");
            commands -= oldest.outline.len();
            self.recordings.pop_front();
        }
        Ok(())
    }
}

impl<V: Vendor> Kept<V> {
    /// Takes a program with the same outline in place of the last, and gives that.
    fn follow(&mut self, program: &Arc<Program>, table: &[Address]) -> Arc<Program> {
        for (index, (old, new)) in (0..).zip(self.program.commands().iter().zip(program.commands()))
        {
            if !does_the_same((old, &self.table), (new, table)) {
                self.steps.mark_stale(&[index]);
            }
        }
        table.clone_into(&mut self.table);
        std::mem::replace(&mut self.program, program.clone())
    }
}

/// What no update of a graph can change about a command, which includes whether its edge may be a
/// programmatic one. A kernel's description is aligned, which leaves the low bits free.
fn outline<V: Vendor>(vendor: &V, command: &Command) -> usize {
    const { assert!(align_of::<KernelInfo>() >= 4) };
    match command {
        Command::Barrier => 0,
        Command::Copy { .. } => 1,
        Command::Fill { .. } => 2,
        Command::Dispatch(dispatch) => {
            let is_small = matches!(dispatch.grid, Grid::Fixed(grid) if may_start_early(grid));
            let flags = usize::from(stands_alone(vendor, command)) | usize::from(is_small) << 1;
            std::ptr::from_ref(dispatch.kernel()).addr() | flags
        }
    }
}

/// Of two commands with one outline, each with its dense table.
fn does_the_same(
    (old, old_table): (&Command, &[Address]),
    (new, new_table): (&Command, &[Address]),
) -> bool {
    let same_place = |a: &Operand, b: &Operand| a.address(old_table) == b.address(new_table);
    let same_bytes = |a: &Operand, b: &Operand| same_place(a, b) && a.len == b.len;
    match (old, new) {
        (Command::Barrier, Command::Barrier) => true,
        (Command::Copy { source, target }, Command::Copy { source: from, target: to }) => {
            same_bytes(source, from) && same_bytes(target, to)
        }
        (Command::Fill { target, pattern }, Command::Fill { target: to, pattern: with }) => {
            same_bytes(target, to) && pattern == with
        }
        (Command::Dispatch(old), Command::Dispatch(new)) => {
            let same_argument = |((_, a), (_, b))| match (a, b) {
                (KernelArg::Buffer(_), KernelArg::Buffer(_)) => true,
                (a, b) => a == b,
            };
            (old.grid, old.launch_config(), &old.constants)
                == (new.grid, new.launch_config(), &new.constants)
                && old.bindings.iter().zip(&new.bindings).all(|(a, b)| same_place(a, b))
                && (old.launch_config().is_none()
                    || old.arguments().zip(new.arguments()).all(same_argument))
        }
        _ => false,
    }
}
