//! What one device notes while it is traced. While it is not, each place costs a load and a branch.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::KernelTime;
use crate::backend::{Command, Grid, Program, Ticket, Timer};
use crate::engine::Engine;
use crate::sync::Mutex;
use crate::{DeviceInfo, KernelInfo, Location, Result, ensure};

/// Bounds a trace that is left running, at about the most that a viewer opens with ease.
const MAX_EVENTS: usize = 1 << 20;
/// Reading a timer takes time, so it waits for the end of a call, or until there are this many.
const MAX_UNREAD_TIMERS: usize = 256;

#[derive(Default)]
pub(crate) struct Tap {
    is_on: AtomicBool,
    running: Mutex<Option<Box<Running>>>,
}

struct Running {
    log: Log,
    unread: VecDeque<Timed>,
}

/// A submission whose times have not been read. The program keeps the timer's kernels loaded.
struct Timed {
    ticket: Ticket,
    timer: Box<dyn Timer>,
    program: Arc<Program>,
}

pub(super) struct Log {
    pub(super) device: DeviceInfo,
    pub(super) start: Instant,
    pub(super) host: Vec<HostEvent>,
    pub(super) dispatches: Vec<DispatchEvent>,
    pub(super) kernels: Vec<KernelTime>,
    /// Their places in `kernels`. Those of two executables may share a name.
    kernels_by_name: HashMap<String, Vec<usize>>,
    /// The first reason why something is missing.
    pub(super) omission: Option<String>,
}

pub(super) struct HostEvent {
    pub(super) thread: Thread,
    pub(super) start: Instant,
    pub(super) what: What,
}

pub(super) enum What {
    Activity { name: Box<str>, is_call: bool, bytes: Option<usize>, duration: Duration },
    Memory { change: Change, buffer: Location, pool_bytes: usize },
}

#[derive(Clone, Copy)]
pub(crate) enum Change {
    Allocate,
    Free,
}

pub(super) struct DispatchEvent {
    pub(super) kernel: usize,
    /// Unless the device read it from memory.
    pub(super) grid: Option<[u32; 3]>,
    pub(super) ticket: Ticket,
    pub(super) time: Range<Instant>,
}

impl Tap {
    #[inline]
    pub(crate) fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    pub(super) fn start(&self, engine: &Engine) -> Result<()> {
        let mut running = self.running.lock();
        ensure!(
            running.is_none(),
            InvalidArgument,
            "{} is in another trace already; finish or drop that first",
            engine.name()
        );
        let (host, dispatches, kernels, kernels_by_name, omission) = Default::default();
        let (device, start) = (engine.backend.info().clone(), Instant::now());
        let log = Log { device, start, host, dispatches, kernels, kernels_by_name, omission };
        *running = Some(Box::new(Running { log, unread: VecDeque::new() }));
        self.is_on.store(true, Relaxed);
        Ok(())
    }

    fn stop(&self) -> Option<Box<Running>> {
        let mut running = self.running.lock();
        self.is_on.store(false, Relaxed);
        running.take()
    }

    pub(super) fn finish(&self, engine: &Engine) -> Option<Log> {
        let Running { mut log, unread } = *self.stop()?;
        for timed in unread {
            let waited = engine.ledger.check_not_inherited().and(engine.wait(timed.ticket, None));
            log.add_times(&timed, waited.and_then(|_| timed.timer.read()));
            engine.retire(timed.ticket, timed);
        }
        Some(log)
    }

    pub(super) fn abandon(&self, engine: &Engine) {
        let unread = self.stop().into_iter().flat_map(|running| running.unread);
        unread.for_each(|timed| engine.retire(timed.ticket, timed));
    }

    fn note(&self, start: Instant, what: What) {
        if let Some(running) = &mut *self.running.lock() {
            let log = &mut running.log;
            log.host.push(HostEvent { thread: thread::current(), start, what });
            if log.host.len() + log.dispatches.len() >= MAX_EVENTS {
                log.omit(format_args!("it was stopped at its limit of {MAX_EVENTS} events"));
                self.is_on.store(false, Relaxed);
            }
        }
    }

    /// Notes a buffer, and how many bytes of its kind are in use after the change.
    #[cold]
    pub(crate) fn note_memory(&self, change: Change, buffer: Location, pool_bytes: usize) {
        self.note(Instant::now(), What::Memory { change, buffer, pool_bytes });
    }

    pub(crate) fn note_untimed(&self, reason: &crate::Error) {
        self.running.lock().iter_mut().for_each(|running| running.log.omit(reason));
    }

