//! Operations that wait on the host until their device can order them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;

use super::callbacks::{Callbacks, Function};
use crate::backend::Ticket;
use crate::cancel::{self, Token};
use crate::engine::Ledger;
use crate::sync::Mutex;
use crate::{Buffer, CommandBuffer, Result, Span, Timepoint};

pub(super) enum Action {
    Barrier,
    /// With a buffer for each slot used.
    Submit(CommandBuffer, Vec<Buffer>),
    Release(Buffer),
    Call(Function),
}

pub(super) struct Operation {
    pub(super) action: Action,
    pub(super) signals: Vec<Timepoint>,
    pub(super) ledger: Arc<Ledger>,
    /// The token of the scope that queued the operation.
    pub(super) token: Option<Arc<Token>>,
}

impl Operation {
    /// Leaves the operation with all of its waits at once, so that the first to fail fails it.
    pub(super) fn park(self, waits: &[Timepoint], ready: &mut Ready) {
        let ledger = self.ledger.clone();
        let countdown = Countdown { operation: Some(self), waits_left: waits.len(), after: 0 };
        let parked = Parked(Arc::new(Mutex::new(countdown)));
        for wait in waits {
            wait.timeline().park(wait.value(), &ledger, parked.clone(), ready);
        }
    }

    /// Starts it, or fails it, now that its waits are over.
    fn start(self, waited: Result<Ticket>, ready: &mut Ready) {
        let Self { action, signals, ledger, token } = self;
        // The action is dropped before the signals are told, so that whoever waits for them finds that
        // it keeps the device open no longer.
        let outcome = match (waited.and_then(|after| ledger.check_alive().map(|()| after)), action)
        {
            (outcome @ Err(_), _) | (outcome, Action::Barrier) => outcome,
            (Ok(_), Action::Submit(commands, buffers)) => cancel::resume(token, || {
                commands.issue(commands.engine(), |index, _| buffers.get(index).map(Span::from))
            }),
            (Ok(after), Action::Release(buffer)) => {
                cancel::resume(token, || buffer.allocation.release().map(|()| after))
            }
            (Ok(_), Action::Call(function)) => {
                match Callbacks::push(&ledger, function, &signals, token) {
                    Ok(()) => return,
                    Err(error) => Err(error),
                }
            }
        };
        ready.conclude(&ledger, &signals, &outcome);
    }
}

/// An operation, as each timeline that it waits for holds it.
#[derive(Clone)]
pub(super) struct Parked(Arc<Mutex<Countdown>>);

struct Countdown {
    operation: Option<Operation>,
    waits_left: usize,
    after: Ticket,
}

impl Parked {
    /// Ends one wait: with a ticket after which it is reached, or with its failure.
    pub(super) fn end_wait(self, outcome: Result<Ticket>, ready: &mut Ready) {
        let mut countdown = self.0.lock();
        countdown.waits_left -= 1;
        let outcome = outcome.map(|ticket| {
            countdown.after = countdown.after.max(ticket);
            countdown.after
        });
        if (outcome.is_err() || countdown.waits_left == 0)
            && let Some(operation) = countdown.operation.take()
        {
            ready.operations.push_back((operation, outcome));
        }
    }
}

/// What is gathered under a timeline's lock, to be dealt with outside it.
#[derive(Default)]
pub(super) struct Ready {
    /// Those whose waits are over. They run in a loop, so that a long chain needs no deep stack.
    operations: VecDeque<(Operation, Result<Ticket>)>,
    pub(super) wakers: Vec<Waker>,
}

impl Ready {
    /// Tells an operation's signals which ticket reaches them, or why none will.
    pub(super) fn conclude(
        &mut self,
        ledger: &Arc<Ledger>,
        signals: &[Timepoint],
        outcome: &Result<Ticket>,
    ) {
        for signal in signals {
            match outcome {
                Ok(ticket) => signal.timeline().promise(signal.value(), ledger, *ticket, self),
                Err(error) => signal.timeline().fail(error.clone(), self),
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.operations.is_empty() && self.wakers.is_empty()
    }

    #[inline]
    pub(super) fn run(&mut self) {
        if !self.is_empty() {
            self.start_all();
        }
    }

    fn start_all(&mut self) {
        while let Some((operation, waited)) = self.operations.pop_front() {
            operation.start(waited, self);
        }
        self.wakers.drain(..).for_each(Waker::wake);
    }
}
