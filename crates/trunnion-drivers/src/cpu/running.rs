//! What a thread is running, as its signal handlers see it.

use std::cell::Cell;
use std::ptr;
use std::sync::OnceLock;

use trunnion_hal::backend::Dispatch;
use trunnion_hal::cancel::Token;

use super::platform::{Fault, HandlerLocal, Landing, Timer};

/// Points to each thread's [`Running`]. It exists once a signal handler needs it.
static CURRENT: OnceLock<Option<HandlerLocal>> = OnceLock::new();

/// One thread's run of some steps of a plan.
pub(super) struct Running<'a> {
    pub(super) token: Option<&'a Token>,
    /// The timer that lets an interrupt end a kernel, if the token is interruptible.
    pub(super) timer: Option<Timer>,
    /// The dispatch that a fault would be blamed on.
    pub(super) dispatch: Cell<Option<&'a Dispatch>>,
    pub(super) landing: Landing,
    /// The fault for which a handler abandoned the kernel.
    pub(super) fault: Cell<Option<Fault>>,
}

/// Makes later runs visible to signal handlers. Returns false if the system cannot do that.
pub(super) fn start_tracking() -> bool {
    CURRENT.get_or_init(HandlerLocal::new).is_some()
}

#[inline]
fn with_current<T>(running: Option<&Running<'_>>, work: impl FnOnce() -> T) -> T {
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

/// Runs code that is no part of the current run, so that its faults are not blamed on a kernel.
pub(super) fn outside<T>(work: impl FnOnce() -> T) -> T {
    with_current(None, work)
}

/// Calls `action` with this thread's run, if it is in one. It is safe in a signal handler.
pub(super) fn inspect<T>(action: impl FnOnce(&Running<'_>) -> T) -> Option<T> {
    let current = CURRENT.get()?.as_ref()?.get().cast::<Running<'_>>();
    // SAFETY: `with_current` borrows the run for as long as the pointer is set, and this call is
    // nested inside that one.
    unsafe { current.as_ref() }.map(action)
}

impl<'a> Running<'a> {
    #[inline]
    pub(super) fn enter<T>(token: Option<&'a Token>, work: impl FnOnce(&Self) -> T) -> T {
        let running = Self {
            token,
            timer: token.filter(|it| it.is_interruptible()).and_then(|_| super::preempt::arm()),
            dispatch: Cell::new(None),
            landing: Landing::default(),
            fault: Cell::new(None),
        };
        with_current(Some(&running), || work(&running))
    }
}
