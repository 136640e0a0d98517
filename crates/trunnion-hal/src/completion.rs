//! The end of a submission.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use crate::backend::Ticket;
use crate::engine::OpenEngine;
use crate::{Result, Timepoint, ensure};

/// The end of a submission. Dropping it does not stop the work.
///
/// It is also a [`Future`], for any executor: while a task waits, a thread of ours watches the
/// device.
#[derive(Clone)]
pub struct Completion {
    engine: Arc<OpenEngine>,
    ticket: Ticket,
    /// Made when a task first has to wait.
    awaited: Option<Timepoint>,
}

impl Completion {
    pub(crate) fn new(engine: &Arc<OpenEngine>, ticket: Ticket) -> Self {
        Self { engine: engine.clone(), ticket, awaited: None }
    }

    /// Whether the work is over.
    pub fn is_done(&self) -> Result<bool> {
        self.engine.wait(self.ticket, Some(Duration::ZERO))
    }

    /// Waits until the work is over.
    pub fn wait(&self) -> Result<()> {
        self.engine.wait(self.ticket, None).map(drop)
    }

    /// Waits until the work is over, or fails with [`TimedOut`](crate::ErrorKind::TimedOut).
    pub fn wait_timeout(&self, timeout: Duration) -> Result<()> {
        ensure!(
            self.engine.wait(self.ticket, Some(timeout))?,
            TimedOut,
            "the work on {} was not over after {timeout:?}",
            self.engine.name()
        );
        Ok(())
    }
}

impl Future for Completion {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        if self.is_done()? {
            return Poll::Ready(Ok(()));
        }
        let Self { engine, ticket, awaited } = &mut *self;
        let awaited = awaited.get_or_insert_with(|| engine.tickets.at(&engine.ledger, *ticket));
        // A later ticket's fault fails the timeline, though this one may have completed.
        Pin::new(awaited).poll(context).map(|outcome| match engine.completed() >= *ticket {
            true => Ok(()),
            false => outcome,
        })
    }
}

impl fmt::Debug for Completion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Completion").field("device", &self.engine.name()).finish_non_exhaustive()
    }
}
