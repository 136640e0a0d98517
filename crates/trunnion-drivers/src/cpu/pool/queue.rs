//! Runs submissions stage by stage, one submission at a time and in order.
//!
//! There is no dedicated scheduler thread. The thread that owns the [`ActiveSubmission`] advances
//! it: that thread runs cheap stages serially, and posts the submission as a [`SharedTask`] at the
//! next expensive stage. The thread that finishes that stage becomes the next owner.

use std::collections::VecDeque;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use trunnion_hal::backend::{Address, Progress, Ticket};
use trunnion_hal::cancel::{self, RunGuard, Token};
use trunnion_hal::{Error, ErrorKind, Result};

use super::event_count::EventCount;
use super::schedule::{CostHistory, Schedule, Stage};
use super::shared_task::SharedTask;
use crate::cpu::lock;
use crate::cpu::memory::LocalMemory;
use crate::cpu::plan::{Part, Submission};
use crate::cpu::platform::FlushDenormals;
use crate::cpu::stopwatch::Stopwatch;

/// Consecutive serial stages are timed together. If they take twice their expected time plus this
/// much, their costs are measured again one by one.
const TOLERATED_DELAY: Duration = Duration::from_micros(20);
/// The most workers that one thread wakes, because each wake-up costs a system call. The woken
/// workers wake others.
const WAKE_FAN_OUT: u32 = 2;
/// The initial capacity for queued submissions and their binding tables, so that queueing normally
/// does not allocate.
const BACKLOG_JOBS: usize = 1024;
const BACKLOG_ENTRIES: usize = 16 * BACKLOG_JOBS;

pub(super) struct Queue {
    pub(super) shared_task: SharedTask<ActiveSubmission>,
    pub(super) history: CostHistory,
    /// Notified when a stage needs more workers.
    pub(super) worker_event: EventCount,
    /// Wakes the thread in the caller slot when a stage is posted, and when a submission ends.
    pub(super) caller_event: EventCount,
    /// Notified when a submission ends.
    pub(super) completion_event: EventCount,
    pub(super) threads: u32,
    backlog: Mutex<Backlog>,
    completed: AtomicU64,
    /// The latest ticket that was submitted asynchronously, rather than by a blocking call.
    last_unawaited: AtomicU64,
    /// The cancellation token of the running submission. The pointer is compared, never
    /// dereferenced.
    running_token: AtomicPtr<Token>,
    fault: OnceLock<Error>,
    /// Whether all work has stopped after a fault.
    is_lost: AtomicBool,
}

/// The running submission. Owning this value gives a thread the right to advance the submission.
#[derive(Default)]
pub(super) struct ActiveSubmission {
    job: Option<Job>,
    /// Holds the job's cancellation token for as long as the job runs.
    guard: Option<RunGuard>,
    ticket: Ticket,
    table: Vec<Address>,
    stage: usize,
    /// How many parts each step of the posted stage is split into. Each part is one chunk.
    parts: u32,
}

struct Job {
    schedule: Arc<Schedule>,
    stopwatch: Option<Stopwatch>,
    /// Moved to [`ActiveSubmission::guard`] when the job starts.
    token: Option<Arc<Token>>,
}

struct Backlog {
    /// The reusable [`ActiveSubmission`], which is stored here while the queue is idle.
    active: Option<Box<ActiveSubmission>>,
    /// The queued jobs, each with the number of its entries in `tables`.
    jobs: VecDeque<(Job, usize)>,
    tables: VecDeque<Address>,
}

