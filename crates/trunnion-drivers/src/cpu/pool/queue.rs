//! Takes submissions through their stages, one at a time and in order.
//!
//! No thread is in charge for long. The one that holds the [`Baton`] leads: it runs small stages
//! itself, and posts the next large one, with the baton, on the board. Whichever thread ends that
//! stage leads next.

use std::collections::VecDeque;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use trunnion_hal::backend::{Address, Progress, Ticket};
use trunnion_hal::cancel::{self, RunGuard, Token};
use trunnion_hal::{Error, ErrorKind, Result};

use super::bell::Bell;
use super::board::Board;
use super::schedule::{History, Schedule, Stage};
use crate::cpu::lock;
use crate::cpu::memory::LocalMemory;
use crate::cpu::plan::{Part, Submission};
use crate::cpu::platform::FlushDenormals;
use crate::cpu::stopwatch::Stopwatch;

/// Small stages are timed together, and are each timed again if they take twice what was expected
/// and this much more.
const TOLERATED_DELAY: Duration = Duration::from_micros(20);
/// A thread wakes no more workers than this, and those wake others, as each costs it a system call.
const WAKE_FAN_OUT: u32 = 2;
/// Room for submissions that wait their turn, and for their tables, so that they need no more.
const BACKLOG_JOBS: usize = 1024;
const BACKLOG_ENTRIES: usize = 16 * BACKLOG_JOBS;

pub(super) struct Queue {
    pub(super) board: Board<Baton>,
    pub(super) history: History,
    /// Rung when a stage needs more workers.
    pub(super) worker_bell: Bell,
    /// Rung when a stage is posted, and when a submission ends.
    pub(super) helper_bell: Bell,
    /// Rung when a submission ends.
    pub(super) end_bell: Bell,
    pub(super) threads: u32,
    backlog: Mutex<Backlog>,
    completed: AtomicU64,
    /// The latest ticket that no blocking call waits for.
    last_unawaited: AtomicU64,
    /// The token of the running submission, only to be compared.
    running_token: AtomicPtr<Token>,
    fault: OnceLock<Error>,
    /// Whether all work has stopped after a fault.
    is_lost: AtomicBool,
}

/// The submission that is running, and the right to advance it.
#[derive(Default)]
pub(super) struct Baton {
    job: Option<Job>,
    /// The token of the job, for as long as the job runs.
    guard: Option<RunGuard>,
    ticket: Ticket,
    table: Vec<Address>,
    stage: usize,
    /// How many parts each step of a posted stage is cut into.
    parts: u32,
}

struct Job {
    schedule: Arc<Schedule>,
    stopwatch: Option<Stopwatch>,
    /// Taken when the job starts.
    token: Option<Arc<Token>>,
}

struct Backlog {
    /// It lies here while no work is running.
    baton: Option<Box<Baton>>,
    /// Each with the length of its table.
    jobs: VecDeque<(Job, usize)>,
    tables: VecDeque<Address>,
}

impl Queue {
    /// `threads` counts the workers and one helper. The first ticket will be `completed + 1`.
    pub(super) fn new(threads: u32, completed: Ticket) -> Self {
        Self {
            board: Board::new(),
            history: History::new(),
            worker_bell: Bell::default(),
            helper_bell: Bell::default(),
            end_bell: Bell::default(),
            threads,
            backlog: Mutex::new(Backlog {
                baton: Some(Box::default()),
                jobs: VecDeque::with_capacity(BACKLOG_JOBS),
                tables: VecDeque::with_capacity(BACKLOG_ENTRIES),
            }),
            completed: AtomicU64::new(completed),
            last_unawaited: AtomicU64::new(0),
            running_token: AtomicPtr::default(),
            fault: OnceLock::new(),
            is_lost: AtomicBool::new(false),
        }
    }

    /// Whether a ticket has completed, or never will.
    pub(super) fn is_settled(&self, ticket: Ticket) -> bool {
        self.completed.load(Acquire) >= ticket || self.is_lost.load(Acquire)
    }

    pub(super) fn last_unawaited(&self) -> Ticket {
        self.last_unawaited.load(Relaxed)
    }

