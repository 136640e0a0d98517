//! The threads of `local-task`.
//!
//! For a device of N threads there are N - 1 workers and one seat. A caller that waits takes the
//! seat and works too. If it cannot, as a piece might outlast its time-out, a deputy thread does.

mod bell;
mod board;
mod fork;
mod queue;
mod schedule;
mod turn;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use trunnion_hal::backend::{Address, BackendCommandBuffer, Progress, Ticket, Timer};
use trunnion_hal::{Result, error};

use super::lock;
use super::memory::LocalMemory;
use super::plan::Plan;
use super::platform::FlushDenormals;
use super::stopwatch::Stopwatch;
use bell::{Bell, spin};
use fork::CurrentWorkers;
use queue::Queue;
use schedule::Schedule;
use turn::{Cores, SEAT};

/// As much as a main thread has, so that a kernel which runs there runs here.
const STACK_LEN: usize = 8 << 20;

/// Must be idle when it is dropped.
pub(super) struct Pool(Arc<CurrentWorkers>);

/// The pool's threads in one process.
struct Workers {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

struct Shared {
    queue: Queue,
    cores: Cores,
    submitter: Mutex<LocalMemory>,
    seat: Mutex<LocalMemory>,
    /// The latest ticket that a caller waits for without helping.
    deputy_ticket: AtomicU64,
    deputy_bell: Bell,
    is_closing: AtomicBool,
    /// The fork generation whose threads use this state.
    generation: u32,
    /// The latest ticket that a fork has waited for.
    needed_by_child: AtomicU64,
}

impl Workers {
    fn start(threads: u32, move_workers: bool, completed: Ticket) -> Result<Self> {
        let shared = Arc::new(Shared {
            queue: Queue::new(threads, completed),
            cores: Cores::new(threads, move_workers),
            submitter: Mutex::default(),
            seat: Mutex::default(),
            deputy_ticket: AtomicU64::new(0),
            deputy_bell: Bell::default(),
            is_closing: AtomicBool::new(false),
            generation: trunnion_hal::fork::generation(),
            needed_by_child: AtomicU64::new(0),
        });
        let mut pool = Self { shared, threads: Vec::new() };
        for place in 0..threads {
            let shared = pool.shared.clone();
            let role = move || if place == SEAT { shared.deputise() } else { shared.serve(place) };
            let builder = thread::Builder::new().name(format!("trunnion-{place}"));
            let thread = builder.stack_size(STACK_LEN).spawn(role);
            pool.threads.push(thread.map_err(|cause| {
                error!(
                    OutOfMemory,
                    "cannot start {threads} threads: {cause}; use local-sync, or fewer threads"
                )
                .with_source(cause)
            })?);
        }
        Ok(pool)
    }
}

impl Pool {
    /// Starts a pool for two threads or more.
    pub(super) fn start(threads: u32, move_workers: bool) -> Result<Self> {
        CurrentWorkers::start(threads, move_workers).map(Arc::new).map(Self)
    }

    pub(super) fn prepare(&self, plan: Plan) -> Box<dyn BackendCommandBuffer> {
        let Queue { history, threads, .. } = &self.0.latest().queue;
        let schedule = Arc::new(Schedule::new(plan, history, *threads));
        Box::new(Pooled { schedule, workers: self.0.clone() })
    }

