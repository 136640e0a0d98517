//! The memory behind buffers, and who may use it when.

use std::any::Any;
use std::sync::Arc;

use bytes::Bytes;

use super::pool::{Loan, Place};
use crate::backend::{Address, Ticket};
use crate::engine::{OpenEngine, Sweep, Turn};
use crate::sync::atomic::AtomicU64;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{InterruptibleGuard, InterruptibleMutex};
use crate::{BINDING_ALIGNMENT, MemoryKind, Result, ensure};

// The values of `Allocation::state`; any other counts the mappings that read.
const UNMAPPED: u64 = 0;
const MAPPED_TO_WRITE: u64 = u64::MAX - 1;
const RELEASED: u64 = u64::MAX;

enum Origin {
    Pool(Loan),
    /// What keeps memory from elsewhere valid. Emptied only by `drop`.
    Import(Option<Box<dyn Any + Send + Sync>>),
}

/// Memory that work uses by ticket, not by holding it: a submission costs no reference count.
pub(crate) struct Allocation {
    pub(super) kind: MemoryKind,
    pub(super) place: Place,
    pub(super) is_read_only: bool,
    last_use: AtomicU64,
    /// Leaves `UNMAPPED` only during a turn, so what a turn has checked holds to its end.
    state: AtomicU64,
    /// Held while a host read or write copies bytes. A copy starts only under the submit lock, so a
    /// thread that holds the submit lock and finds this one free knows that no copy is running.
    host_copy: InterruptibleMutex<()>,
    origin: Origin,
    pub(crate) engine: Arc<OpenEngine>,
}

/// Keeps work, mappings and other host copies away from one allocation, without blocking the
/// device.
pub(super) struct HostCopyGuard<'a> {
    _lock: InterruptibleGuard<'a, ()>,
    /// Dropped after the lock.
    _sweep: Sweep<'a>,
}

crate::recycle!(Allocation);

impl Allocation {
    pub(super) fn pooled(
        engine: &Arc<OpenEngine>,
        kind: MemoryKind,
        len: usize,
        alignment: usize,
    ) -> Result<Self> {
        engine.check_alive()?;
        if let Some(hooks) = engine.backend.pool_hooks() {
            hooks.before_allocation(kind);
        }
        let (place, loan) = engine.pools.take(engine, kind, len, alignment)?;
        Ok(Self::new(engine, kind, place, loan.range.last_use, Origin::Pool(loan)))
    }

    pub(super) fn in_place(engine: &Arc<OpenEngine>, bytes: &Bytes) -> Option<Self> {
        if bytes.is_empty() {
            return None;
        }
        let slab = engine.backend.external_memory()?.import_in_place(bytes)?;
        if !bytes.as_ptr().addr().is_multiple_of(BINDING_ALIGNMENT) {
            tracing::debug!(
                "copying {} imported bytes on {}, because they are not aligned to \
                 {BINDING_ALIGNMENT} bytes",
                bytes.len(),
                engine.name()
            );
            return None;
        }
        engine.pools.note_import(bytes.len());
        let place = Place::of(&*slab);
        let mut allocation = Self::imported(engine, MemoryKind::Device, place, slab);
        allocation.is_read_only = true;
        Some(allocation)
    }

    pub(super) fn imported(
        engine: &Arc<OpenEngine>,
        kind: MemoryKind,
        place: Place,
        keeper: impl Any + Send + Sync,
    ) -> Self {
        Self::new(engine, kind, place, 0, Origin::Import(Some(Box::new(keeper))))
    }

    fn new(
        engine: &Arc<OpenEngine>,
        kind: MemoryKind,
        place: Place,
        last_use: Ticket,
        origin: Origin,
    ) -> Self {
        Self {
            kind,
            place,
            is_read_only: false,
            last_use: AtomicU64::new(last_use),
            state: AtomicU64::new(UNMAPPED),
            host_copy: InterruptibleMutex::new((), |()| ()),
            origin,
            engine: engine.clone(),
        }
    }

    #[inline]
    pub(crate) fn check_writable(&self) -> Result<()> {
        ensure!(
            !self.is_read_only,
            InvalidArgument,
            "the buffer is read-only; copy it to a buffer of your own to change it"
        );
        Ok(())
    }

    #[inline]
    fn wait_for_host_copy(&self) -> Result<()> {
        if self.host_copy.is_locked() {
            drop(self.host_copy.lock()?);
        }
        Ok(())
    }