    /// Whether this thread may run pieces of the current submission. An interruptible thread runs
    /// only its own call's, because it could not abandon another call's kernel.
    pub(super) fn may_help(&self) -> bool {
        cancel::with_token(|token| {
            let is_running = |token| ptr::eq(Arc::as_ptr(token), self.running_token.load(Relaxed));
            token.is_none_or(|token| !token.is_interruptible() || is_running(token))
        })
    }

    /// The latest ticket that has completed, unless a fault keeps it from reaching `ticket`.
    pub(super) fn outcome(&self, ticket: Ticket) -> Result<Ticket> {
        let fault = self.is_lost.load(Acquire).then(|| self.fault.get()).flatten();
        match (self.completed.load(Acquire), fault) {
            (completed, Some(fault)) if completed < ticket => Err(fault.clone()),
            (completed, _) => Ok(completed),
        }
    }

    /// # Safety
    ///
    /// As for [`issue`](trunnion_hal::backend::BackendCommandBuffer::issue).
    pub(super) unsafe fn issue(
        &self,
        schedule: &Arc<Schedule>,
        table: &[Address],
        ticket: Ticket,
        memory: &Mutex<LocalMemory>,
        stopwatch: Option<Stopwatch>,
    ) -> Result<Progress> {
        let job = Job { schedule: schedule.clone(), stopwatch, token: cancel::token() };
        let mut backlog = lock(&self.backlog);
        self.outcome(ticket)?;
        if !job.token.as_deref().is_some_and(Token::is_call) {
            self.last_unawaited.store(ticket, Relaxed);
        }
        let Some(mut baton) = backlog.baton.take() else {
            backlog.jobs.push_back((job, table.len()));
            backlog.tables.extend(table);
            return Ok(Progress::Running);
        };
        drop(backlog);
        self.start(&mut baton, job, ticket, table.iter().copied());
        let _mode = FlushDenormals::enter();
        self.lead(baton, 0, &mut lock(memory));
        Ok(if self.outcome(ticket)? < ticket { Progress::Running } else { Progress::Completed })
    }

    /// Does pieces of the posted stage, within the bounds of [`Board::work`], and leads if that
    /// ends it. The caller must then come back for more, or [`recruit`](Self::recruit) others.
    pub(super) fn work(
        &self,
        limit: Option<Duration>,
        end: Instant,
        memory: &mut LocalMemory,
        _: &FlushDenormals,
    ) {
        let run = |baton: &Baton, piece: u32| {
            let Some((job, stage)) = baton.current() else { return };
            if self.fault.get().is_none() {
                let step = stage.steps.start + (piece / baton.parts) as usize;
                let part = Part { index: piece % baton.parts, of: baton.parts };
                // SAFETY: the issuer keeps the operands valid until the ticket completes; only this
                // stage is running, and each piece is claimed once.
                self.note(unsafe {
                    job.schedule.plan.run_part(step, part, baton.submission(), memory)
                });
            }
        };
        if let Some((mut baton, busy)) = self.board.work(limit, end, run) {
            if let Some((_, stage)) = baton.current() {
                stage.measured(busy, &self.history);
            }
            baton.stage += 1;
            self.lead(baton, 1, memory);
        }
    }

    /// Wakes workers until as many are awake as there are `pieces` for them.
    pub(super) fn recruit(&self, pieces: u32) {
        let awake = (self.threads - 1).saturating_sub(self.worker_bell.sleepers());
        if pieces > awake {
            self.worker_bell.ring((pieces - awake).min(WAKE_FAN_OUT));
        }
    }

    /// Any other error than the device's loss has stopped the job's token, and ends only that job.
    fn note(&self, outcome: Result<()>) {
        if let Some(fault) = outcome.err().filter(|error| error.kind() == ErrorKind::DeviceLost) {
            let _ = self.fault.set(fault);
        }
    }

