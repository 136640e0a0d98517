//! Catches processor faults, which Linux reports as signals.
//!
//! Signal handlers form a chain, in which each forwards unwanted signals to the handler that it
//! replaced. Our handler must be first, or a crash reporter would end the process for a recoverable
//! fault. So our handler is installed again in front of any later handler. That handler may forward
//! signals back to ours, so each installation is a separate *link*, with its own predecessor.

use std::ffi::{c_int, c_void};
use std::fmt::{self, Write};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::{array, io, mem, ptr};

use trunnion_hal::internal::Mutex;
use trunnion_hal::{Result, ensure};

use super::stores::is_store;

/// The kind of a processor fault.
#[derive(Clone, Copy)]
pub enum Fault {
    Access,
    Mapping,
    Arithmetic,
    Instruction,
}

const SIGNALS: [c_int; 4] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL];

pub(super) type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// The registers of the thread that a signal interrupted.
pub type Context = libc::ucontext_t;

/// The address of the instruction that a signal interrupted.
pub fn program_counter(context: &Context) -> usize {
    context.uc_mcontext.gregs[libc::REG_RIP as usize] as usize
}

/// One of [`SIGNALS`], as its handler sees it.
pub struct Signal<'a> {
    info: &'a libc::siginfo_t,
    pub context: &'a mut Context,
}

impl Signal<'_> {
    /// Returns the fault, or `None` if a program sent the signal.
    pub fn fault(&self) -> Option<Fault> {
        (self.info.si_code > 0).then_some(match self.info.si_signo {
            libc::SIGFPE => Fault::Arithmetic,
            libc::SIGILL => Fault::Instruction,
            // A non-canonical address that is based on `rsp` or `rbp` also raises `SIGBUS`.
            libc::SIGBUS if self.info.si_code != libc::SI_KERNEL => Fault::Mapping,
            _ => Fault::Access,
        })
    }

    /// Whether this process sent the signal with `raise`, as a handler does to forward a signal.
    pub fn is_raised(&self) -> bool {
        // SAFETY: for `SI_TKILL`, the `siginfo_t` holds the sender's process id.
        self.info.si_code == libc::SI_TKILL && unsafe { self.info.si_pid() == libc::getpid() }
    }

    /// Whether a fault came from a write or a wild jump, after which no memory can be trusted.
    pub fn may_have_corrupted_memory(&self) -> bool {
        const PAGE_FAULT: i64 = 14;
        const WRITE_OR_FETCH: i64 = 1 << 1 | 1 << 4;
        let register = |index: c_int| self.context.uc_mcontext.gregs[index as usize];
        if !matches!(self.fault(), Some(Fault::Access | Fault::Mapping)) {
            return false;
        }
        if register(libc::REG_TRAPNO) == PAGE_FAULT {
            return register(libc::REG_ERR) & WRITE_OR_FETCH != 0;
        }
        let instruction = ptr::with_exposed_provenance::<u8>(program_counter(self.context));
        // SAFETY: the `siginfo_t` of a fault has an address. Unless that is the instruction's own
        // address, the processor fetched the instruction, so its bytes are readable.
        unsafe {
            self.info.si_addr().addr() == instruction.addr() || is_store(|at| *instruction.add(at))
        }
    }
}

