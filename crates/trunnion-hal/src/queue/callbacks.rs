//! Runs callers' functions in queue order.
//!
//! They run on a thread of ours, which lives only while some are waiting. So no vendor calls us
//! back, and a function may use the device.

use std::collections::VecDeque;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::parked::Ready;
use crate::backend::Ticket;
use crate::cancel::{self, Token};
use crate::engine::Ledger;
use crate::internal::panic_error;
use crate::sync::{Mutex, spawn};
use crate::{Result, Timepoint};

pub(super) type Function = Box<dyn FnOnce() -> Result<()> + Send>;

/// One device's functions that wait only for its work, in order.
pub(crate) struct Callbacks(Mutex<State>);

impl Default for Callbacks {
    fn default() -> Self {
        // The parent runs the functions that were waiting at a fork, so the child must not.
        Self(Mutex::with_recovery(State::default(), |state, _| mem::forget(mem::take(state))))
    }
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Callback>,
    is_served: bool,
}

struct Callback {
    after: Ticket,
    function: Function,
    signals: Vec<Timepoint>,
    token: Option<Arc<Token>>,
}

impl Callbacks {
    /// Has `function` run after all the work that has been issued.
    pub(super) fn push(
        ledger: &Arc<Ledger>,
        function: Function,
        signals: &[Timepoint],
        token: Option<Arc<Token>>,
    ) -> Result<()> {
        let mut state = ledger.callbacks.0.lock();
        if !state.is_served {
            let ledger = ledger.clone();
            spawn("trunnion-call", move || serve(&ledger))?;
            state.is_served = true;
        }
        state.waiting.push_back(Callback {
            after: ledger.issued(),
            function,
            signals: signals.into(),
            token,
        });
        Ok(())
    }

    fn next(&self) -> Option<Callback> {
        let mut state = self.0.lock();
        state.is_served = !state.waiting.is_empty();
        state.waiting.pop_front()
    }
}

fn serve(ledger: &Arc<Ledger>) {
    while let Some(Callback { after, function, signals, token }) = ledger.callbacks.next() {
        // A function that is only dropped can panic too.
        let run = AssertUnwindSafe(|| {
            ledger.wait(after, None)?;
            ledger.check_alive()?;
            cancel::resume(token, function)
        });
        let outcome = catch_unwind(run)
            .unwrap_or_else(|payload| Err(panic_error(payload).context("a host callback")));
        let mut ready = Ready::default();
        ready.conclude(ledger, &signals, &outcome.map(|()| after));
        ready.run();
    }
}
