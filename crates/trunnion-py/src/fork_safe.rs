//! Makes it safe to drop Python objects without the GIL while another thread forks.

use std::ops::Deref;

use trunnion_hal::fork;

/// Owns a value that holds references to Python objects, and delays any fork while dropping it.
///
/// Without the GIL, PyO3 drops a reference by adding it to a global list under a mutex. If the
/// process forked meanwhile, the child's first call would wait for that mutex forever.
pub struct ForkSafe<T>(Option<T>);

impl<T> ForkSafe<T> {
    pub fn new(value: T) -> Self {
        Self(Some(value))
    }
}

impl<T> Deref for ForkSafe<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("only `drop` takes the value")
    }
}

impl<T> Drop for ForkSafe<T> {
    fn drop(&mut self) {
        let _delay = fork::delay();
        self.0 = None;
    }
}