    /// Refuses memory that was released, or is mapped in a way that excludes the use in hand.
    /// Waits for a host read or write that is copying the memory.
    #[inline]
    pub(super) fn check_available(&self, _: &Turn<'_>, exclusive: bool) -> Result<()> {
        self.wait_for_host_copy()?;
        let state = self.state.load(Acquire);
        ensure!(state != RELEASED, InvalidArgument, "the buffer was released, and has no memory");
        ensure!(
            state == UNMAPPED || !(exclusive || state == MAPPED_TO_WRITE),
            InvalidArgument,
            "the buffer is mapped on the host; drop the mapping first"
        );
        Ok(())
    }

    /// Gives the memory to the work that will have `ticket`.
    #[inline]
    pub(crate) fn use_on_device(&self, turn: &Turn<'_>, ticket: Ticket) -> Result<()> {
        self.check_available(turn, true)?;
        self.last_use.store(ticket, Relaxed);
        Ok(())
    }

    /// Waits until no work uses the memory, and keeps it so for as long as the turn is held.
    /// The host may then use its `len` bytes at `at`.
    fn use_on_host(&self, at: Address, len: usize, to_write: bool) -> Result<Turn<'_>> {
        // The long waits come first, so that they hold up no other thread's submissions.
        self.engine.wait(self.last_use.load(Relaxed), None)?;
        self.wait_for_host_copy()?;
        let turn = self.engine.turn()?;
        self.check_available(&turn, to_write)?;
        turn.wait(self.last_use.load(Relaxed))?;
        // Work that faulted as it was issued has no ticket, and may have left the bytes half done.
        self.engine.check_alive()?;
        self.engine.invalidate(at, len)?;
        Ok(turn)
    }

    /// As [`use_on_host`](Self::use_on_host), but releases the submit lock before it returns, so
    /// that a long copy does not delay work that uses other buffers.
    pub(super) fn begin_host_copy(
        &self,
        at: Address,
        len: usize,
        to_write: bool,
    ) -> Result<HostCopyGuard<'_>> {
        let turn = self.use_on_host(at, len, to_write)?;
        Ok(HostCopyGuard { _lock: self.host_copy.lock()?, _sweep: turn.unlock() })
    }

    /// As [`use_on_host`](Self::use_on_host), for memory that nobody else can submit or map. It takes
    /// no lock, since a thread that sleeps on one is slow to wake.
    pub(super) fn await_unshared(&self, at: Address, len: usize) -> Result<()> {
        self.engine.wait_without_sweep(self.last_use.load(Relaxed), None)?;
        self.engine.invalidate(at, len)
    }

    /// Refuses a staged transfer as [`use_on_host`](Self::use_on_host) would refuse a direct one.
    pub(super) fn check_stageable(&self) -> Result<()> {
        self.check_available(&self.engine.turn()?, true)?;
        self.engine.check_alive()
    }

    /// Keeps work away until [`unmap`](Self::unmap).
    pub(super) fn map(&self, at: Address, len: usize, to_write: bool) -> Result<()> {
        let _turn = self.use_on_host(at, len, to_write)?;
        self.state.fetch_add(Self::mapping_weight(to_write), Relaxed);
        Ok(())
    }

    pub(super) fn unmap(&self, at: Address, len: usize, to_write: bool) {
        if to_write {
            // The next call reports a failure, as it loses the device.
            let _ = self.engine.flush(at, len);
        }
        self.state.fetch_sub(Self::mapping_weight(to_write), Release);
    }

    fn mapping_weight(to_write: bool) -> u64 {
        if to_write { MAPPED_TO_WRITE } else { 1 }
    }

    /// Gives the memory back while handles to it remain.
    pub(crate) fn release(&self) -> Result<()> {
        let turn = self.engine.turn()?;
        self.check_available(&turn, true)?;
        self.state.store(RELEASED, Relaxed);
        self.return_to_pool();
        Ok(())
    }

    fn return_to_pool(&self) {
        if let Origin::Pool(mut loan) = self.origin {
            loan.range.last_use = self.last_use.load(Relaxed);
            self.engine.pools.give_back(&self.engine, self.kind, loan);
        }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if let Origin::Import(keeper) = &mut self.origin {
            self.engine.retire(self.last_use.load(Relaxed), keeper.take());
        } else if self.state.load(Relaxed) != RELEASED {
            self.return_to_pool();
        }
    }
}
