//! The state of a timeline semaphore.
//!
//! Nothing calls back when work completes. Issued work leaves a promise, that a value is reached
//! with a ticket, and whoever looks at the timeline turns the promises that were kept into its value.

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError};
use std::task::{Poll, Waker};
use std::time::Duration;

use smallvec::SmallVec;

use super::parked::{Parked, Ready};
use crate::backend::Ticket;
use crate::engine::Ledger;
use crate::sync::{Condvar, Mutex, MutexGuard, reset_if_locked, spawn};
use crate::{Error, Result, cancel, ensure, error};

/// How long a thread waits for one device before it looks for a signal or failure from elsewhere.
pub(super) const LOOK_AROUND_AFTER: Duration = Duration::from_millis(20);

pub(crate) struct Timeline {
    state: Mutex<State>,
    changed: Condvar,
}

crate::recycle!(Timeline);

#[derive(Default)]
struct State {
    value: u64,
    /// The highest value that was ever promised.
    promised: u64,
    failure: Option<Error>,
    /// At most one for each ticket in flight.
    promises: SmallVec<[Promise; 1]>,
    /// By the value waited for, then by arrival; each with the device that it will run on.
    parked: BTreeMap<(u64, u64), (Arc<Ledger>, Parked)>,
    /// The tasks that await each value.
    wakers: BTreeMap<u64, SmallVec<[Waker; 1]>>,
    arrivals: u64,
    sleepers: usize,
    is_watched: bool,
}

#[derive(Clone)]
struct Promise {
    value: u64,
    ticket: Ticket,
    ledger: Arc<Ledger>,
}

impl State {
    /// Forgets the parent's threads, and the collections that one of them may have been changing.
    fn after_fork(&mut self, was_locked: bool) {
        (self.sleepers, self.is_watched) = (0, false);
        reset_if_locked(&mut self.promises, was_locked);
        reset_if_locked(&mut self.parked, was_locked);
        reset_if_locked(&mut self.wakers, was_locked);
        if was_locked && self.promised > self.value {
            self.failure =
                Some(error!(Failed, "another thread was using the semaphore during a fork"));
        }
    }

    /// The ticket of a device after which `value` is reached, if its queue can order work on that.
    fn ordered_after(&self, value: u64, ledger: &Arc<Ledger>) -> Option<Ticket> {
        if self.value >= value {
            return Some(0);
        }
        let serves =
            |promise: &&Promise| promise.value >= value && Arc::ptr_eq(&promise.ledger, ledger);
        self.promises.iter().find(serves).map(|promise| promise.ticket)
    }

    /// Counts what is promised as reached, so that the answer does not depend on a device's speed.
    fn check_ahead(&self, value: u64) -> Result<()> {
        let current = self.value.max(self.promised);
        ensure!(
            value > current,
            InvalidArgument,
            "a semaphore that is at {current}, or that issued work will take there, cannot be \
             signalled to {value}: its value must increase"
        );
        Ok(())
    }

    fn add_promise(&mut self, value: u64, ledger: &Arc<Ledger>, ticket: Ticket) {
        self.promised = self.promised.max(value);
        let is_same =
            |other: &&mut Promise| other.ticket == ticket && Arc::ptr_eq(&other.ledger, ledger);
        match self.promises.iter_mut().rfind(is_same) {
            Some(promise) => promise.value = promise.value.max(value),
            None => self.promises.push(Promise { value, ticket, ledger: ledger.clone() }),
        }
    }

    /// Settles the promises whose outcome is known, and ends the waits that this decides.
    fn settle(&mut self, ready: &mut Ready) {
        let Self { value, failure, promises, parked, wakers, .. } = self;
        promises.retain(|promise| {
            if promise.ledger.completed() >= promise.ticket {
                *value = promise.value.max(*value);
                return false;
            }
            if let Err(loss) = promise.ledger.check_alive() {
                failure.get_or_insert(loss);
            }
            true
        });
        if failure.is_some() {
            promises.clear();
        }
        while let Some(first) = parked.first_entry()
            && (failure.is_some() || first.key().0 <= *value)
        {
            first.remove().1.end_wait(failure.clone().map_or(Ok(0), Err), ready);
        }
        while let Some(first) = wakers.first_entry()
            && (failure.is_some() || *first.key() <= *value)
        {
            ready.wakers.extend(first.remove());
        }
    }

