//! Tells a thread's signal handlers which dispatch the thread is running.

use std::cell::Cell;
use std::ptr;
use std::sync::OnceLock;

use trunnion_hal::backend::Dispatch;
use trunnion_hal::cancel::Token;

use super::platform::{Fault, HandlerLocal, RecoveryPoint, Timer};

/// Points to each thread's [`RunState`]. The key is created when a signal handler first needs it.
static CURRENT: OnceLock<Option<HandlerLocal>> = OnceLock::new();

/// The state of one thread while it runs steps of a plan.
pub(super) struct RunState<'a> {
    pub(super) token: Option<&'a Token>,
    /// The timer that lets an interrupt end a kernel, if the token is interruptible.
    pub(super) timer: Option<Timer>,
    /// The dispatch to report if a fault occurs.
    pub(super) dispatch: Cell<Option<&'a Dispatch>>,
    pub(super) recovery_point: RecoveryPoint,
    /// The fault for which a handler abandoned the kernel.
    pub(super) fault: Cell<Option<Fault>>,
}

/// Makes later runs visible to signal handlers. Returns false if no thread-local key is available.
pub(super) fn start_tracking() -> bool {
    CURRENT.get_or_init(HandlerLocal::new).is_some()
}

#[inline]
fn with_current<T>(running: Option<&RunState<'_>>, work: impl FnOnce() -> T) -> T {
    struct Restore(&'static HandlerLocal, *const std::ffi::c_void);
    impl Drop for Restore {
        #[inline]
        fn drop(&mut self) {
            self.0.set(self.1);
        }
    }
    let _restore = CURRENT.get().and_then(Option::as_ref).map(|current| {
        let outer = current.get();
        current.set(running.map_or(ptr::null(), |running| ptr::from_ref(running).cast()));
        Restore(current, outer)
    });
    work()
}

/// Runs code that is not part of the current run, so that its faults are not attributed to a
/// kernel.
pub(super) fn without_run_state<T>(work: impl FnOnce() -> T) -> T {
    with_current(None, work)
}

/// Calls `action` with this thread's run state, if there is one. This is safe in a signal handler.
pub(super) fn inspect<T>(action: impl FnOnce(&RunState<'_>) -> T) -> Option<T> {
    let current = CURRENT.get()?.as_ref()?.get().cast::<RunState<'_>>();
    // SAFETY: `with_current` borrows the state for as long as the pointer is set, and this call is
    // nested inside that call.
    unsafe { current.as_ref() }.map(action)
}

impl<'a> RunState<'a> {
    #[inline]
    pub(super) fn enter<T>(token: Option<&'a Token>, work: impl FnOnce(&Self) -> T) -> T {
        let running = Self {
            token,
            timer: token.filter(|it| it.is_interruptible()).and_then(|_| super::preempt::arm()),
            dispatch: Cell::new(None),
            recovery_point: RecoveryPoint::default(),
            fault: Cell::new(None),
        };
        with_current(Some(&running), || work(&running))
    }
}
