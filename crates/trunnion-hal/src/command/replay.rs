//! Issues a finished command buffer: checks each slot that it uses once, and fills the dense table.

use std::fmt;
use std::sync::Arc;

use super::compact::SlotUse;
use super::program::{Command, Operand, Program};
use crate::backend::{Address, BackendCommandBuffer, Progress, Ticket};
use crate::engine::{Engine, OpenEngine};
use crate::memory::Allocation;
use crate::sync::{Mutex, reset_if_locked};
use crate::{BindingTable, Buffer, Error, Result, Slot, Span, ensure, error};

/// Recorded work, ready to submit. Clones share it, and it may be dropped while it runs.
#[derive(Clone)]
pub struct CommandBuffer(Arc<Finished>);

struct Finished {
    program: Arc<Program>,
    uses: Vec<SlotUse>,
    statics: Vec<Arc<Allocation>>,
    /// The copies whose two ends may overlap in some submissions and not in others.
    uncertain_copies: Vec<(Operand, Operand)>,
    replay: Mutex<Replay>,
    engine: Arc<OpenEngine>,
}

/// What changes from one submission to the next.
struct Replay {
    /// Emptied only by `drop`.
    native: Option<Box<dyn BackendCommandBuffer>>,
    /// The dense table, when it does not fit the device's scratch.
    overflow: Vec<Address>,
    last_use: Ticket,
}

impl CommandBuffer {
    pub(super) fn new(
        engine: Arc<OpenEngine>,
        program: Program,
        uses: Vec<SlotUse>,
        statics: Vec<Arc<Allocation>>,
    ) -> Result<Self> {
        let with_slots = if uses.is_empty() { &[] } else { program.commands() };
        let uncertain_copies = (with_slots.iter())
            .filter_map(|command| match *command {
                Command::Copy { source, target } if source.entry != target.entry => {
                    Some((source, target))
                }
                _ => None,
            })
            .collect();
        let program = Arc::new(program);
        let activity = engine.activity("prepare commands", None);
        let native = Some(engine.backend.prepare(program.clone())?);
        drop(activity);
        let replay = Replay { native, overflow: Vec::new(), last_use: 0 };
        let replay = Mutex::with_recovery(replay, |replay, was_locked| {
            reset_if_locked(&mut replay.overflow, was_locked);
        });
        Ok(Self(Arc::new(Finished { program, uses, statics, uncertain_copies, replay, engine })))
    }

