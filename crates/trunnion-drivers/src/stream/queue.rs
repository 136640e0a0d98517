//! A device's stream, and how far its work has come.
//!
//! The end of the stream stands for the latest ticket. An event is recorded only when more work goes
//! behind a ticket that is not known to have completed, so a caller who waits for each submission
//! pays for none.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use trunnion_hal::backend::{Address, Slab, Ticket};
use trunnion_hal::{ErrorKind, MemoryKind, Result, error};

use super::gpu::{Event, Gpu, Point, Stream};
use super::operation::{Operation, Transfer};
use super::recent::Recent;
use super::table::Raw;
use super::vendor::Vendor;
use crate::host::lock;

/// As many as the HAL lets be in flight. A ticket past them is waited for with a later one.
const MAX_EVENTS: usize = 1024;

/// A wait with a time limit has to poll. It spins at first, then lets other threads run, and sleeps
/// once a sleep is small beside the time that has passed.
const SPIN_FOR: Duration = Duration::from_millis(1);
const YIELD_FOR: Duration = Duration::from_millis(10);
const SLEEP: Duration = Duration::from_micros(50);

pub(super) struct Queue<V: Vendor> {
    pub(super) recent: Mutex<Recent<V>>,
    pub(super) stream: Stream<V>,
    tickets: Mutex<Tickets<V>>,
    /// Pinned memory for the counts of an indirect dispatch, made when first needed.
    counts: Mutex<Option<Box<dyn Slab>>>,
    /// What orders the stream against another's, made when first needed.
    link: Mutex<Option<Event<V>>>,
    pub(super) graphs_built: AtomicU64,
    pub(super) nodes_updated: AtomicU64,
    pub(super) programmatic_edges: AtomicU64,
    pub(super) tables_published: AtomicU64,
    pub(super) gpu: Gpu<V>,
}

struct Tickets<V: Vendor> {
    issued: Ticket,
    completed: Ticket,
    /// The events that follow tickets past `completed`, in order.
    marks: VecDeque<(Ticket, Arc<Event<V>>)>,
    /// A waiter may still hold one. If it is recorded again, that waiter only waits for more.
    spare: VecDeque<Arc<Event<V>>>,
}

impl<V: Vendor> Queue<V> {
    pub(super) fn new(gpu: Gpu<V>) -> Result<Self> {
        let stream = {
            let _current = gpu.enter()?;
            gpu.create_stream()?
        };
        let tickets = Mutex::new(Tickets {
            issued: 0,
            completed: 0,
            marks: VecDeque::with_capacity(MAX_EVENTS),
            spare: VecDeque::with_capacity(MAX_EVENTS),
        });
        let (recent, counts, link) = Default::default();
        let (graphs_built, nodes_updated, programmatic_edges, tables_published) =
            Default::default();
        Ok(Self {
            recent,
            stream,
            tickets,
            counts,
            link,
            graphs_built,
            nodes_updated,
            programmatic_edges,
            tables_published,
            gpu,
        })
    }

    /// Has `start` put a ticket's work on the stream. If it fails, none of that is left running.
    pub(super) fn issue(&self, ticket: Ticket, start: impl FnOnce() -> Result<()>) -> Result<()> {
        let _current = self.gpu.enter()?;
        if let Err(error) = self.mark_latest().and_then(|()| start()) {
            self.drain()?;
            return Err(error);
        }
        lock(&self.tickets).issued = ticket;
        Ok(())
    }

    /// The latest ticket whose work is on the stream.
    pub(super) fn issued(&self) -> Ticket {
        lock(&self.tickets).issued
    }

    fn mark_latest(&self) -> Result<()> {
        let tickets = &mut *lock(&self.tickets);
        let covered = tickets.marks.back().map_or(tickets.completed, |&(ticket, _)| ticket);
        if covered < tickets.issued && tickets.marks.len() < MAX_EVENTS {
            let event = match tickets.spare.pop_front() {
                Some(event) => event,
                None => Arc::new(self.gpu.create_event()?),
            };
            self.gpu.record(&event, &self.stream)?;
            tickets.marks.push_back((tickets.issued, event));
        }
        Ok(())
    }