    /// The least value that parked work or a task waits for.
    fn next_awaited(&self) -> Option<u64> {
        let parked = self.parked.keys().next().map(|&(value, _)| value);
        parked.into_iter().chain(self.wakers.keys().next().copied()).min()
    }

    /// Whether parked work or a task depends on a completion that no caller may ever look for, such
    /// as another device's, or on a fault.
    fn needs_watcher(&self) -> bool {
        !self.promises.is_empty() && self.next_awaited().is_some()
    }
}

impl Timeline {
    pub(super) fn new(value: u64) -> Self {
        let state = Mutex::with_recovery(State { value, ..State::default() }, State::after_fork);
        Self { state, changed: Condvar::new() }
    }

    /// The value as far as it is known, without asking any device.
    pub(super) fn known_value(&self) -> u64 {
        self.state.lock().value
    }

    pub(super) fn check_ahead(&self, value: u64) -> Result<()> {
        self.state.lock().check_ahead(value)
    }

    #[cfg(test)]
    pub(super) fn promises(&self) -> usize {
        self.state.lock().promises.len()
    }

    /// As [`State::ordered_after`]. A failed timeline orders nothing; parking on it passes that on.
    pub(super) fn ordered_after(&self, value: u64, ledger: &Arc<Ledger>) -> Option<Ticket> {
        let state = self.state.lock();
        state.ordered_after(value, ledger).filter(|_| state.failure.is_none())
    }

    pub(super) fn park(
        self: &Arc<Self>,
        value: u64,
        ledger: &Arc<Ledger>,
        parked: Parked,
        ready: &mut Ready,
    ) {
        let mut state = self.state.lock();
        if let Some(ticket) = state.ordered_after(value, ledger).filter(|_| state.failure.is_none())
        {
            return parked.end_wait(Ok(ticket), ready);
        }
        state.arrivals += 1;
        let key = (value, state.arrivals);
        state.parked.insert(key, (ledger.clone(), parked));
        self.publish(&mut state, ready);
    }

    pub(super) fn promise(
        self: &Arc<Self>,
        value: u64,
        ledger: &Arc<Ledger>,
        ticket: Ticket,
        ready: &mut Ready,
    ) {
        let mut state = self.state.lock();
        if ledger.completed() >= ticket {
            state.value = state.value.max(value);
        } else if state.failure.is_none() {
            state.add_promise(value, ledger, ticket);
            let orderable =
                state.parked.extract_if(..=(value, u64::MAX), |_, (on, _)| Arc::ptr_eq(on, ledger));
            orderable.for_each(|(_, (_, parked))| parked.end_wait(Ok(ticket), ready));
        }
        self.publish(&mut state, ready);
    }

    pub(super) fn signal(self: &Arc<Self>, value: u64, ready: &mut Ready) -> Result<()> {
        let mut state = self.state.lock();
        state.failure.clone().map_or(Ok(()), Err)?;
        state.check_ahead(value)?;
        state.value = value;
        self.publish(&mut state, ready);
        Ok(())
    }

    pub(super) fn fail(self: &Arc<Self>, error: Error, ready: &mut Ready) {
        let mut state = self.state.lock();
        state.failure.get_or_insert(error);
        self.publish(&mut state, ready);
    }

    /// Acts on a change of the state.
    fn publish(self: &Arc<Self>, state: &mut State, ready: &mut Ready) {
        state.settle(ready);
        if state.needs_watcher() && !state.is_watched {
            let timeline = self.clone();
            match spawn("trunnion-watch", move || timeline.watch()) {
                Ok(()) => state.is_watched = true,
                Err(error) => {
                    state.failure = Some(error);
                    state.settle(ready);
                }
            }
        }
        if state.sleepers > 0 {
            self.changed.notify_all();
        }
    }