    /// A time-out can be passed by the length of one piece, which is expected to be shorter.
    pub(super) fn wait(&self, ticket: Ticket, timeout: Option<Duration>) -> Result<Ticket> {
        let shared @ Shared { queue, seat, deputy_ticket, deputy_bell, .. } = self.0.latest();
        if shared.is_inherited() {
            // Every ticket so far is the parent's, and none of its work runs here.
            return shared.check_inheritance().map(|()| ticket);
        }
        if timeout == Some(Duration::ZERO) {
            return queue.outcome(ticket);
        }
        let bounds = timeout.and_then(|limit| Some((limit, Instant::now().checked_add(limit)?)));
        let deadline = bounds.map(|(_, deadline)| deadline);
        if let Ok(mut memory) = seat.try_lock() {
            shared.help(ticket, bounds, &mut memory);
        }
        while !queue.is_settled(ticket) && !has_passed(deadline) {
            deputy_ticket.fetch_max(ticket, Relaxed);
            deputy_bell.ring_all();
            queue.end_bell.sleep(deadline, || queue.is_settled(ticket));
        }
        queue.outcome(ticket)
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.shared.is_closing.store(true, Relaxed);
        self.shared.queue.worker_bell.ring_all();
        self.shared.deputy_bell.ring_all();
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}

fn has_passed(deadline: Option<Instant>) -> bool {
    deadline.is_some_and(|deadline| Instant::now() >= deadline)
}

impl Shared {
    /// The life of a worker.
    fn serve(&self, place: u32) {
        let (queue, mode, mut memory) =
            (&self.queue, FlushDenormals::enter(), LocalMemory::default());
        let is_closing = || self.is_closing.load(Relaxed);
        let is_called = || queue.board.unclaimed() > 0 || is_closing();
        loop {
            queue.worker_bell.sleep(None, is_called);
            if is_closing() {
                return;
            }
            queue.recruit(queue.board.unclaimed());
            let mut turn = self.cores.begin(place);
            while spin(None, is_called) && !is_closing() {
                turn.renew();
                queue.work(None, turn.end, &mut memory, &mode);
            }
        }
    }

    /// The life of the deputy.
    fn deputise(&self) {
        let is_needed = || !self.queue.is_settled(self.deputy_ticket.load(Relaxed));
        while !self.is_closing.load(Relaxed) {
            if is_needed() {
                self.help(self.deputy_ticket.load(Relaxed), None, &mut lock(&self.seat));
            }
            self.deputy_bell.sleep(None, || is_needed() || self.is_closing.load(Relaxed));
        }
    }

    /// Works from the seat until a ticket is settled, or the `bounds` are in the way: the longest
    /// piece to start, and when to stop.
    fn help(&self, ticket: Ticket, bounds: Option<(Duration, Instant)>, memory: &mut LocalMemory) {
        let (queue, mode) = (&self.queue, FlushDenormals::enter());
        let (limit, deadline) = bounds.unzip();
        let is_too_long = || limit.is_some_and(|limit| queue.board.offers_longer_than(limit));
        let is_over = || queue.is_settled(ticket) || has_passed(deadline);
        let goes_on = || !is_over() && !is_too_long() && queue.may_help();
        let is_ready = || queue.board.unclaimed() > 0 || queue.is_settled(ticket);
        while goes_on() {
            let mut turn = self.cores.begin(SEAT);
            while spin(deadline, is_ready) && goes_on() {
                turn.renew();
                if has_passed(deadline) {
                    break;
                }
                let end = deadline.map_or(turn.end, |deadline| deadline.min(turn.end));
                queue.work(limit, end, memory, &mode);
            }
            drop(turn);
            if goes_on() {
                queue.helper_bell.sleep(deadline, is_ready);
            }
        }
        queue.recruit(queue.board.unclaimed());
    }
}

struct Pooled {
    schedule: Arc<Schedule>,
    workers: Arc<CurrentWorkers>,
}

impl BackendCommandBuffer for Pooled {
    unsafe fn issue(&mut self, table: &[Address], ticket: Ticket) -> Result<Progress> {
        let Shared { queue, submitter, .. } = self.workers.for_issue(ticket)?;
        // SAFETY: the caller's promise is the same.
        unsafe { queue.issue(&self.schedule, table, ticket, submitter, None) }
    }

    unsafe fn issue_timed(&mut self, table: &[Address], ticket: Ticket) -> Result<Box<dyn Timer>> {
        let Shared { queue, submitter, .. } = self.workers.for_issue(ticket)?;
        let stopwatch = Stopwatch::new(self.schedule.plan.steps());
        // SAFETY: the caller's promise is the same.
        unsafe { queue.issue(&self.schedule, table, ticket, submitter, Some(stopwatch.clone())) }?;
        Ok(Box::new(stopwatch))
    }
}
