//! The memory behind buffers, and the rules that keep host and device access from racing.
//!
//! Work claims an allocation by storing its ticket in `last_use`, and the host waits for that
//! ticket before any access. The host claims an allocation through `state` (a mapping) or
//! `host_copy` (a read or write), and a submission checks both. Every claim is made under the
//! device's submit lock, so two conflicting claims cannot both succeed.

use std::any::Any;
use std::sync::Arc;

use super::pool::{MemoryAddress, Suballocation};
use crate::backend::{Address, Ticket};
use crate::engine::{DeferredDrop, OpenEngine, SubmitGuard};
use crate::sync::atomic::AtomicU64;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{InterruptibleGuard, InterruptibleMutex};
use crate::{MemoryKind, Result, ensure};

// The special values of `Allocation::state`. Any other value is a count of read-only mappings.
const UNMAPPED: u64 = 0;
const MAPPED_WRITABLE: u64 = u64::MAX - 1;
const RELEASED: u64 = u64::MAX;

enum Origin {
    Pool(Suballocation),
    /// Holds the object that keeps external memory valid. Only `drop` takes the object.
    Import(Option<Box<dyn Any + Send + Sync>>),
}

/// The memory that a buffer and its clones and slices share.
///
/// Work in flight holds no reference to an allocation, which saves a reference count for each
/// buffer of a submission. Instead, `drop` passes `last_use` on with the memory.
pub(crate) struct Allocation {
    pub(super) kind: MemoryKind,
    pub(super) start: MemoryAddress,
    pub(super) is_read_only: bool,
    /// The ticket of the last work that used the memory. Stored only under the submit lock.
    last_use: AtomicU64,
    /// The mapping state. A mapping or release starts only under the submit lock, so memory that
    /// the lock's holder finds available stays available until the lock is released.
    state: AtomicU64,
    /// Held while a host read or write copies bytes. A copy starts only under the submit lock, so a
    /// thread that holds the submit lock and finds this one free knows that no copy is running.
    host_copy: InterruptibleMutex<()>,
    origin: Origin,
    pub(crate) engine: Arc<OpenEngine>,
}

