//! The handles to a timeline.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use super::parked::Ready;
use super::timeline::{LOOK_AROUND_AFTER, Timeline};
use crate::backend::Ticket;
use crate::engine::Ledger;
use crate::recycle::{Recycle, Recycled};
use crate::sync::Mutex;
use crate::{Error, Result, ensure};

/// A counter that only goes up, which orders work on any devices and on the host. Clones share it.
///
/// Once it has failed, every wait and query gives that error, and so does all that waits on work
/// which waited on it. Work that waits for a semaphore fails too when the last handle to that is
/// dropped. Waiting work holds a handle to each semaphore that it will signal, so to abandon a chain
/// on one semaphore, [`fail`](Self::fail) it.
#[derive(Clone)]
pub struct Semaphore(Recycled<Timeline>);

/// A value of a [`Semaphore`], which is reached once the semaphore is at or past it.
///
/// It is also a [`Future`], for any executor.
#[derive(Clone, Debug)]
pub struct Timepoint {
    semaphore: Semaphore,
    value: u64,
}

impl Semaphore {
    /// A semaphore that starts at `value`.
    pub fn new(value: u64) -> Self {
        Self(Timeline::new(value).into_arc().into())
    }

    /// The point at which it reaches `value`.
    pub fn at(&self, value: u64) -> Timepoint {
        Timepoint { semaphore: self.clone(), value }
    }

    /// Its value now.
    pub fn query(&self) -> Result<u64> {
        self.0.query()
    }

    /// Raises it to `value`, and issues the work that waited for that on this thread.
    pub fn signal(&self, value: u64) -> Result<()> {
        let mut ready = Ready::default();
        self.0.signal(value, &mut ready)?;
        ready.run();
        Ok(())
    }

    /// Fails it for good. Only the first failure is kept.
    pub fn fail(&self, error: Error) {
        let mut ready = Ready::default();
        self.0.fail(error, &mut ready);
        ready.run();
    }

    /// Waits until it reaches `value`.
    pub fn wait(&self, value: u64) -> Result<()> {
        self.0.wait(value, || Duration::MAX).map(drop)
    }

    /// Waits until it reaches `value`, or fails with [`TimedOut`](crate::ErrorKind::TimedOut).
    pub fn wait_timeout(&self, value: u64, timeout: Duration) -> Result<()> {
        Timepoint::wait_all(&[self.at(value)], Some(timeout))
    }

    #[cfg(test)]
    pub(crate) fn promises(&self) -> usize {
        self.0.promises()
    }
}

impl Timepoint {
    /// The semaphore.
    pub fn semaphore(&self) -> &Semaphore {
        &self.semaphore
    }

    /// The value.
    pub fn value(&self) -> u64 {
        self.value
    }

    /// Whether it has been reached.
    pub fn is_reached(&self) -> Result<bool> {
        Ok(self.semaphore.query()? >= self.value)
    }

    /// Waits until it is reached.
    pub fn wait(&self) -> Result<()> {
        self.semaphore.wait(self.value)
    }

    /// Waits until all are reached, any has failed, or the time is up.
    pub fn wait_all(timepoints: &[Self], timeout: Option<Duration>) -> Result<()> {
        if let ([only], None) = (timepoints, timeout) {
            return only.wait();
        }
        let (start, timeout) = (Instant::now(), timeout.unwrap_or(Duration::MAX));
        for (index, timepoint) in timepoints.iter().enumerate() {
            let others = &timepoints[index + 1..];
            let patience = if others.is_empty() { Duration::MAX } else { LOOK_AROUND_AFTER };
            loop {
                let until = start.elapsed().saturating_add(patience).min(timeout);
                let time_left = || until.saturating_sub(start.elapsed());
                if timepoint.timeline().wait(timepoint.value, time_left)? {
                    break;
                }
                others.iter().try_for_each(|other| other.is_reached().map(drop))?;
                ensure!(
                    until < timeout,
                    TimedOut,
                    "a semaphore had not reached {} after {timeout:?}; it is at {}",
                    timepoint.value,
                    timepoint.timeline().known_value()
                );
            }
        }
        Ok(())
    }

    pub(super) fn timeline(&self) -> &Arc<Timeline> {
        &self.semaphore.0
    }

    /// Refuses to signal a point that is reached or promised already.
    pub(super) fn check_ahead(&self) -> Result<()> {
        self.timeline().check_ahead(self.value)
    }
}

impl Future for Timepoint {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        self.timeline().poll(self.value, context.waker())
    }
}

/// A timeline whose values are one device's tickets. It lasts while tasks await them, and lets them
/// share a watcher.
#[derive(Default)]
pub(crate) struct Tickets(Mutex<Weak<Timeline>>);

impl Tickets {
    pub(crate) fn at(&self, ledger: &Arc<Ledger>, ticket: Ticket) -> Timepoint {
        let mut shared = self.0.lock();
        let semaphore =
            shared.upgrade().map_or_else(|| Semaphore::new(0), |it| Semaphore(it.into()));
        *shared = Arc::downgrade(&semaphore.0);
        drop(shared);
        let mut ready = Ready::default();
        semaphore.0.promise(ticket, ledger, ticket, &mut ready);
        ready.run();
        Timepoint { semaphore, value: ticket }
    }
}

impl fmt::Debug for Semaphore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Semaphore").field(&self.0.known_value()).finish()
    }
}
