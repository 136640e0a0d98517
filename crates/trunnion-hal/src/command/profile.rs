//! A submission whose dispatches are timed.

use std::time::Instant;

use super::program::Command;
use crate::backend::{Progress, Ticket};
use crate::engine::Engine;
use crate::{BindingTable, CommandBuffer, ErrorKind, KernelSource, Result, Slot, Span};

/// When the device ran one dispatch, on the host's clock.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DispatchTime {
    /// Its place among the command buffer's dispatches. One whose fixed grid is empty has none.
    pub index: usize,
    /// The name of its kernel.
    pub kernel: String,
    /// Where that came from, if `iree-compile` recorded it.
    pub source: Option<KernelSource>,
    /// When it started.
    pub start: Instant,
    /// When it ended.
    pub end: Instant,
}

impl CommandBuffer {
    /// As [`issue`](Self::issue), and leaves a timer with the device's trace.
    #[cold]
    pub(super) fn issue_traced<'a>(
        &self,
        engine: &Engine,
        lookup: &dyn Fn(usize, Slot) -> Option<Span<'a>>,
    ) -> Result<Ticket> {
        let (program, mut timer) = (self.program(), None);
        let is_timed = program.commands().iter().any(|it| matches!(it, Command::Dispatch(_)));
        let activity = engine.activity("submit", None);
        let ticket = self.issue_by(engine, lookup, |native, table, ticket| {
            if is_timed {
                // SAFETY: `issue_by` gives what `issue` needs, and the tap keeps the timer.
                match unsafe { native.issue_timed(table, ticket) } {
                    Ok(started) => {
                        timer = Some(started);
                        return Ok(Progress::Running);
                    }
                    // A trace must not fail the work that it watches.
                    Err(error) if error.kind() != ErrorKind::DeviceLost => {
                        engine.tap.note_untimed(&error);
                    }
                    Err(loss) => return Err(loss),
                }
            }
            // SAFETY: as above. A failed issue leaves nothing running, and its ticket free.
            unsafe { native.issue(table, ticket) }
        })?;
        drop(activity);
        if let Some(timer) = timer {
            engine.tap.keep(engine, ticket, timer, program.clone());
        }
        Ok(ticket)
    }

    pub(crate) fn profile(
        &self,
        engine: &Engine,
        bindings: &(impl BindingTable + ?Sized),
    ) -> Result<Vec<DispatchTime>> {
        let mut timer = None;
        let lookup = |_, slot| bindings.binding(slot);
        let ticket = self.issue_by(engine, lookup, |native, table, ticket| {
            // SAFETY: `issue_by` gives what `issue` needs, and the timer outlives the wait below.
            timer = Some(unsafe { native.issue_timed(table, ticket) }?);
            Ok(Progress::Running)
        })?;
        crate::cancel::detached(|| engine.wait(ticket, None))?;
        let times = timer.map_or(Ok(Vec::new()), |timer| timer.read())?;
        let kernels = self.program().commands().iter().filter_map(|command| match command {
            Command::Dispatch(dispatch) => Some(dispatch.kernel()),
            _ => None,
        });
        let timed = kernels.zip(times).enumerate().map(|(index, (kernel, time))| DispatchTime {
            index,
            kernel: kernel.name.clone(),
            source: kernel.source.clone(),
            start: time.start,
            end: time.end,
        });
        Ok(timed.collect())
    }
}
