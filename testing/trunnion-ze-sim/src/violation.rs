//! Terminates the process when a rule is broken, so that the application cannot ignore the error.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::cell::Cell;
use std::fmt::Arguments;

/// `EX_SOFTWARE`.
const EXIT_STATUS: i32 = 70;

thread_local! {
    /// What this thread is doing, such as the name of an API call, for use in violation messages.
    pub static CURRENT_OPERATION: Cell<&'static str> = const { Cell::new("the device") };
}

pub fn report(rule: Arguments) -> ! {
    eprintln!("Level Zero violation in {}: {rule}", CURRENT_OPERATION.get());
    let callers = Backtrace::capture();
    if callers.status() == BacktraceStatus::Captured {
        eprintln!("{callers}");
    }
    // SAFETY: `_exit` has no preconditions. It is used instead of `exit` because exit handlers
    // would wait for locks that this thread holds.
    unsafe { libc::_exit(EXIT_STATUS) }
}

macro_rules! violation {
    ($($message:tt)*) => {
        $crate::violation::report(format_args!($($message)*))
    };
}

macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            $crate::violation::violation!($($message)*)
        }
    };
}

pub(crate) use {require, violation};
