//! Defers terminating signals, so that an operation can clean up before the process exits.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32};
use std::sync::{Arc, OnceLock};
use std::{mem, ptr};

const SIGNALS: [libc::c_int; 4] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGXFSZ];

static IS_REQUESTED: OnceLock<Arc<AtomicBool>> = OnceLock::new();
static RECEIVED_SIGNAL: AtomicI32 = AtomicI32::new(0);

/// Runs `work` with a flag that a terminating signal sets. The signal takes its usual effect once
/// `work` has returned. A second signal of the same kind ends the process at once.
pub fn defer_termination<T>(work: impl FnOnce(Arc<AtomicBool>) -> T) -> T {
    defer(libc::SA_RESTART | libc::SA_RESETHAND, work)
}

/// Like [`defer_termination`], but repeated signals are deferred too, for work that must always
/// clean up. A signal interrupts a blocking system call, such as waiting for a file lock.
pub fn defer_every_termination<T>(work: impl FnOnce(Arc<AtomicBool>) -> T) -> T {
    defer(0, work)
}

fn defer<T>(action_flags: libc::c_int, work: impl FnOnce(Arc<AtomicBool>) -> T) -> T {
    let flag = IS_REQUESTED.get_or_init(Arc::default).clone();
    // SAFETY: all zeros is a valid `sigaction`, with an empty mask.
    let mut deferring: libc::sigaction = unsafe { mem::zeroed() };
    deferring.sa_sigaction = record_signal as *const () as usize;
    deferring.sa_flags = action_flags;
    let previous = SIGNALS.map(|signal| {
        let mut previous = deferring;
        // A signal that the parent process chose to ignore, as `nohup` does, stays ignored.
        // SAFETY: both pointers refer to valid `sigaction`s. The handler is async-signal-safe,
        // because it only uses atomics.
        unsafe {
            libc::sigaction(signal, ptr::null(), &mut previous);
            if previous.sa_sigaction != libc::SIG_IGN {
                libc::sigaction(signal, &deferring, ptr::null_mut());
            }
        }
        previous
    });

    let outcome = work(flag);

    for (signal, previous) in SIGNALS.into_iter().zip(&previous) {
        // SAFETY: `previous` is the valid action that `sigaction` returned above.
        unsafe { libc::sigaction(signal, previous, ptr::null_mut()) };
    }
    if let signal @ 1.. = RECEIVED_SIGNAL.swap(0, Relaxed) {
        // SAFETY: `raise` takes no pointers.
        unsafe { libc::raise(signal) };
    }
    outcome
}

extern "C" fn record_signal(signal: libc::c_int) {
    RECEIVED_SIGNAL.store(signal, Relaxed);
    if let Some(flag) = IS_REQUESTED.get() {
        flag.store(true, Relaxed);
    }
}
