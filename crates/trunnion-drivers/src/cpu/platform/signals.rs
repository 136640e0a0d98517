//! Faults, which Linux reports as signals.

use std::ffi::{c_int, c_void};
use std::fmt::{self, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{io, mem, ptr};

use trunnion_hal::{Result, ensure};

/// What the processor refused to do.
#[derive(Clone, Copy)]
pub enum Fault {
    Access,
    Mapping,
    Arithmetic,
    Instruction,
}

const SIGNALS: [(c_int, Fault); 4] = [
    (libc::SIGSEGV, Fault::Access),
    (libc::SIGBUS, Fault::Mapping),
    (libc::SIGFPE, Fault::Arithmetic),
    (libc::SIGILL, Fault::Instruction),
];

type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

struct Catcher {
    report: fn(Fault),
    /// What handled each of [`SIGNALS`] before.
    earlier: [libc::sigaction; SIGNALS.len()],
}

/// Set before the handler is installed.
static CATCHER: OnceLock<Catcher> = OnceLock::new();

/// Has a thread that faults call `report`, in a signal handler. If that returns, the signal goes
/// where it went before. Only the first call counts.
pub fn catch_faults(report: fn(Fault)) -> Result<()> {
    static INSTALLED: OnceLock<Result<()>> = OnceLock::new();
    let install = || {
        let mut earlier = [default_action(); SIGNALS.len()];
        for ((signal, _), earlier) in SIGNALS.into_iter().zip(&mut earlier) {
            // SAFETY: with no new action, this only reads the present one.
            check(unsafe { libc::sigaction(signal, ptr::null(), earlier) })?;
        }
        CATCHER.get_or_init(|| Catcher { report, earlier });
        let mut action = default_action();
        action.sa_sigaction = handle as Handler as usize;
        // A kernel may have run out of stack.
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        SIGNALS.into_iter().try_for_each(|(signal, _)| {
            // SAFETY: the handler has the type that the flags state, and is safe in a signal.
            check(unsafe { libc::sigaction(signal, &action, ptr::null_mut()) })
        })
    };
    INSTALLED.get_or_init(install).clone()
}

fn check(status: c_int) -> Result<()> {
    ensure!(status == 0, Failed, "cannot handle signals: {}", io::Error::last_os_error());
    Ok(())
}

fn default_action() -> libc::sigaction {
    // SAFETY: zeros are `SIG_DFL`, with no flags and an empty mask.
    unsafe { mem::zeroed() }
}

/// # Safety
///
/// Only the system may call it.
unsafe extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let index = SIGNALS.iter().position(|&(known, _)| known == signal);
    let (Some(catcher), Some(index)) = (CATCHER.get(), index) else { return };
    // SAFETY: the system passes valid information. Its code is 0 or less if a process sent it.
    let is_fault = unsafe { (*info).si_code } > 0;
    if is_fault {
        (catcher.report)(SIGNALS[index].1);
    }
    let earlier = &catcher.earlier[index];
    // SAFETY: an earlier handler is called as the type that its flags state, as the system would
    // have called it. The C library's functions here are safe in a signal.
    unsafe {
        match earlier.sa_sigaction {
            libc::SIG_IGN if !is_fault => {}
            // The signal is blocked until this returns, and then ends the process.
            libc::SIG_DFL | libc::SIG_IGN => {
                libc::sigaction(signal, &default_action(), ptr::null_mut());
                libc::raise(signal);
            }
            handler => {
                if earlier.sa_flags & libc::SA_RESETHAND != 0 {
                    libc::sigaction(signal, &default_action(), ptr::null_mut());
                }
                match earlier.sa_flags & libc::SA_SIGINFO {
                    0 => mem::transmute::<usize, unsafe extern "C" fn(c_int)>(handler)(signal),
                    _ => mem::transmute::<usize, Handler>(handler)(signal, info, context),
                }
            }
        }
    }
}

/// Writes to stderr, and ends the process with status 1. It is safe in a signal handler. Of threads
/// that call it at once, only the first is heard.
pub fn exit_saying(message: impl FnOnce(&mut dyn Write) -> fmt::Result) -> ! {
    static IS_ENDING: AtomicBool = AtomicBool::new(false);
    while IS_ENDING.swap(true, Relaxed) {
        // SAFETY: it only sleeps.
        unsafe { libc::pause() };
    }
    // There is nowhere left to report that stderr failed.
    let _ = message(&mut UnlockedStderr);
    // SAFETY: it runs no code of the process.
    unsafe { libc::_exit(1) }
}

struct UnlockedStderr;

impl Write for UnlockedStderr {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        // SAFETY: the text can be read for its length.
        let written = unsafe { libc::write(libc::STDERR_FILENO, text.as_ptr().cast(), text.len()) };
        if written < 0 { Err(fmt::Error) } else { Ok(()) }
    }
}