    /// Goes on until a stage is posted, of which this thread will take `own_pieces`, or until there
    /// is nothing to do.
    fn lead(&self, mut baton: Box<Baton>, own_pieces: u32, memory: &mut LocalMemory) {
        loop {
            if self.fault.get().is_none() && self.may_help() {
                self.note(self.run_alone(&mut baton, memory));
            }
            if let Some((_, stage)) = baton.current().filter(|_| self.fault.get().is_none()) {
                let (parts, piece_time) = stage.cut(self.threads);
                let pieces = parts * stage.steps.len() as u32;
                baton.parts = parts;
                self.board.post(baton, pieces, piece_time);
                self.helper_bell.ring_all();
                return self.recruit(pieces - own_pieces);
            }
            let next = self.finish(baton);
            self.helper_bell.ring_all();
            self.end_bell.ring_all();
            let Some(next) = next else { return };
            baton = next;
        }
    }

    /// Runs stages up to the next one that is to be shared.
    fn run_alone(&self, baton: &mut Baton, memory: &mut LocalMemory) -> Result<()> {
        let Baton { job: Some(Job { schedule, stopwatch, .. }), guard, table, stage: next, .. } =
            baton
        else {
            return Ok(());
        };
        let token = guard.as_ref().map(RunGuard::token);
        let submission = Submission { table, stopwatch: stopwatch.as_ref(), token };
        let mut timed = |stages: &[Stage]| {
            let steps = stages[0].steps.start..stages[stages.len() - 1].steps.end;
            let start = Instant::now();
            // SAFETY: the issuer keeps the operands valid until the ticket completes, and nothing
            // else runs while the baton is held.
            unsafe { schedule.plan.run(steps, submission, memory) }.map(|()| start.elapsed())
        };
        loop {
            let rest = &schedule.stages[*next..];
            let costs = rest.iter().map_while(Stage::small_cost);
            let (small, nanos) =
                costs.fold((0, 0), |(n, sum), cost| (n + 1, sum + u64::from(cost)));
            if small > 0 {
                if timed(&rest[..small])? > Duration::from_nanos(2 * nanos) + TOLERATED_DELAY {
                    rest[..small].iter().for_each(|stage| stage.doubt(&self.history));
                }
                *next += small;
            } else if rest.first().is_some_and(|stage| stage.is_on_trial(self.threads)) {
                rest[0].tried_alone(timed(&rest[..1])?, &self.history);
                *next += 1;
            } else {
                return Ok(());
            }
        }
    }

    /// Reports the end of a submission, and gives the baton back if there is another.
    fn finish(&self, mut baton: Box<Baton>) -> Option<Box<Baton>> {
        // Let go first, so that the owner's drop, after the report, is what frees it.
        (baton.job, baton.guard) = (None, None);
        let backlog = &mut *lock(&self.backlog);
        if self.fault.get().is_some() {
            backlog.jobs.clear();
            self.is_lost.store(true, Release);
            return None;
        }
        self.completed.store(baton.ticket, Release);
        let Some((job, table_len)) = backlog.jobs.pop_front() else {
            backlog.baton = Some(baton);
            return None;
        };
        let ticket = baton.ticket + 1;
        self.start(&mut baton, job, ticket, backlog.tables.drain(..table_len));
        Some(baton)
    }

    fn start(
        &self,
        baton: &mut Baton,
        mut job: Job,
        ticket: Ticket,
        table: impl Iterator<Item = Address>,
    ) {
        let token = job.token.as_ref().map_or(ptr::null(), Arc::as_ptr);
        self.running_token.store(token.cast_mut(), Relaxed);
        baton.guard = job.token.take().map(Token::start);
        (baton.job, baton.ticket, baton.stage) = (Some(job), ticket, 0);
        baton.table.clear();
        baton.table.extend(table);
    }
}

impl Baton {
    fn token(&self) -> Option<&Token> {
        self.guard.as_ref().map(RunGuard::token)
    }

    fn submission(&self) -> Submission<'_> {
        let stopwatch = self.job.as_ref().and_then(|job| job.stopwatch.as_ref());
        Submission { table: &self.table, stopwatch, token: self.token() }
    }

    /// The stage to run, unless the job has ended or was stopped.
    fn current(&self) -> Option<(&Job, &Stage)> {
        let job = self.job.as_ref().filter(|_| !self.token().is_some_and(Token::is_stopped))?;
        Some((job, job.schedule.stages.get(self.stage)?))
    }
}