/// The callback for faults. It runs in a signal handler, and returns whether it handled the signal.
static REPORT: OnceLock<fn(Signal<'_>) -> bool> = OnceLock::new();

const LINKS: [Handler; 8] = [
    handle::<0>,
    handle::<1>,
    handle::<2>,
    handle::<3>,
    handle::<4>,
    handle::<5>,
    handle::<6>,
    handle::<7>,
];

/// For each of [`SIGNALS`], the action that each link replaced. The actions are never freed,
/// because a handler on another thread may be reading one.
static PREDECESSORS: [[AtomicPtr<libc::sigaction>; LINKS.len()]; SIGNALS.len()] =
    [const { [const { AtomicPtr::new(ptr::null_mut()) }; LINKS.len()] }; SIGNALS.len()];

/// Makes a faulting thread call `report` before any handler that is currently installed. `report`
/// must be the same function in every call.
pub fn catch_faults(report: fn(Signal<'_>) -> bool) -> Result<()> {
    /// For each signal, how many links may still be in its chain.
    static LINKS_IN_USE: Mutex<[usize; SIGNALS.len()]> = Mutex::for_static([0; SIGNALS.len()]);
    REPORT.get_or_init(|| report);
    let mut in_use = LINKS_IN_USE.lock();
    let ours: [usize; LINKS.len()] = array::from_fn(|link| LINKS[link] as usize);
    for ((signal, in_use), predecessors) in SIGNALS.into_iter().zip(&mut *in_use).zip(&PREDECESSORS)
    {
        let current = action_of(signal)?;
        if let Some(link) = ours.iter().position(|&handler| handler == current.sa_sigaction) {
            *in_use = link + 1;
            continue;
        }
        let is_unhandled = matches!(current.sa_sigaction, libc::SIG_DFL | libc::SIG_IGN);
        let link = if is_unhandled { 0 } else { *in_use };
        if link < LINKS.len() {
            predecessors[link].store(Box::into_raw(Box::new(current)), Release);
            // Use the alternate stack, because a kernel may have overflowed the thread's stack.
            install(signal, LINKS[link], libc::SA_ONSTACK | current.sa_flags & libc::SA_RESTART)?;
            *in_use = link + 1;
        }
    }
    Ok(())
}

pub(super) fn action_of(signal: c_int) -> Result<libc::sigaction> {
    let mut action = default_action();
    // SAFETY: with a null new action, the call only writes the current action to `action`.
    check(unsafe { libc::sigaction(signal, ptr::null(), &mut action) }).map(|()| action)
}

pub(super) fn install(signal: c_int, handler: Handler, flags: c_int) -> Result<()> {
    let mut action = default_action();
    action.sa_sigaction = handler as usize;
    action.sa_flags = libc::SA_SIGINFO | flags;
    // SAFETY: the handler has the three-argument signature that `SA_SIGINFO` requires.
    check(unsafe { libc::sigaction(signal, &action, ptr::null_mut()) })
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
/// Only the OS may call this function, or a handler that forwards the OS's arguments.
unsafe extern "C" fn handle<const LINK: usize>(
    signal: c_int,
    info: *mut libc::siginfo_t,
    context: *mut c_void,
) {
    let Some(index) = SIGNALS.iter().position(|&known| known == signal) else { return };
    // SAFETY: the OS passes a valid `siginfo_t` and context, and a link's predecessor is stored
    // before the link is installed.
    unsafe {
        let caught = Signal { info: &*info, context: &mut *context.cast() };
        if !REPORT.get().is_some_and(|report| report(caught)) {
            forward(&*PREDECESSORS[index][LINK].load(Acquire), signal, info, context);
        }
    }
}

/// Does what the OS would have done if `action` were still installed.
///
/// # Safety
///
/// The other arguments must be those of the running signal handler.
unsafe fn forward(
    action: &libc::sigaction,
    signal: c_int,
    info: *mut libc::siginfo_t,
    context: *mut c_void,
) {
    // SAFETY: the handler is called with the signature that its flags specify. The libc functions
    // used here are async-signal-safe, and the OS restores the mask when our handler returns.
    unsafe {
        match action.sa_sigaction {
            libc::SIG_IGN if (*info).si_code <= 0 => {}
            // The signal is blocked until the handler returns, and then ends the process.
            libc::SIG_DFL | libc::SIG_IGN => {
                libc::sigaction(signal, &default_action(), ptr::null_mut());
                libc::raise(signal);
            }
            handler => {
                if action.sa_flags & libc::SA_RESETHAND != 0 {
                    libc::sigaction(signal, &default_action(), ptr::null_mut());
                }
                if action.sa_flags & libc::SA_NODEFER != 0 {
                    let mut own = default_action().sa_mask;
                    libc::sigaddset(&mut own, signal);
                    libc::pthread_sigmask(libc::SIG_UNBLOCK, &own, ptr::null_mut());
                }
                libc::pthread_sigmask(libc::SIG_BLOCK, &action.sa_mask, ptr::null_mut());
                match action.sa_flags & libc::SA_SIGINFO {
                    0 => mem::transmute::<usize, unsafe extern "C" fn(c_int)>(handler)(signal),
                    _ => mem::transmute::<usize, Handler>(handler)(signal, info, context),
                }
            }
        }
    }
}

/// A thread-local pointer that a signal handler may read. Rust's `thread_local!` is unsuitable: in
/// a library loaded with `dlopen`, its first use on a thread allocates, which could deadlock.
pub struct HandlerLocal(libc::pthread_key_t);

impl HandlerLocal {
    pub fn new() -> Option<Self> {
        let mut key = 0;
        // SAFETY: the call only writes the key.
        (unsafe { libc::pthread_key_create(&mut key, None) } == 0).then_some(Self(key))
    }

    #[inline]
    pub fn get(&self) -> *const c_void {
        // SAFETY: the key is never deleted.
        unsafe { libc::pthread_getspecific(self.0) }
    }

    #[inline]
    pub fn set(&self, value: *const c_void) {
        // SAFETY: the key is never deleted.
        unsafe { libc::pthread_setspecific(self.0, value) };
    }
}

/// Writes a message to stderr, and ends the process with status 1. This is safe in a signal
/// handler. If several threads call it at once, only the first prints.
pub fn exit_with_message(message: impl FnOnce(&mut dyn Write) -> fmt::Result) -> ! {
    static IS_ENDING: AtomicBool = AtomicBool::new(false);
    while IS_ENDING.swap(true, Relaxed) {
        // SAFETY: `pause` has no preconditions.
        unsafe { libc::pause() };
    }
    // There is nowhere left to report that stderr failed.
    let _ = message(&mut UnlockedStderr);
    // SAFETY: `_exit` has no preconditions, and runs no exit handlers.
    unsafe { libc::_exit(1) }
}

struct UnlockedStderr;

impl Write for UnlockedStderr {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        // SAFETY: `text` is readable for `text.len()` bytes.
        let written = unsafe { libc::write(libc::STDERR_FILENO, text.as_ptr().cast(), text.len()) };
        if written < 0 { Err(fmt::Error) } else { Ok(()) }
    }
}
