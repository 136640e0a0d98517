//! Ends a kernel whose call was interrupted.
//!
//! One workgroup may run for hours, and compiled code never checks for an interrupt. So a thread
//! that runs an interruptible call's kernels keeps a timer. When the timer expires inside a kernel,
//! the signal handler polls for an interrupt, and abandons the kernel if there is one.

use std::cell::Cell;
use std::time::Duration;

use trunnion_hal::Result;
use trunnion_hal::cancel::{self, CHECK_INTERVAL, Token};

use super::executable::Executable;
use super::platform::{Context, FlushDenormals, Timer, program_counter};
use super::running;

thread_local! {
    /// This thread's timer, and a time before which the timer cannot have expired.
    static ARMED: Cell<(Option<Timer>, Duration)> = const { Cell::new((None, Duration::ZERO)) };
}

/// Ensures that this thread's timer is running. A series of short calls keeps restarting the timer,
/// and so receives no signal.
#[inline]
pub(super) fn arm() -> Option<Timer> {
    let ((timer, until), now) = (ARMED.get(), cancel::coarse_time());
    if now < until && timer.as_ref().is_none_or(Timer::is_valid) { timer } else { restart(now) }
}

#[cold]
fn restart(now: Duration) -> Option<Timer> {
    let timer = running::start_tracking().then(|| Timer::of_this_thread(on_expiry)).flatten();
    // The margin covers the coarse clock's error.
    timer.inspect(|timer| timer.start(2 * CHECK_INTERVAL));
    ARMED.set((timer, now + CHECK_INTERVAL));
    timer
}

/// Polls for an interrupt in the middle of a run, and fails if the run's token is stopped.
#[cold]
pub(super) fn poll(token: &Token) -> Result<()> {
    let _mode = FlushDenormals::suspend();
    // If this thread has its own cancellation scope, that scope reports the error after the run.
    let _ = running::without_run_state(cancel::check);
    token.check()
}

fn on_expiry(context: &mut Context) {
    running::inspect(|running| {
        let Some((token, timer)) = running.token.zip(running.timer) else { return };
        let executable = running.dispatch.get().and_then(|it| it.executable::<Executable>());
        let is_in_kernel = running.recovery_point.is_in_kernel()
            && executable.is_some_and(|it| it.contains(program_counter(context)));
        // A kernel's own code holds no lock and is not inside a library, so the handler may run any
        // code, as if the kernel had called that code.
        if is_in_kernel && poll(token).is_err() {
            // SAFETY: the signal interrupted the kernel's own code.
            unsafe { running.recovery_point.abandon(context) };
        }
        timer.start(if is_in_kernel { 2 * CHECK_INTERVAL } else { CHECK_INTERVAL / 4 });
    });
}
