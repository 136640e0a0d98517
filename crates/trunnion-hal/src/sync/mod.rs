//! The concurrency primitives: the standard library's, or the model checker's in unit tests.

mod long_lock;
mod mutex;

#[cfg(not(test))]
use std::sync as primitives;
#[cfg(not(test))]
pub(crate) use std::{thread, thread_local};

pub use long_lock::{LongGuard, LongLock};
pub use mutex::Mutex;
pub(crate) use mutex::reset_if_locked;
pub(crate) use primitives::{Condvar, MutexGuard, atomic};
#[cfg(test)]
use shuttle::sync as primitives;
#[cfg(test)]
pub(crate) use shuttle::{thread, thread_local};

/// Starts a thread that nobody joins. The process waits a while for it at exit.
pub(crate) fn spawn(name: &str, life: impl FnOnce() + Send + 'static) -> crate::Result<()> {
    let helper = crate::exit::Helper::new();
    let started = thread::Builder::new().name(name.into()).spawn(move || helper.run(life));
    started.map(drop).map_err(|cause| crate::error!(OutOfMemory, "cannot start a thread: {cause}"))
}

/// Starts a thread that ends with its scope, unless the system has none to give.
///
/// It is not joined. The scope then waits for its work but not for the system to take it down, which
/// for 15 threads takes a millisecond.
pub(crate) fn try_spawn_scoped<'scope>(
    scope: &'scope thread::Scope<'scope, '_>,
    life: impl FnOnce() + Send + 'scope,
) {
    #[cfg(not(test))]
    drop(thread::Builder::new().spawn_scoped(scope, life));
    #[cfg(test)]
    scope.spawn(life);
}