    /// Keeps the timer of an issued ticket until that has completed.
    pub(crate) fn keep(
        &self,
        engine: &Engine,
        ticket: Ticket,
        timer: Box<dyn Timer>,
        program: Arc<Program>,
    ) {
        let (timed, mut guard) = (Timed { ticket, timer, program }, self.running.lock());
        let Some(running) = &mut *guard else {
            drop(guard);
            return engine.retire(ticket, timed);
        };
        running.unread.push_back(timed);
        let are_many = running.unread.len() >= MAX_UNREAD_TIMERS;
        drop(guard);
        if are_many {
            self.read_timers(engine);
        }
    }

    /// Reads those whose work is known to be over. Each is dropped outside the lock, as that may
    /// unload a caller's own kernels.
    fn read_timers(&self, engine: &Engine) {
        let is_over =
            |timed: &mut Timed| timed.ticket <= engine.completed() && !engine.ledger.is_inherited();
        let next = || self.running.lock().as_mut()?.unread.pop_front_if(is_over);
        while let Some(timed) = next() {
            let times = timed.timer.read();
            if let Some(running) = &mut *self.running.lock() {
                running.log.add_times(&timed, times);
            }
        }
    }
}

impl Log {
    fn omit(&mut self, reason: impl std::fmt::Display) {
        self.omission.get_or_insert_with(|| format!("{}: {reason}", self.device.name));
    }

    fn add_times(&mut self, timed: &Timed, times: Result<Vec<Range<Instant>>>) {
        let times = match times {
            Ok(times) => times,
            Err(error) => return self.omit(error),
        };
        let dispatches = timed.program.commands().iter().filter_map(|command| match command {
            Command::Dispatch(dispatch) => Some(dispatch),
            _ => None,
        });
        for (dispatch, time) in dispatches.zip(times) {
            let kernel = self.place_of(dispatch.kernel());
            self.kernels[kernel].dispatches += 1;
            self.kernels[kernel].total += time.end.saturating_duration_since(time.start);
            let grid = match dispatch.grid {
                Grid::Fixed(grid) => Some(grid),
                Grid::Indirect(_) => None,
            };
            self.dispatches.push(DispatchEvent { kernel, grid, ticket: timed.ticket, time });
        }
    }

    fn place_of(&mut self, kernel: &KernelInfo) -> usize {
        let (name, location) = (&kernel.name, kernel.location());
        let mut namesakes = self.kernels_by_name.get(name).into_iter().flatten().copied();
        if let Some(place) = namesakes.find(|&at| self.kernels[at].location.as_ref() == location) {
            return place;
        }
        self.kernels_by_name.entry(name.clone()).or_default().push(self.kernels.len());
        self.kernels.push(KernelTime {
            name: name.clone(),
            location: location.cloned(),
            device: self.device.name.clone(),
            dispatches: 0,
            total: Duration::ZERO,
        });
        self.kernels.len() - 1
    }
}

/// Something that the host is doing. It ends when this is dropped.
#[must_use = "it ends when it is dropped"]
pub struct Activity<'a>(Option<Box<Open<'a>>>);

struct Open<'a> {
    engine: &'a Engine,
    name: &'a str,
    is_call: bool,
    bytes: Option<usize>,
    start: Instant,
}

impl Engine {
    /// Starts an activity, which may move or make some `bytes`.
    #[inline]
    pub(crate) fn activity<'a>(&'a self, name: &'a str, bytes: Option<usize>) -> Activity<'a> {
        Activity(self.tap.is_on().then(|| Open::new(self, name, false, bytes)))
    }
}

impl<'a> Activity<'a> {
    /// As [`Engine::activity`], where no lock is held at the end.
    #[inline]
    pub(super) fn call(engine: &'a Engine, function: &'a str) -> Self {
        Self(engine.tap.is_on().then(|| Open::new(engine, function, true, None)))
    }
}

impl<'a> Open<'a> {
    #[cold]
    fn new(engine: &'a Engine, name: &'a str, is_call: bool, bytes: Option<usize>) -> Box<Self> {
        Box::new(Self { engine, name, is_call, bytes, start: Instant::now() })
    }

    #[cold]
    fn close(&self) {
        let (&Self { engine, name, is_call, bytes, start }, end) = (self, Instant::now());
        let duration = end - start;
        engine.tap.note(start, What::Activity { name: name.into(), is_call, bytes, duration });
        if is_call {
            engine.tap.read_timers(engine);
        }
    }
}

impl Drop for Activity<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(open) = &self.0 {
            open.close();
        }
    }
}
