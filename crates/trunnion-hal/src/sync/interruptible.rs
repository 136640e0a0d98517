//! A lock that may be held for as long as a call runs.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::panic::RefUnwindSafe;
use std::sync::PoisonError;

use super::atomic::AtomicU32;
use super::atomic::Ordering::{Acquire, Relaxed, Release};
use super::{Condvar, Mutex};
use crate::{Result, cancel, fork};

// `InterruptibleMutex::state` is `FREE`, or these flags below the holder's fork generation.
const FREE: u32 = 0;
const HELD: u32 = 1;
const HAS_SLEEPERS: u32 = 2;
const GENERATION_SHIFT: u32 = 2;

/// Most holders leave sooner than a sleeping thread could be woken. The model checker would only
/// explore the spins.
const SPINS: u32 = if cfg!(test) { 0 } else { 100 };

/// A mutex whose waiters can be [interrupted](cancel), and which a forked child takes over from a
/// thread that the child did not inherit.
pub struct InterruptibleMutex<T> {
    state: AtomicU32,
    sleepers: Mutex<()>,
    freed: Condvar,
    /// Repairs the value after a takeover.
    recover: fn(&mut T),
    value: UnsafeCell<T>,
}

// SAFETY: only the thread that holds the guard reaches the value.
unsafe impl<T: Send> Sync for InterruptibleMutex<T> {}
impl<T> RefUnwindSafe for InterruptibleMutex<T> {}

/// Holds a [`InterruptibleMutex`].
pub struct InterruptibleGuard<'a, T> {
    lock: &'a InterruptibleMutex<T>,
    /// Makes the guard `Sync` only if the value is.
    _value: PhantomData<&'a mut T>,
}

#[inline]
fn held() -> u32 {
    fork::generation() << GENERATION_SHIFT | HELD
}

impl<T> InterruptibleMutex<T> {
    /// `recover` runs in a forked child if another thread held the lock at the fork. The value may
    /// then be half changed.
    pub fn new(value: T, recover: fn(&mut T)) -> Self {
        Self {
            state: AtomicU32::new(FREE),
            sleepers: Mutex::new(()),
            freed: Condvar::new(),
            recover,
            value: UnsafeCell::new(value),
        }
    }

    /// Waits for the lock. Fails only if the thread's scope is stopped meanwhile.
    #[inline]
    pub fn lock(&self) -> Result<InterruptibleGuard<'_, T>> {
        if self.try_lock() { Ok(self.guard()) } else { self.lock_contended() }
    }

    /// Whether a thread holds the lock. If not, the last holder's writes are visible to the caller.
    #[inline]
    pub(crate) fn is_locked(&self) -> bool {
        self.state.load(Acquire) != FREE
    }

    #[inline]
    fn try_lock(&self) -> bool {
        self.state.compare_exchange(FREE, held(), Acquire, Relaxed).is_ok()
    }

    #[inline]
    fn guard(&self) -> InterruptibleGuard<'_, T> {
        InterruptibleGuard { lock: self, _value: PhantomData }
    }

    #[cold]
    fn lock_contended(&self) -> Result<InterruptibleGuard<'_, T>> {
        let spin = |_| {
            std::hint::spin_loop();
            self.state.load(Relaxed) == FREE && self.try_lock()
        };
        if (0..SPINS).any(spin) {
            return Ok(self.guard());
        }
        loop {
            let sleepers = self.sleepers.lock();
            let before = self.state.swap(held() | HAS_SLEEPERS, Acquire);
            if before & !HAS_SLEEPERS != held() {
                drop(sleepers);
                let mut guard = self.guard();
                if before != FREE {
                    (self.recover)(&mut guard);
                }
                return Ok(guard);
            }
            if cancel::is_interruptible() {
                drop(self.freed.wait_timeout(sleepers, cancel::CHECK_INTERVAL));
                // This thread may have taken the wakeup that another sleeper needs.
                cancel::check().inspect_err(|_| self.wake_one())?;
            } else {
                drop(self.freed.wait(sleepers).unwrap_or_else(PoisonError::into_inner));
            }
        }
    }

    #[cold]
    fn wake_one(&self) {
        drop(self.sleepers.lock());
        self.freed.notify_one();
    }
}

impl<T> Drop for InterruptibleMutex<T> {
    fn drop(&mut self) {
        // With no guard in existence, only a thread of the parent process can hold the lock.
        if *self.state.get_mut() != FREE {
            (self.recover)(self.value.get_mut());
        }
    }
}

impl<T> Deref for InterruptibleGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the guard holds the lock.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for InterruptibleGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard holds the lock, and is borrowed mutably.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for InterruptibleGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        if self.lock.state.swap(FREE, Release) & HAS_SLEEPERS != 0 {
            self.lock.wake_one();
        }
    }
}