    /// Makes the second of two streams wait for the first, where `order` places ours among them. The
    /// device must be entered.
    ///
    /// # Safety
    ///
    /// The other is a live stream, or a default one.
    pub(super) unsafe fn link(&self, order: impl FnOnce(u64) -> [u64; 2]) -> Result<()> {
        let [first, then] = order(self.stream.raw().bits());
        let mut link = lock(&self.link);
        let event = match &mut *link {
            Some(event) => event,
            none => none.insert(self.gpu.create_event()?),
        };
        // SAFETY: the caller vouches for its stream. A wait keeps to where the event is now.
        unsafe { self.gpu.order_streams(first, then, event) }
    }

    /// Waits for all the work on the stream, which fails only if the device is lost.
    fn drain(&self) -> Result<()> {
        self.gpu
            .reach(Point::End(&self.stream))
            .map_err(|error| error.with_kind(ErrorKind::DeviceLost))
    }

    /// Waits for all the work on the stream, and reads three words. The device must be entered.
    ///
    /// # Safety
    ///
    /// The device can read them at `source`.
    pub(super) unsafe fn read_counts(&self, source: Address) -> Result<[u32; 3]> {
        let len = size_of::<[u32; 3]>();
        let mut counts = lock(&self.counts);
        let staging = match &mut *counts {
            Some(staging) => staging,
            none => none.insert(self.gpu.allocate(MemoryKind::Host, len)?),
        };
        let host = staging.host().ok_or_else(|| error!(Failed, "host memory has no address"))?;
        let copy = Operation::Transfer(Transfer::Copy { source, target: staging.address(), len });
        // SAFETY: the caller vouches for the source, and the queue keeps the target.
        unsafe { self.gpu.start(&self.stream, copy) }?;
        self.drain()?;
        // SAFETY: a slab is aligned, the copy is over, and the lock keeps any other away.
        Ok(unsafe { host.cast().read() })
    }

    /// As [`Backend::wait`](trunnion_hal::backend::Backend::wait).
    pub(super) fn wait(&self, ticket: Ticket, timeout: Option<Duration>) -> Result<Ticket> {
        let _current = self.gpu.enter()?;
        let Some(timeout) = timeout else {
            return self.advance(ticket, |point| self.gpu.reach(point).map(|()| true));
        };
        let start = Instant::now();
        loop {
            let completed = self.advance(ticket, |point| self.gpu.is_reached(point))?;
            match start.elapsed() {
                waited if completed >= ticket || waited >= timeout => return Ok(completed),
                waited if waited < SPIN_FOR => std::hint::spin_loop(),
                waited if waited < YIELD_FOR => thread::yield_now(),
                _ => thread::sleep(SLEEP),
            }
        }
    }

    /// Asks about the first point that follows a ticket, and gives the latest ticket known to have
    /// completed.
    fn advance(
        &self,
        ticket: Ticket,
        is_reached: impl FnOnce(Point<'_, V>) -> Result<bool>,
    ) -> Result<Ticket> {
        let (covered, event) = {
            let tickets = lock(&self.tickets);
            if tickets.completed >= ticket {
                return Ok(tickets.completed);
            }
            match tickets.marks.get(tickets.marks.partition_point(|&(mark, _)| mark < ticket)) {
                Some((mark, event)) => (*mark, Some(event.clone())),
                None => (tickets.issued, None),
            }
        };
        let point = event.as_deref().map_or(Point::End(&self.stream), Point::Event);
        // The HAL frees memory after a failed wait, so whatever failed, nothing may be left running.
        let is_reached = is_reached(point).or_else(|_| self.drain().map(|()| true))?;

        let tickets = &mut *lock(&self.tickets);
        if is_reached && covered > tickets.completed {
            tickets.completed = covered;
            let passed = tickets.marks.partition_point(|&(mark, _)| mark <= covered);
            tickets.spare.extend(tickets.marks.drain(..passed).map(|(_, event)| event));
        }
        Ok(tickets.completed)
    }
}
