//! A timer that signals a thread after it has used some processor time.
//!
//! The timer counts the thread's own CPU time, so a thread that sleeps or blocks is never
//! signalled.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::time::Duration;
use std::{iter, mem, ptr};

use trunnion_hal::fork;

use super::signals::{Context, Handler, action_of, install};

/// The handler of every thread's timer.
static ON_EXPIRY: OnceLock<fn(&mut Context)> = OnceLock::new();

thread_local! {
    static OWN: ThreadTimer = const { ThreadTimer(Cell::new(None)) };
}

/// A thread's timer. It is valid until the thread ends or forks.
#[derive(Clone, Copy)]
pub struct Timer {
    id: libc::timer_t,
    signal: c_int,
    generation: u32,
}

struct ThreadTimer(Cell<Option<Timer>>);

impl ThreadTimer {
    fn delete(&self) {
        // A forked child inherits no timers, and may have reused the id for a new timer.
        if let Some(timer) = self.0.take().filter(Timer::is_valid) {
            // SAFETY: the timer exists, and is not used again.
            unsafe { libc::timer_delete(timer.id) };
        }
    }
}

impl Drop for ThreadTimer {
    fn drop(&mut self) {
        self.delete();
    }
}

impl Timer {
    /// Returns this thread's timer, or `None` if no timer or unused signal is available.
    /// `on_expiry` runs in a signal handler on the thread's own stack, and must be the same
    /// function in every call.
    pub fn of_this_thread(on_expiry: fn(&mut Context)) -> Option<Self> {
        ON_EXPIRY.get_or_init(|| on_expiry);
        let get = |own: &ThreadTimer| {
            // The application may have installed its own handler since the timer was created.
            if !own.0.get().is_some_and(|timer| timer.is_valid() && claim(timer.signal)) {
                own.delete();
                own.0.set(Self::create());
            }
            own.0.get()
        };
        OWN.try_with(get).ok().flatten()
    }

    fn create() -> Option<Self> {
        // `SIGURG` is harmless if its handler is reset, and debuggers do not stop for it.
        let real_time = (libc::SIGRTMIN()..libc::SIGRTMAX()).rev();
        let signal = iter::once(libc::SIGURG).chain(real_time).find(|&signal| claim(signal))?;
        let mut id = ptr::null_mut();
        // SAFETY: all zeros is a valid `sigevent` and `sigset_t`, and each call gets valid
        // pointers.
        let status = unsafe {
            let (mut event, mut set): (libc::sigevent, libc::sigset_t) = mem::zeroed();
            libc::sigaddset(&mut set, signal);
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &set, ptr::null_mut());
            event.sigev_notify = libc::SIGEV_THREAD_ID;
            event.sigev_signo = signal;
            event.sigev_notify_thread_id = rustix::thread::gettid().as_raw_nonzero().get();
            libc::timer_create(libc::CLOCK_THREAD_CPUTIME_ID, &mut event, &mut id)
        };
        (status == 0).then_some(Self { id, signal, generation: fork::generation() })
    }

    /// Whether the timer belongs to this process, and not to its parent.
    #[inline]
    pub fn is_valid(&self) -> bool {
        self.generation == fork::generation()
    }

    /// Makes the timer expire once. `after` must be under a second. This is safe in a signal
    /// handler.
    pub fn start(self, after: Duration) {
        let time =
            |time: Duration| libc::timespec { tv_sec: 0, tv_nsec: time.subsec_nanos().into() };
        let setting = libc::itimerspec { it_interval: time(Duration::ZERO), it_value: time(after) };
        if self.is_valid() {
            // SAFETY: the call only reads the setting.
            unsafe { libc::timer_settime(self.id, 0, &setting, ptr::null_mut()) };
        }
    }
}

/// Installs our handler unless the application uses the signal. Returns whether our handler is
/// installed.
fn claim(signal: c_int) -> bool {
    // The handler may run application code, which must see its usual signal mask.
    let flags = libc::SA_RESTART | libc::SA_NODEFER;
    match action_of(signal).map(|action| action.sa_sigaction) {
        Ok(libc::SIG_DFL) => install(signal, handle, flags).is_ok(),
        current => current.is_ok_and(|current| current == handle as Handler as usize),
    }
}

/// # Safety
///
/// Only the OS may call this function, or a handler that forwards the OS's arguments.
unsafe extern "C" fn handle(_: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the OS passes a valid `siginfo_t` and context, and `errno` is thread-local.
    unsafe {
        if let Some(on_expiry) = ON_EXPIRY.get().filter(|_| (*info).si_code == libc::SI_TIMER) {
            let errno = *libc::__errno_location();
            on_expiry(&mut *context.cast());
            *libc::__errno_location() = errno;
        }
    }
}