    /// Starts the work. `lookup` is given each used slot, after its place among those used.
    pub(crate) fn issue<'a>(
        &self,
        engine: &Engine,
        lookup: impl Fn(usize, Slot) -> Option<Span<'a>>,
    ) -> Result<Ticket> {
        if engine.tap.is_on() {
            return self.issue_traced(engine, &lookup);
        }
        // SAFETY: `issue_by` gives what `issue` needs.
        self.issue_by(engine, lookup, |native, table, ticket| unsafe {
            native.issue(table, ticket)
        })
    }

    pub(crate) fn engine(&self) -> &Engine {
        &self.0.engine
    }

    pub(super) fn program(&self) -> &Arc<Program> {
        &self.0.program
    }

    /// The same, where `start` gets arguments that meet the conditions of
    /// [`BackendCommandBuffer::issue`].
    pub(super) fn issue_by<'a>(
        &self,
        engine: &Engine,
        lookup: impl Fn(usize, Slot) -> Option<Span<'a>>,
        start: impl FnOnce(&mut dyn BackendCommandBuffer, &[Address], Ticket) -> Result<Progress>,
    ) -> Result<Ticket> {
        let this = &*self.0;
        engine.check_owns("command buffer", &this.engine)?;
        let mut turn = engine.turn()?;
        turn.throttle()?;
        let ticket = turn.next_ticket();
        let mut replay = this.replay.lock();
        let Replay { native: Some(native), overflow, last_use } = &mut *replay else {
            return Err(error!(Failed, "the command buffer was dropped"));
        };
        ensure!(
            this.program.is_reusable() || *last_use == 0,
            InvalidArgument,
            "the command buffer was recorded for one submission, which it has had"
        );

        for allocation in &this.statics {
            let claimed = allocation.use_on_device(&turn, ticket);
            claimed.map_err(|error| error.context("a buffer recorded in the command buffer"))?;
        }
        let len = this.program.table_len();
        for (index, usage) in this.uses.iter().enumerate() {
            let span = this.check_slot(usage, lookup(index, usage.slot))?;
            span.allocation.use_on_device(&turn, ticket).map_err(|error| in_slot(usage, error))?;
            let table = turn.table(len, overflow);
            for &entry in &usage.entries {
                table[entry as usize] = span.address();
            }
        }
        let table = turn.table(len, overflow);
        this.check_copies(table)?;

        // Every operand was checked against its buffer, which now carries the ticket, and so
        // is neither freed nor touched by the host before that completes; nor is `native`, which
        // `drop` retires with `last_use`. The turn keeps other issues out.
        let answer = start(&mut **native, table, ticket);
        *last_use = turn.account(answer)?;
        Ok(ticket)
    }

    /// Checks the slots used and keeps their buffers, for a submission that must wait.
    pub(crate) fn capture(
        &self,
        engine: &Engine,
        bindings: &(impl BindingTable + ?Sized),
    ) -> Result<Vec<Buffer>> {
        engine.check_owns("command buffer", &self.0.engine)?;
        let capture = |usage: &SlotUse| self.0.check_slot(usage, bindings.binding(usage.slot));
        self.0.uses.iter().map(|usage| capture(usage).map(Buffer::from)).collect()
    }
}

impl Finished {
    fn check_slot<'a>(&self, usage: &SlotUse, span: Option<Span<'a>>) -> Result<Span<'a>> {
        let check = || {
            let span = span.ok_or_else(|| {
                error!(InvalidArgument, "the commands use it, but the table has no buffer there")
            })?;
            self.engine.check_owns("buffer", &span.allocation.engine)?;
            ensure!(
                span.len() >= usage.extent,
                InvalidArgument,
                "the buffer has {} bytes, and the commands use {}",
                span.len(),
                usage.extent
            );
            ensure!(
                span.address() & (usage.alignment as Address - 1) == 0,
                InvalidArgument,
                "the buffer must start at a multiple of {} bytes",
                usage.alignment
            );
            if usage.is_written {
                span.allocation.check_writable()?;
            }
            Ok(span)
        };
        check().map_err(|error| in_slot(usage, error))
    }

    fn check_copies(&self, table: &[Address]) -> Result<()> {
        for (source, target) in &self.uncertain_copies {
            check_disjoint(source.address(table), target.address(table), source.len).map_err(
                |error| {
                    let [source, target] = [source, target].map(|operand| match operand.entry {
                        Some(entry) => format!("slot {}", self.program.slot(entry as usize).0),
                        None => "a recorded buffer".into(),
                    });
                    error.context(format_args!("from {source} to {target}"))
                },
            )?;
        }
        Ok(())
    }
}

fn in_slot(usage: &SlotUse, error: Error) -> Error {
    error.context(format_args!("slot {}", usage.slot.0))
}

pub(super) fn check_disjoint(source: Address, target: Address, len: usize) -> Result<()> {
    ensure!(
        source.abs_diff(target) >= len as Address,
        InvalidArgument,
        "the source and target of a copy of {len} bytes overlap"
    );
    Ok(())
}

impl Drop for Finished {
    fn drop(&mut self) {
        // The program keeps the kernels loaded.
        let replay = self.replay.get_mut();
        self.engine.retire(replay.last_use, (replay.native.take(), self.program.clone()));
    }
}

impl fmt::Debug for CommandBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CommandBuffer")
            .field("commands", &self.0.program.commands().len())
            .field("slots", &self.0.uses.len())
            .finish_non_exhaustive()
    }
}