    /// The state, once it is settled and the work that this released has been issued.
    fn settled(&self) -> MutexGuard<'_, State> {
        loop {
            let mut ready = Ready::default();
            let mut state = self.state.lock();
            state.settle(&mut ready);
            if ready.is_empty() {
                return state;
            }
            drop(state);
            ready.run();
        }
    }

    fn watch(&self) {
        loop {
            let mut state = self.settled();
            state.is_watched = state.needs_watcher();
            if !state.is_watched {
                return;
            }
            let next_value = state.next_awaited().unwrap_or(0);
            self.await_promise(state, next_value, LOOK_AROUND_AFTER);
        }
    }

    /// Waits a while for the promise that reaches `value`, or else for the oldest, whose work may
    /// fault. A device's loss shows when the promises are next settled.
    fn await_promise(&self, state: MutexGuard<'_, State>, value: u64, timeout: Duration) {
        let promises = &state.promises;
        let promise = promises.iter().filter(|p| p.value >= value).min_by_key(|p| p.value);
        let promise = promise.or(promises.first()).cloned();
        drop(state);
        if let Some(Promise { ledger, ticket, .. }) = promise
            && let Ok(false) = ledger.wait(ticket, Some(timeout))
        {
            self.poll_devices();
        }
    }

    fn poll_devices(&self) {
        let mut latest = SmallVec::<[Promise; 2]>::new();
        for promise in self.state.lock().promises.iter().rev() {
            if !latest.iter().any(|other| Arc::ptr_eq(&other.ledger, &promise.ledger)) {
                latest.push(promise.clone());
            }
        }
        for promise in latest {
            let _ = promise.ledger.wait(promise.ticket, Some(Duration::ZERO));
        }
    }

    pub(super) fn query(&self) -> Result<u64> {
        self.poll_devices();
        let state = self.settled();
        state.failure.clone().map_or(Ok(state.value), Err)
    }

    /// As a future of `value` does.
    pub(super) fn poll(self: &Arc<Self>, value: u64, waker: &Waker) -> Poll<Result<()>> {
        if self.query()? >= value {
            return Poll::Ready(Ok(()));
        }
        // Cloned and dropped outside the lock, as that runs the executor's code.
        let (mut waker, mut ready) = (Some(waker.clone()), Ready::default());
        let mut state = self.state.lock();
        let wakers = state.wakers.entry(value).or_default();
        let new = waker.take_if(|waker| !wakers.iter().any(|known| known.will_wake(waker)));
        wakers.extend(new);
        // If the value was reached meanwhile, this wakes the task at once.
        self.publish(&mut state, &mut ready);
        drop(state);
        ready.run();
        Poll::Pending
    }

    /// Waits for `value`, and tells whether it was reached while `time_left` gave any.
    pub(super) fn wait(&self, value: u64, time_left: impl Fn() -> Duration) -> Result<bool> {
        loop {
            let mut state = self.settled();
            state.failure.clone().map_or(Ok(()), Err)?;
            if state.value >= value {
                return Ok(true);
            }
            let timeout = time_left();
            if timeout.is_zero() {
                drop(state);
                return Ok(self.query()? >= value);
            }
            if state.promises.is_empty() {
                let is_sliced = cancel::is_interruptible();
                let timeout = if is_sliced { timeout.min(cancel::CHECK_INTERVAL) } else { timeout };
                state.sleepers += 1;
                let woken = self.changed.wait_timeout(state, timeout);
                woken.unwrap_or_else(PoisonError::into_inner).0.sleepers -= 1;
            } else {
                self.await_promise(state, value, timeout.min(LOOK_AROUND_AFTER));
            }
            cancel::check()?;
        }
    }
}

impl Drop for Timeline {
    fn drop(&mut self) {
        let state = self.state.get_mut();
        if !state.parked.is_empty() {
            let mut ready = Ready::default();
            state.failure =
                Some(error!(Failed, "a semaphore was dropped while work waited for it"));
            state.settle(&mut ready);
            ready.run();
        }
    }
}
