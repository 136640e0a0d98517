//! Stops the work of one call, after a kernel's fault or an interrupt, and leaves the device usable.
//!
//! A call runs in a *scope*, which has a [`Token`]. Work that is issued in the scope carries the
//! token. Once the token is stopped, the CPU skips the rest of that work, whose tickets still
//! complete, and every submission, host access and blocking wait in the scope fails. The scope then
//! ends with an error, so no result of the skipped work reaches the caller.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, fence};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{ptr, thread};

use crate::recycle::{Recycle, Recycled};
use crate::{Error, Result, error, fork};

/// How long a blocked or busy thread goes without looking for an interrupt.
pub const CHECK_INTERVAL: Duration = Duration::from_millis(20);
/// How many bytes a thread copies or fills without looking for an interrupt.
pub const CHECK_BYTES: usize = 64 << 20;
const DRAIN_INTERVAL: Duration = Duration::from_micros(100);

// The values of `Token::phase`.
const ACTIVE: u8 = 0;
const PROTECTED: u8 = 1;
const STOPPED: u8 = 2;
/// The scope has ended, so nobody would learn of a stop.
const CLOSED: u8 = 3;

/// Whether the work of one scope is to go on.
pub struct Token {
    phase: AtomicU8,
    fault: OnceLock<Error>,
    /// How many [`RunGuard`]s exist.
    running: AtomicUsize,
    is_call: AtomicBool,
    is_interruptible: bool,
    generation: u32,
}

crate::recycle!(Token);

impl Token {
    /// A token for one scope. Only an interruptible scope pays for waking up during its waits.
    #[inline]
    pub fn new(is_interruptible: bool) -> Self {
        Self {
            phase: AtomicU8::new(ACTIVE),
            fault: OnceLock::new(),
            running: AtomicUsize::new(0),
            is_call: AtomicBool::new(false),
            is_interruptible,
            generation: fork::generation(),
        }
    }

    /// Whether the token may be [interrupted](Self::interrupt).
    #[inline]
    pub fn is_interruptible(&self) -> bool {
        self.is_interruptible
    }

    /// Notes that the scope makes a blocking call of a model. Fails if the work is already stopped.
    #[inline]
    pub fn begin_call(&self) -> Result<()> {
        // A thread that interrupts must either see the flag, or be seen to have interrupted.
        self.is_call.store(true, if self.is_interruptible { SeqCst } else { Relaxed });
        self.check()
    }

    /// Whether the scope makes a blocking call. Only its own thread then needs the work's results.
    #[inline]
    pub fn is_call(&self) -> bool {
        self.is_call.load(SeqCst)
    }

    /// Whether a fault or an interrupt has stopped the work.
    #[inline]
    pub fn is_stopped(&self) -> bool {
        self.phase.load(SeqCst) == STOPPED
    }

    /// Returns the reason for the stop, if the work is stopped.
    #[inline]
    pub fn check(&self) -> Result<()> {
        if self.is_stopped() { Err(self.reason()) } else { Ok(()) }
    }

    #[cold]
    fn reason(&self) -> Error {
        self.fault.get().cloned().unwrap_or_else(|| error!(Failed, "the call was interrupted"))
    }

    /// Stops the work, unless it is [protected](Self::protect).
    pub fn interrupt(&self) {
        let _ = self.phase.compare_exchange(ACTIVE, STOPPED, SeqCst, SeqCst);
    }

    /// Stops the work, even if it is protected. Returns false if the scope has already ended.
    pub fn abort(&self) -> bool {
        let stop = |phase| (phase != CLOSED).then_some(STOPPED);
        self.phase.fetch_update(SeqCst, SeqCst, stop).is_ok()
    }

    /// As [`abort`](Self::abort), with the error that the scope will report.
    pub fn fail(&self, fault: Error) -> bool {
        let _ = self.fault.set(fault);
        self.abort()
    }

    /// Marks the rest of the scope as work that is costly to stop halfway. Fails if the work is
    /// already stopped.
    pub fn protect(&self) -> Result<()> {
        let _ = self.phase.compare_exchange(ACTIVE, PROTECTED, SeqCst, SeqCst);
        self.check()
    }

    /// Counts work that starts on another thread than the scope's. That thread must
    /// [`check`](Self::check) after this call and before it touches memory.
    pub fn start(self: Arc<Self>) -> RunGuard {
        self.running.fetch_add(1, SeqCst);
        RunGuard(self)
    }

    /// Waits until no thread is running the stopped work. A forked child has no such threads.
    #[cold]
    fn drain(&self) {
        while self.running.load(SeqCst) > 0 && self.generation == fork::generation() {
            thread::sleep(DRAIN_INTERVAL);
        }
    }
}

/// Keeps a stopped scope from ending while a thread may still touch its caller's memory.
pub struct RunGuard(Arc<Token>);

