//! Operations that wait on the host until their device can order them.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::backend::Ticket;
use crate::engine::Engine;
use crate::sync::Mutex;
use crate::{Buffer, CommandBuffer, Result, Span, Timepoint};

pub(super) enum Action {
    Barrier,
    /// With a buffer for each slot used.
    Submit(CommandBuffer, Vec<Buffer>),
    Release(Buffer),
}

pub(super) struct Operation {
    pub(super) action: Action,
    pub(super) signals: Vec<Timepoint>,
    pub(super) engine: Arc<Engine>,
}

impl Operation {
    /// Leaves the operation with all of its waits at once, so that the first to fail fails it.
    pub(super) fn park(self, waits: &[Timepoint], ready: &mut Ready) {
        let engine = self.engine.clone();
        let countdown = Countdown { operation: Some(self), waits_left: waits.len(), after: 0 };
        let parked = Parked(Arc::new(Mutex::new(countdown)));
        for wait in waits {
            wait.timeline().park(wait.value(), &engine, parked.clone(), ready);
        }
    }

    fn start(&self, after: Ticket) -> Result<Ticket> {
        self.engine.check_alive()?;
        match &self.action {
            Action::Barrier => Ok(after),
            Action::Submit(commands, buffers) => {
                commands.issue(&self.engine, |index, _| buffers.get(index).map(Span::from))
            }
            Action::Release(buffer) => buffer.allocation.release().map(|()| after),
        }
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
            ready.0.push_back((operation, outcome));
        }
    }
}

/// Operations whose waits are over. They are gathered under a timeline's lock and run outside it, in
/// a loop, so that a long chain needs no deep stack.
#[derive(Default)]
pub(super) struct Ready(VecDeque<(Operation, Result<Ticket>)>);

impl Ready {
    /// Tells an operation's signals which ticket reaches them, or why none will.
    pub(super) fn conclude(
        &mut self,
        engine: &Arc<Engine>,
        signals: &[Timepoint],
        outcome: &Result<Ticket>,
    ) {
        for signal in signals {
            match outcome {
                Ok(ticket) => signal.timeline().promise(signal.value(), engine, *ticket, self),
                Err(error) => signal.timeline().fail(error.clone(), self),
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn run(&mut self) {
        while let Some((operation, waited)) = self.0.pop_front() {
            let outcome = waited.and_then(|after| operation.start(after));
            self.conclude(&operation.engine, &operation.signals, &outcome);
        }
    }
}
