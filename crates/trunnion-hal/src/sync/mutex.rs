//! A mutex for short critical sections, which survives a panic and a fork.

use std::cell::UnsafeCell;
use std::panic::RefUnwindSafe;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{PoisonError, TryLockError};
use std::{mem, ptr};

use super::{MutexGuard, primitives};
use crate::fork;

/// Set in [`Mutex::generation`] while one thread recovers the mutex.
const RECOVERING: u32 = 1 << 31;

/// Repairs a value before its first use in a forked child. If `was_locked`, one of the parent's
/// threads held the lock at the fork, so the value may be half changed, and must not be dropped.
pub type Recover<T> = fn(value: &mut T, was_locked: bool);

/// A [`Recover`] function that leaks a possibly inconsistent value, and resets it to its default.
pub fn reset_if_locked<T: Default>(value: &mut T, was_locked: bool) {
    if was_locked {
        mem::forget(mem::take(value));
    }
}

/// A mutex that a forked child can lock, even if another thread held it at the fork.
///
/// Poisoning is ignored: only user code can panic under one of our locks, and the guarded state is
/// consistent wherever user code runs.
pub struct Mutex<T> {
    /// The fork generation in which `inner` is valid.
    generation: AtomicU32,
    recover: Recover<T>,
    inner: UnsafeCell<primitives::Mutex<T>>,
}

// SAFETY: `inner` synchronizes access to the value. `inner` itself is mutated only by `recover`,
// while every other thread of the process is kept from reaching it.
unsafe impl<T: Send> Sync for Mutex<T> {}
impl<T> RefUnwindSafe for Mutex<T> {}

impl<T: Default> Mutex<T> {
    /// Creates a mutex for a `static`. A child resets the value if the mutex was locked at the
    /// fork.
    pub const fn for_static(value: T) -> Self {
        let inner = UnsafeCell::new(primitives::Mutex::new(value));
        Self { generation: AtomicU32::new(0), recover: reset_if_locked, inner }
    }
}

/// A child resets the value if the mutex was locked at the fork.
impl<T: Default> Default for Mutex<T> {
    fn default() -> Self {
        Self::with_recovery(T::default(), reset_if_locked)
    }
}

impl<T> Mutex<T> {
    /// Creates a mutex whose value a forked child keeps unchanged. Use this for a value that is
    /// valid after every single store, or that only the threads of one call can reach.
    pub fn new(value: T) -> Self {
        Self::with_recovery(value, |_, _| ())
    }

    /// Creates a mutex whose value a forked child repairs with `recover`.
    #[inline]
    pub fn with_recovery(value: T, recover: Recover<T>) -> Self {
        let inner = UnsafeCell::new(primitives::Mutex::new(value));
        Self { generation: AtomicU32::new(fork::generation()), recover, inner }
    }

    /// Waits for the lock.
    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.recover_if_inherited();
        // SAFETY: the mutex now belongs to this process's generation, so `recover` will not take a
        // mutable reference to `inner` again.
        unsafe { &*self.inner.get() }.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn get_mut(&mut self) -> &mut T {
        self.recover_if_inherited();
        self.inner.get_mut().get_mut().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    fn recover_if_inherited(&self) {
        if self.generation.load(Acquire) != fork::generation() {
            self.recover();
        }
    }

    #[cold]
    fn recover(&self) {
        let current = fork::generation();
        let claim = |seen: u32| (seen & !RECOVERING != current).then_some(current | RECOVERING);
        if self.generation.fetch_update(Acquire, Acquire, claim).is_err() {
            while self.generation.load(Acquire) != current {
                std::thread::yield_now();
            }
            return;
        }
        // SAFETY: this thread set `RECOVERING`, so every other thread of this process waits in the
        // loop above before it touches `inner`. The parent's threads do not exist in this process.
        let inner = unsafe { &mut *self.inner.get() };
        let was_locked = matches!(inner.try_lock(), Err(TryLockError::WouldBlock));
        let value = inner.get_mut().unwrap_or_else(PoisonError::into_inner);
        (self.recover)(value, was_locked);
        if was_locked {
            // SAFETY: `value` is valid to read. It moves to the new mutex, and the old mutex is
            // forgotten, so the value is not dropped twice.
            let unlocked = primitives::Mutex::new(unsafe { ptr::read(value) });
            mem::forget(mem::replace(inner, unlocked));
        }
        self.generation.store(current, Release);
    }
}

impl<T> Drop for Mutex<T> {
    #[inline]
    fn drop(&mut self) {
        self.recover_if_inherited();
    }
}
