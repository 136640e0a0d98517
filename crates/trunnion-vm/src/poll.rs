//! Lets the host interrupt a bytecode loop, even if the loop never calls an import.

use crate::NativeResult;
use crate::error::{Error, Result};

/// Small enough that an interrupt is noticed promptly, and large enough that the cost of polling is
/// negligible.
const JUMPS_BETWEEN_POLLS: u32 = 1 << 14;

/// A callback that the VM calls periodically while bytecode loops. If the callback returns an
/// error, the running call fails with that error.
pub type Poll = fn() -> NativeResult;

/// Counts jumps, and calls a [`Poll`] after every [`JUMPS_BETWEEN_POLLS`] of them.
#[derive(Clone, Copy)]
pub(crate) struct Poller {
    poll: Poll,
    jumps_left: u32,
}

impl Poller {
    pub(crate) fn new(poll: Poll) -> Self {
        Self { poll, jumps_left: JUMPS_BETWEEN_POLLS }
    }

    pub(crate) fn with_reset_count(self) -> Self {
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
