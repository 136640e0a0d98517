//! Lets the host end a loop that calls no import.

use crate::NativeResult;
use crate::error::{Error, Result};

/// Often enough for an interrupt, and too seldom to cost anything.
const JUMPS_BETWEEN_POLLS: u32 = 1 << 14;

/// Called now and then while bytecode loops. An error ends the running call.
pub type Poll = fn() -> NativeResult;

#[derive(Clone, Copy)]
pub(crate) struct Poller {
    poll: Poll,
    jumps_left: u32,
}

impl Poller {
    pub(crate) fn new(poll: Poll) -> Self {
        Self { poll, jumps_left: JUMPS_BETWEEN_POLLS }
    }

    pub(crate) fn restarted(self) -> Self {
        Self::new(self.poll)
    }

    #[inline(always)]
    pub(crate) fn count_jump(&mut self) -> Result<()> {
        self.jumps_left -= 1;
        if self.jumps_left == 0 { self.poll() } else { Ok(()) }
    }

    #[cold]
    fn poll(&mut self) -> Result<()> {
        self.jumps_left = JUMPS_BETWEEN_POLLS;
        (self.poll)().map_err(Error::from_native)
    }
}
