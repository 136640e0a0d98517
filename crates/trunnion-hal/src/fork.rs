//! Keeps the runtime usable in the child of a `fork`.
//!
//! The child has the parent's memory, but only the thread that forked. Nothing is repaired at the
//! fork itself, because most children only call `exec`. Instead the child increments its
//! [`generation`]. On its next use, each lock, thread pool and device compares the generation with
//! the one that it stored, and so detects that it was inherited.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::thread;
use std::time::{Duration, Instant};

/// The longest that a fork waits for work to finish, because the work may never finish.
pub const TIMEOUT: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_micros(100);

static GENERATION: AtomicU32 = AtomicU32::new(0);
/// How many threads are forking.
static PENDING_FORKS: AtomicU32 = AtomicU32::new(0);
/// How many threads hold a [`DelayGuard`].
static DELAYS: AtomicU32 = AtomicU32::new(0);

thread_local! {
    static IS_DELAYING: Cell<bool> = const { Cell::new(false) };
}

/// Returns how many forks separate this process from the one that first called
/// [`install_handlers`].
#[inline]
pub fn generation() -> u32 {
    GENERATION.load(Relaxed)
}

/// Starts counting forks. Calling it again does nothing.
pub fn install_handlers() {
    extern "C" fn prepare() {
        PENDING_FORKS.fetch_add(1, SeqCst);
        let start = Instant::now();
        while DELAYS.load(SeqCst) > 0 && start.elapsed() < TIMEOUT {
            thread::sleep(POLL_INTERVAL);
        }
    }
    extern "C" fn in_parent() {
        PENDING_FORKS.fetch_sub(1, SeqCst);
    }
    extern "C" fn in_child() {
        GENERATION.fetch_add(1, Relaxed);
        PENDING_FORKS.store(0, Relaxed);
        DELAYS.store(0, Relaxed);
    }
    // This is not a `Once`, on which a child would block forever if a thread of the parent was
    // initialising it at the fork.
    static IS_INSTALLED: AtomicBool = AtomicBool::new(false);
    if !IS_INSTALLED.swap(true, Relaxed) {
        // SAFETY: the handlers do not unwind. `in_child` only updates atomics, so it is
        // async-signal-safe.
        let status =
            unsafe { libc::pthread_atfork(Some(prepare), Some(in_parent), Some(in_child)) };
        IS_INSTALLED.store(status == 0, Relaxed);
    }
}

/// Keeps forked children from running the exit handlers that have been registered so far. A vendor
/// library's handlers would join threads that only the parent has, and close the parent's GPU
/// objects. The C library cannot remove individual handlers, so the program's own earlier handlers
/// are skipped too.
pub fn skip_exit_handlers_in_children() {
    extern "C" fn exit_if_child(status: c_int, registered_in: *mut c_void) {
        if registered_in.addr() != generation() as usize {
            // SAFETY: `fflush` accepts a null pointer, which flushes all streams. The process is
            // already exiting.
            unsafe {
                libc::fflush(std::ptr::null_mut());
                libc::_exit(status);
            }
        }
    }
    on_exit(exit_if_child, std::ptr::without_provenance_mut(generation() as usize));
}

/// Has `handler` called with the exit status and `argument` when the process exits. Only glibc
/// supports this, so with another C library the function does nothing.
#[cfg_attr(not(target_env = "gnu"), allow(unused_variables))]
pub fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) {
    #[cfg(target_env = "gnu")]
    {
        unsafe extern "C" {
            safe fn on_exit(
                handler: extern "C" fn(c_int, *mut c_void),
                argument: *mut c_void,
            ) -> c_int;
        }
        // SAFETY: all zeros is a valid `Dl_info`, and `dli_fname` is used only if `dladdr` filled
        // it in. `RTLD_NODELETE` keeps the handler's library loaded.
        unsafe {
            let mut library: libc::Dl_info = std::mem::zeroed();
            if libc::dladdr(handler as *const c_void, &mut library) != 0 {
                let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
                libc::dlopen(library.dli_fname, flags);
            }
        }
        on_exit(handler, argument);
    }
}

/// While this guard exists, a fork waits for it, for at most [`TIMEOUT`].
pub struct DelayGuard {
    /// The generation in which the guard was counted, or `None` if the guard is nested in another.
    counted_in: Option<u32>,
    _not_send: PhantomData<*const ()>,
}

/// Delays forks during an update that would leave a child with inconsistent state. Waits for any
/// fork in progress, unless this thread already holds a guard, which that fork is waiting for.
pub fn delay() -> DelayGuard {
    let guard = |counted_in| DelayGuard { counted_in, _not_send: PhantomData };
    if IS_DELAYING.replace(true) {
        return guard(None);
    }
    loop {
        DELAYS.fetch_add(1, SeqCst);
        if PENDING_FORKS.load(SeqCst) == 0 {
            return guard(Some(generation()));
        }
        DELAYS.fetch_sub(1, SeqCst);
        thread::sleep(POLL_INTERVAL);
    }
}

impl Drop for DelayGuard {
    fn drop(&mut self) {
        let Some(counted_in) = self.counted_in else { return };
        IS_DELAYING.set(false);
        if counted_in == generation() {
            DELAYS.fetch_sub(1, SeqCst);
        }
    }
}

/// Which processes may use a device and its objects.
#[derive(Clone, Copy)]
pub(crate) enum Owner {
    /// Forked children may too, because the objects are only host memory.
    Any,
    /// Only the process of this generation. A child shares a GPU driver's file descriptors and
    /// mappings with its parent, so even freeing an object there would damage the parent's.
    Generation(u32),
}

impl Owner {
    #[inline]
    pub(crate) fn is_another_process(self) -> bool {
        matches!(self, Self::Generation(owner) if owner != generation())
    }
}

/// A box that is leaked instead of dropped in any process other than its [`Owner`].
pub(crate) struct ProcessOwnedBox<T: ?Sized> {
    value: ManuallyDrop<Box<T>>,
    owner: Owner,
}

impl<T: ?Sized> ProcessOwnedBox<T> {
    pub(crate) fn new(value: Box<T>, owner: Owner) -> Self {
        Self { value: ManuallyDrop::new(value), owner }
    }
}

impl<T: ?Sized> Deref for ProcessOwnedBox<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: ?Sized> Drop for ProcessOwnedBox<T> {
    fn drop(&mut self) {
        if !self.owner.is_another_process() {
            // SAFETY: this is the only place that drops the value, and `self` is not used
            // afterwards.
            unsafe { ManuallyDrop::drop(&mut self.value) };
        }
    }
}