/// Excludes work, new mappings and other host copies from one allocation, without holding the
/// submit lock.
pub(super) struct HostCopyGuard<'a> {
    _lock: InterruptibleGuard<'a, ()>,
    /// Declared after `_lock`, so that retired objects are dropped after the lock is released.
    _deferred_drop: DeferredDrop<'a>,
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
        let (start, suballocation) = engine.pools.allocate(engine, kind, len, alignment)?;
        Ok(Self::new(
            engine,
            kind,
            start,
            suballocation.range.last_use,
            Origin::Pool(suballocation),
        ))
    }

    /// Wraps `len` bytes of host memory that the device reads without a copy.
    pub(super) fn in_place(
        engine: &Arc<OpenEngine>,
        start: MemoryAddress,
        len: usize,
        keep_alive: impl Any + Send + Sync,
    ) -> Self {
        engine.pools.count_import(len);
        let mut allocation = Self::imported(engine, MemoryKind::Device, start, keep_alive);
        allocation.is_read_only = true;
        allocation
    }

    pub(super) fn imported(
        engine: &Arc<OpenEngine>,
        kind: MemoryKind,
        start: MemoryAddress,
        keep_alive: impl Any + Send + Sync,
    ) -> Self {
        Self::new(engine, kind, start, 0, Origin::Import(Some(Box::new(keep_alive))))
    }

    fn new(
        engine: &Arc<OpenEngine>,
        kind: MemoryKind,
        start: MemoryAddress,
        last_use: Ticket,
        origin: Origin,
    ) -> Self {
        Self {
            kind,
            start,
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
            "the buffer is read-only; copy it to a new buffer to change it"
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

    /// Rejects memory that was released or is mapped for writing. If `exclusive`, rejects read-only
    /// mappings too. Waits for any host read or write that is copying the memory.
    #[inline]
    pub(super) fn check_available(&self, _: &SubmitGuard<'_>, exclusive: bool) -> Result<()> {
        self.wait_for_host_copy()?;
        let state = self.state.load(Acquire);
        ensure!(state != RELEASED, InvalidArgument, "the buffer was released, and has no memory");
        ensure!(
            state == UNMAPPED || !(exclusive || state == MAPPED_WRITABLE),
            InvalidArgument,
            "the buffer is mapped on the host; drop the mapping first"
        );
        Ok(())
    }

    /// Claims the memory for the work that will be issued with `ticket`.
    #[inline]
    pub(crate) fn use_on_device(
        &self,
        submit_guard: &SubmitGuard<'_>,
        ticket: Ticket,
    ) -> Result<()> {
        self.check_available(submit_guard, true)?;
        self.last_use.store(ticket, Relaxed);
        Ok(())
    }

    /// Waits until no work uses the memory, and returns the submit lock. While that lock is held no
    /// new work can start, and the host may access the `len` bytes at `at`.
    fn use_on_host(&self, at: Address, len: usize, writable: bool) -> Result<SubmitGuard<'_>> {
        // Wait before taking the submit lock, so that a long wait does not block other threads'
        // submissions. Both waits are repeated under the lock, in case another thread got in first.
        self.engine.wait(self.last_use.load(Relaxed), None)?;
        self.wait_for_host_copy()?;
        let submit_guard = self.engine.lock_submit()?;
        self.check_available(&submit_guard, writable)?;
        submit_guard.wait(self.last_use.load(Relaxed))?;
        // Work that faulted while it was being issued has no ticket to wait for, and may have left
        // the bytes partly written.
        self.engine.check_alive()?;
        self.engine.invalidate(at, len)?;
        Ok(submit_guard)
    }

    /// Like [`use_on_host`](Self::use_on_host), but exchanges the submit lock for `host_copy`, so
    /// that a long copy does not delay work that uses other buffers.
    pub(super) fn begin_host_copy(
        &self,
        at: Address,
        len: usize,
        writable: bool,
    ) -> Result<HostCopyGuard<'_>> {
        let submit_guard = self.use_on_host(at, len, writable)?;
        Ok(HostCopyGuard { _lock: self.host_copy.lock()?, _deferred_drop: submit_guard.unlock() })
    }

    /// Like [`use_on_host`](Self::use_on_host), for memory that no other code can submit or map.
    /// Takes no lock, because a thread that sleeps on a lock is slow to wake.
    pub(super) fn wait_for_unshared_access(&self, at: Address, len: usize) -> Result<()> {
        self.engine.wait_keeping_retired(self.last_use.load(Relaxed), None)?;
        self.engine.invalidate(at, len)
    }

    /// Rejects a staged transfer with the error that [`use_on_host`](Self::use_on_host) returns for
    /// a direct transfer.
    pub(super) fn check_stageable(&self) -> Result<()> {
        self.check_available(&self.engine.lock_submit()?, true)?;
        self.engine.check_alive()
    }

    /// Waits for earlier work, and makes submissions that use the memory fail until
    /// [`unmap`](Self::unmap).
    pub(super) fn map(&self, at: Address, len: usize, writable: bool) -> Result<()> {
        let _submit_guard = self.use_on_host(at, len, writable)?;
        self.state.fetch_add(Self::state_increment(writable), Relaxed);
        Ok(())
    }

    pub(super) fn unmap(&self, at: Address, len: usize, writable: bool) {
        if writable {
            // A failed flush loses the device, so the next call reports the error.
            let _ = self.engine.flush(at, len);
        }
        self.state.fetch_sub(Self::state_increment(writable), Release);
    }

    fn state_increment(writable: bool) -> u64 {
        if writable { MAPPED_WRITABLE } else { 1 }
    }

    /// Frees the memory while handles to the allocation remain. Any later use is rejected.
    pub(crate) fn release(&self) -> Result<()> {
        let submit_guard = self.engine.lock_submit()?;
        self.check_available(&submit_guard, true)?;
        self.state.store(RELEASED, Relaxed);
        self.return_to_pool();
        Ok(())
    }

    fn return_to_pool(&self) {
        if let Origin::Pool(mut suballocation) = self.origin {
            suballocation.range.last_use = self.last_use.load(Relaxed);
            self.engine.pools.free(&self.engine, self.kind, suballocation);
        }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if let Origin::Import(keep_alive) = &mut self.origin {
            self.engine.retire(self.last_use.load(Relaxed), keep_alive.take());
        } else if self.state.load(Relaxed) != RELEASED {
            self.return_to_pool();
        }
    }
}