impl RunGuard {
    /// The token of the work.
    #[inline]
    pub fn token(&self) -> &Token {
        &self.0
    }
}

impl Drop for RunGuard {
    fn drop(&mut self) {
        self.0.running.fetch_sub(1, SeqCst);
    }
}

/// Looks for an interrupt, and stops the token if there is one. It runs outside the scope, on the
/// scope's thread, which may hold a [`InterruptibleMutex`](crate::internal::InterruptibleMutex).
pub type Poll<'a> = &'a dyn Fn(&Token);

struct Scope<'a> {
    token: &'a Arc<Token>,
    poll: Option<Poll<'a>>,
    /// Zero until the first check, so that a scope without checks never reads the clock.
    next_poll: Cell<Duration>,
}

thread_local! {
    /// Constant and without a destructor, so that a signal handler may read it.
    static CURRENT: Cell<*const Scope<'static>> = const { Cell::new(ptr::null()) };
}

#[inline]
fn enter<T>(scope: Option<&Scope<'_>>, work: impl FnOnce() -> T) -> T {
    struct Restore(*const Scope<'static>);
    impl Drop for Restore {
        #[inline]
        fn drop(&mut self) {
            CURRENT.set(self.0);
        }
    }
    let _restore =
        Restore(CURRENT.replace(scope.map_or(ptr::null(), |it| ptr::from_ref(it).cast())));
    work()
}

#[inline]
fn with_scope<T>(action: impl FnOnce(Option<&Scope<'_>>) -> T) -> T {
    // SAFETY: `enter` borrows the scope for as long as the pointer is set, and this call is nested
    // inside that one.
    action(unsafe { CURRENT.get().as_ref() })
}

/// Runs `work` in a scope with `token`. If the token is stopped, this returns an error, and only
/// after every host thread has left the work.
#[inline]
pub fn run<T>(
    token: &Arc<Token>,
    poll: Option<Poll<'_>>,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let outcome = enter(Some(&Scope { token, poll, next_poll: Cell::default() }), work);
    if Arc::strong_count(token) > 1 {
        let close = |phase| (phase != STOPPED).then_some(CLOSED);
        let _ = token.phase.fetch_update(SeqCst, SeqCst, close);
    }
    // Pairs with the drop of the last other handle, whose thread may have stopped the token.
    fence(Acquire);
    if token.is_stopped() {
        token.drain();
        return outcome.and(Err(token.reason()));
    }
    outcome
}

/// As [`run`], with a token of its own, which is interruptible if there is a `poll`.
#[inline]
pub fn scope<T>(poll: Option<Poll<'_>>, work: impl FnOnce() -> Result<T>) -> Result<T> {
    run(&Recycled::from(Token::new(poll.is_some()).into_arc()), poll, work)
}

/// Runs `work` outside any scope: nothing interrupts it, and what it issues carries no token.
pub fn detached<T>(work: impl FnOnce() -> T) -> T {
    enter(None, work)
}

/// Runs deferred work, on any thread, in the scope that queued it.
pub(crate) fn resume<T>(token: Option<Arc<Token>>, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let Some(guard) = token.map(Token::start) else { return detached(work) };
    guard.0.check()?;
    enter(Some(&Scope { token: &guard.0, poll: None, next_poll: Cell::default() }), work)
}

/// Calls `action` with the token of this thread's scope.
#[inline]
pub fn with_token<T>(action: impl FnOnce(Option<&Arc<Token>>) -> T) -> T {
    with_scope(|scope| action(scope.map(|scope| scope.token)))
}

/// The token of this thread's scope, for work that will run later.
#[inline]
pub fn token() -> Option<Arc<Token>> {
    with_token(|token| token.cloned())
}

/// Whether this thread must [`check`] while it waits.
#[inline]
pub fn is_interruptible() -> bool {
    with_token(|token| token.is_some_and(|token| token.is_interruptible))
}

/// Polls for an interrupt if that is due, and fails if this thread's scope is stopped.
#[inline]
pub fn check() -> Result<()> {
    with_scope(|scope| scope.map_or(Ok(()), Scope::check))
}

impl Scope<'_> {
    fn check(&self) -> Result<()> {
        if let Some(poll) = self.poll {
            let (now, due) = (coarse_time(), self.next_poll.get());
            if due.is_zero() {
                self.next_poll.set(now + CHECK_INTERVAL);
            } else if now >= due {
                detached(|| poll(self.token));
                self.next_poll.set(coarse_time() + CHECK_INTERVAL);
                // The poll has forked, and the threads that ran the work are the parent's.
                if self.token.generation != fork::generation() {
                    self.token.abort();
                }
            }
        }
        self.token.check()
    }
}

/// A monotonic clock that is accurate to milliseconds, and several times cheaper than `Instant`.
#[inline]
pub fn coarse_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call only writes `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC_COARSE, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
