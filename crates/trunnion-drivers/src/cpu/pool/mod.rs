//! The thread pool of `local-task`.
//!
//! A command buffer is a sequence of *stages*, whose commands may all run at once. A cheap stage
//! runs serially on one thread. An expensive stage is split into *chunks*, which threads claim.
//!
//! A device with N threads has N - 1 workers and one *caller slot*. A caller that blocks on the
//! device takes that slot and also runs chunks. If the caller cannot, for example because a chunk
//! may run past its timeout, a *fallback worker* takes the slot instead.

mod event_count;
mod fork;
mod queue;
mod schedule;
mod shared_task;
mod time_slice;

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
use event_count::{EventCount, spin};
use fork::CurrentWorkers;
use queue::Queue;
use schedule::Schedule;
use time_slice::{CALLER_SLOT, Cores};

/// The usual size of a main thread's stack, so that a kernel which runs on the main thread also
/// runs on a worker.
const STACK_LEN: usize = 8 << 20;

/// A device's thread pool. It must be idle when it is dropped.
pub(super) struct Pool(Arc<CurrentWorkers>);

/// The pool's threads in one process.
struct Workers {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

/// The state that the pool's threads and its callers share.
struct Shared {
    queue: Queue,
    cores: Cores,
    /// Workgroup memory for the serial stages that run inside `issue`.
    submitter_memory: Mutex<LocalMemory>,
    /// The thread that holds this lock occupies the caller slot, and uses its workgroup memory.
    caller_slot: Mutex<LocalMemory>,
    /// The latest ticket that a caller waits for without running chunks. The fallback worker runs
    /// until this ticket finishes.
    fallback_ticket: AtomicU64,
    fallback_event: EventCount,
    is_closing: AtomicBool,
    /// The fork generation whose threads use this state.
    generation: u32,
    /// The latest ticket that a fork has waited for, and whose results a child may therefore
    /// expect.
    needed_by_child: AtomicU64,
}

impl Workers {
    fn start(threads: u32, move_workers: bool, completed: Ticket) -> Result<Self> {
        let shared = Arc::new(Shared {
            queue: Queue::new(threads, completed),
            cores: Cores::new(threads, move_workers),
            submitter_memory: Mutex::default(),
            caller_slot: Mutex::default(),
            fallback_ticket: AtomicU64::new(0),
            fallback_event: EventCount::default(),
            is_closing: AtomicBool::new(false),
            generation: trunnion_hal::fork::generation(),
            needed_by_child: AtomicU64::new(0),
        });
        let mut pool = Self { shared, threads: Vec::new() };
        for thread_index in 0..threads {
            let shared = pool.shared.clone();
            let role = move || {
                if thread_index == CALLER_SLOT {
                    shared.run_fallback_worker()
                } else {
                    shared.run_worker(thread_index)
                }
            };
            let builder = thread::Builder::new().name(format!("trunnion-{thread_index}"));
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
    /// Starts a pool. `threads` must be at least 2, and includes the caller slot.
    pub(super) fn start(threads: u32, move_workers: bool) -> Result<Self> {
        CurrentWorkers::start(threads, move_workers).map(Arc::new).map(Self)
    }

    pub(super) fn prepare(&self, plan: Plan) -> Box<dyn BackendCommandBuffer> {
        let Queue { history, threads, .. } = &self.0.latest().queue;
        let schedule = Arc::new(Schedule::new(plan, history, *threads));
        Box::new(PooledCommandBuffer { schedule, workers: self.0.clone() })
    }

    /// Waits for `ticket`, and returns the latest completed ticket. The wait may overrun `timeout`
    /// by one chunk, but the caller only starts chunks that are expected to be shorter than
    /// `timeout`.
    pub(super) fn wait(&self, ticket: Ticket, timeout: Option<Duration>) -> Result<Ticket> {
        let shared @ Shared { queue, caller_slot, fallback_ticket, fallback_event, .. } =
            self.0.latest();
        if shared.is_inherited() {
            // Every ticket so far was issued by the parent process, and none of that work runs
            // here.
            return shared.check_parent_finished().map(|()| ticket);
        }
        if timeout == Some(Duration::ZERO) {
            return queue.completed_or_error(ticket);
        }
        let bounds = timeout.and_then(|limit| Some((limit, Instant::now().checked_add(limit)?)));
        let deadline = bounds.map(|(_, deadline)| deadline);
        if let Ok(mut memory) = caller_slot.try_lock() {
            shared.work_in_caller_slot(ticket, bounds, &mut memory);
        }
        while !queue.is_finished(ticket) && !has_passed(deadline) {
            fallback_ticket.fetch_max(ticket, Relaxed);
            fallback_event.notify_all();
            queue.completion_event.sleep(deadline, || queue.is_finished(ticket));
        }
        queue.completed_or_error(ticket)
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.shared.is_closing.store(true, Relaxed);
        self.shared.queue.worker_event.notify_all();
        self.shared.fallback_event.notify_all();
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}

fn has_passed(deadline: Option<Instant>) -> bool {
    deadline.is_some_and(|deadline| Instant::now() >= deadline)
}

impl Shared {
    /// The main loop of a worker thread.
    fn run_worker(&self, thread_index: u32) {
        let queue = &self.queue;
        let mode = FlushDenormals::enter();
        let mut memory = LocalMemory::default();
        let is_closing = || self.is_closing.load(Relaxed);
        let should_wake = || queue.shared_task.unclaimed() > 0 || is_closing();
        loop {
            queue.worker_event.sleep(None, should_wake);
            if is_closing() {
                return;
            }
            queue.wake_workers(queue.shared_task.unclaimed());
            let mut time_slice = self.cores.begin(thread_index);
            while spin(None, should_wake) && !is_closing() {
                time_slice.renew();
                queue.work(None, time_slice.end, &mut memory, &mode);
            }
        }
    }

    /// The main loop of the fallback worker.
    fn run_fallback_worker(&self) {
        let is_needed = || !self.queue.is_finished(self.fallback_ticket.load(Relaxed));
        while !self.is_closing.load(Relaxed) {
            if is_needed() {
                self.work_in_caller_slot(
                    self.fallback_ticket.load(Relaxed),
                    None,
                    &mut lock(&self.caller_slot),
                );
            }
            self.fallback_event.sleep(None, || is_needed() || self.is_closing.load(Relaxed));
        }
    }

    /// Runs chunks in the caller slot until `ticket` finishes. `bounds` holds the longest chunk to
    /// start and a deadline; the function returns early if either prevents further work.
    fn work_in_caller_slot(
        &self,
        ticket: Ticket,
        bounds: Option<(Duration, Instant)>,
        memory: &mut LocalMemory,
    ) {
        let queue = &self.queue;
        let mode = FlushDenormals::enter();
        let (limit, deadline) = bounds.unzip();
        let is_too_long =
            || limit.is_some_and(|limit| queue.shared_task.has_chunks_longer_than(limit));
        let is_done = || queue.is_finished(ticket) || has_passed(deadline);
        let should_continue = || !is_done() && !is_too_long() && queue.may_run_current();
        let is_ready = || queue.shared_task.unclaimed() > 0 || queue.is_finished(ticket);
        while should_continue() {
            let mut time_slice = self.cores.begin(CALLER_SLOT);
            while spin(deadline, is_ready) && should_continue() {
                time_slice.renew();
                if has_passed(deadline) {
                    break;
                }
                let end = deadline.map_or(time_slice.end, |deadline| deadline.min(time_slice.end));
                queue.work(limit, end, memory, &mode);
            }
            drop(time_slice);
            if should_continue() {
                queue.caller_event.sleep(deadline, is_ready);
            }
        }
        queue.wake_workers(queue.shared_task.unclaimed());
    }
}

struct PooledCommandBuffer {
    schedule: Arc<Schedule>,
    workers: Arc<CurrentWorkers>,
}

impl BackendCommandBuffer for PooledCommandBuffer {
    unsafe fn issue(&mut self, table: &[Address], ticket: Ticket) -> Result<Progress> {
        let Shared { queue, submitter_memory, .. } = self.workers.for_issue(ticket)?;
        // SAFETY: the caller keeps the operands in `table` valid until `ticket` completes.
        unsafe { queue.issue(&self.schedule, table, ticket, submitter_memory, None) }
    }

    unsafe fn issue_timed(&mut self, table: &[Address], ticket: Ticket) -> Result<Box<dyn Timer>> {
        let Shared { queue, submitter_memory, .. } = self.workers.for_issue(ticket)?;
        let stopwatch = Stopwatch::new(self.schedule.plan.steps());
        // SAFETY: the caller keeps the operands in `table` valid until `ticket` completes.
        unsafe {
            queue.issue(&self.schedule, table, ticket, submitter_memory, Some(stopwatch.clone()))
        }?;
        Ok(Box::new(stopwatch))
    }
}