impl Queue {
    /// `threads` counts the workers and the caller slot. The first ticket will be `completed + 1`.
    pub(super) fn new(threads: u32, completed: Ticket) -> Self {
        Self {
            shared_task: SharedTask::new(),
            history: CostHistory::new(),
            worker_event: EventCount::default(),
            caller_event: EventCount::default(),
            completion_event: EventCount::default(),
            threads,
            backlog: Mutex::new(Backlog {
                active: Some(Box::default()),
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

    /// Whether `ticket` has completed, or never will because the device is lost.
    pub(super) fn is_finished(&self, ticket: Ticket) -> bool {
        self.completed.load(Acquire) >= ticket || self.is_lost.load(Acquire)
    }

    pub(super) fn last_unawaited(&self) -> Ticket {
        self.last_unawaited.load(Relaxed)
    }

    /// Whether this thread may run work of the current submission. An interruptible thread runs
    /// only the work of its own call, because an interrupt could not abandon another call's kernel.
    pub(super) fn may_run_current(&self) -> bool {
        cancel::with_token(|token| {
            let is_running = |token| ptr::eq(Arc::as_ptr(token), self.running_token.load(Relaxed));
            token.is_none_or(|token| !token.is_interruptible() || is_running(token))
        })
    }

    /// Returns the latest completed ticket, or the fault that prevents `ticket` from completing.
    pub(super) fn completed_or_error(&self, ticket: Ticket) -> Result<Ticket> {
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
        self.completed_or_error(ticket)?;
        if !job.token.as_deref().is_some_and(Token::is_call) {
            self.last_unawaited.store(ticket, Relaxed);
        }
        let Some(mut active) = backlog.active.take() else {
            backlog.jobs.push_back((job, table.len()));
            backlog.tables.extend(table);
            return Ok(Progress::Running);
        };
        drop(backlog);
        self.start(&mut active, job, ticket, table.iter().copied());
        let _mode = FlushDenormals::enter();
        self.advance(active, 0, &mut lock(memory));
        Ok(if self.completed_or_error(ticket)? < ticket {
            Progress::Running
        } else {
            Progress::Completed
        })
    }

    /// Runs chunks of the posted stage, within the bounds of [`SharedTask::work`]. If this thread
    /// finishes the stage, it also advances the submission. The caller must then call `work` again,
    /// or call [`wake_workers`](Self::wake_workers), so that the next stage has enough threads.
    pub(super) fn work(
        &self,
        limit: Option<Duration>,
        end: Instant,
        memory: &mut LocalMemory,
        _: &FlushDenormals,
    ) {
        let run = |active: &ActiveSubmission, chunk: u32| {
            let Some((job, stage)) = active.current() else { return };
            if self.fault.get().is_none() {
                let step = stage.steps.start + (chunk / active.parts) as usize;
                let part = Part { index: chunk % active.parts, count: active.parts };
                // SAFETY: the issuer keeps the operands valid until the ticket completes. Only this
                // stage is running, and each chunk is claimed once.
                self.record_device_loss(unsafe {
                    job.schedule.plan.run_part(step, part, active.submission(), memory)
                });
            }
        };
        if let Some((mut active, busy)) = self.shared_task.work(limit, end, run) {
            if let Some((_, stage)) = active.current() {
                stage.record_time(busy, &self.history);
            }
            active.stage += 1;
            self.advance(active, 1, memory);
        }
    }

    /// Wakes workers if fewer are awake than there are `chunks` to run.
    pub(super) fn wake_workers(&self, chunks: u32) {
        let awake = (self.threads - 1).saturating_sub(self.worker_event.sleepers());
        if chunks > awake {
            self.worker_event.notify((chunks - awake).min(WAKE_FAN_OUT));
        }
    }

    /// Records an error that loses the device. Any other error has already stopped the job's token,
    /// and ends only that job.
    fn record_device_loss(&self, completed_or_error: Result<()>) {
        if let Some(fault) =
            completed_or_error.err().filter(|error| error.kind() == ErrorKind::DeviceLost)
        {
            let _ = self.fault.set(fault);
        }
    }

    /// Runs serial stages and starts queued submissions, until a parallel stage is posted or the
    /// queue is empty. This thread will take `own_chunks` of that stage, so it wakes that many
    /// fewer workers.
    fn advance(
        &self,
        mut active: Box<ActiveSubmission>,
        own_chunks: u32,
        memory: &mut LocalMemory,
    ) {
        loop {
            if self.fault.get().is_none() && self.may_run_current() {
                self.record_device_loss(self.run_serial_stages(&mut active, memory));
            }
            if let Some((_, stage)) = active.current().filter(|_| self.fault.get().is_none()) {
                let (parts, chunk_time) = stage.partition(self.threads);
                let chunks = parts * stage.steps.len() as u32;
                active.parts = parts;
                self.shared_task.post(active, chunks, chunk_time);
                self.caller_event.notify_all();
                return self.wake_workers(chunks - own_chunks);
            }
            let next = self.finish(active);
            self.caller_event.notify_all();
            self.completion_event.notify_all();
            let Some(next) = next else { return };
            active = next;
        }
    }

    /// Runs stages on this thread, up to the next stage that should run in parallel.
    fn run_serial_stages(
        &self,
        active: &mut ActiveSubmission,
        memory: &mut LocalMemory,
    ) -> Result<()> {
        let ActiveSubmission {
            job: Some(Job { schedule, stopwatch, .. }),
            guard,
            table,
            stage: next,
            ..
        } = active
        else {
            return Ok(());
        };
        let token = guard.as_ref().map(RunGuard::token);
        let submission = Submission { table, stopwatch: stopwatch.as_ref(), token };
        let mut timed = |stages: &[Stage]| {
            let steps = stages[0].steps.start..stages[stages.len() - 1].steps.end;
            let start = Instant::now();
            // SAFETY: the issuer keeps the operands valid until the ticket completes, and no other
            // work runs while this thread owns the active submission.
            unsafe { schedule.plan.run(steps, submission, memory) }.map(|()| start.elapsed())
        };
        loop {
            let rest = &schedule.stages[*next..];
            let costs = rest.iter().map_while(Stage::serial_cost);
            let (serial, nanos) =
                costs.fold((0, 0), |(n, sum), cost| (n + 1, sum + u64::from(cost)));
            if serial > 0 {
                if timed(&rest[..serial])? > Duration::from_nanos(2 * nanos) + TOLERATED_DELAY {
                    rest[..serial].iter().for_each(|stage| stage.invalidate_cost(&self.history));
                }
                *next += serial;
            } else if rest.first().is_some_and(|stage| stage.should_probe_serial(self.threads)) {
                rest[0].record_serial_time(timed(&rest[..1])?, &self.history);
                *next += 1;
            } else {
                return Ok(());
            }
        }
    }

    /// Marks the submission as completed. If another is queued, starts and returns it.
    fn finish(&self, mut active: Box<ActiveSubmission>) -> Option<Box<ActiveSubmission>> {
        // Drop this reference to the schedule before reporting completion, so that the command
        // buffer's owner holds the last reference and frees the schedule.
        (active.job, active.guard) = (None, None);
        let backlog = &mut *lock(&self.backlog);
        if self.fault.get().is_some() {
            backlog.jobs.clear();
            self.is_lost.store(true, Release);
            return None;
        }
        self.completed.store(active.ticket, Release);
        let Some((job, table_len)) = backlog.jobs.pop_front() else {
            backlog.active = Some(active);
            return None;
        };
        let ticket = active.ticket + 1;
        self.start(&mut active, job, ticket, backlog.tables.drain(..table_len));
        Some(active)
    }

    fn start(
        &self,
        active: &mut ActiveSubmission,
        mut job: Job,
        ticket: Ticket,
        table: impl Iterator<Item = Address>,
    ) {
        let token = job.token.as_ref().map_or(ptr::null(), Arc::as_ptr);
        self.running_token.store(token.cast_mut(), Relaxed);
        active.guard = job.token.take().map(Token::start);
        (active.job, active.ticket, active.stage) = (Some(job), ticket, 0);
        active.table.clear();
        active.table.extend(table);
    }
}

impl ActiveSubmission {
    fn token(&self) -> Option<&Token> {
        self.guard.as_ref().map(RunGuard::token)
    }

    fn submission(&self) -> Submission<'_> {
        let stopwatch = self.job.as_ref().and_then(|job| job.stopwatch.as_ref());
        Submission { table: &self.table, stopwatch, token: self.token() }
    }

    /// Returns the stage to run, or `None` if the job has ended or was stopped.
    fn current(&self) -> Option<(&Job, &Stage)> {
        let job = self.job.as_ref().filter(|_| !self.token().is_some_and(Token::is_stopped))?;
        Some((job, job.schedule.stages.get(self.stage)?))
    }
}
