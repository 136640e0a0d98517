//! Converts the timestamps that a GPU writes to signals into host time.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use trunnion_hal::{Result, ensure};
use trunnion_sys::hsa::*;

use super::hsa::{Hsa, Signal, call, query};
use crate::host::{duration_of, interval, read_clocks};

const NANOS_PER_SECOND: u128 = 1_000_000_000;

/// HSA's system clock. HSA converts GPU ticks to system ticks, and this type converts system ticks
/// to [`Instant`]s.
pub(super) struct Clock {
    ticks_per_second: u64,
    hsa: Arc<Hsa>,
}

impl Clock {
    pub(super) fn new(hsa: &Arc<Hsa>) -> Result<Self> {
        // SAFETY: the attribute is a `u64`.
        let ticks_per_second =
            unsafe { query!(hsa.hsa_system_get_info(HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY)) }?;
        ensure!(ticks_per_second > 0, Unsupported, "HSA reports a timestamp frequency of 0");
        Ok(Self { ticks_per_second, hsa: hsa.clone() })
    }

    pub(super) fn ticks(&self, time: Duration) -> u64 {
        let ticks = time.as_nanos().saturating_mul(self.ticks_per_second.into()) / NANOS_PER_SECOND;
        ticks.try_into().unwrap_or(u64::MAX)
    }

    /// Returns the start and end time of the packet that completed each signal.
    pub(super) fn times(
        &self,
        gpu: hsa_agent_t,
        signals: &[Signal],
    ) -> Result<Vec<Range<Instant>>> {
        // Calibrate on every call, because HSA's clock advances during suspend and `Instant` does
        // not.
        let (now, ticks_now) = self.read_both()?;
        let instant = |ticks: u64| {
            let shift = if ticks < ticks_now { Instant::checked_sub } else { Instant::checked_add };
            shift(&now, duration_of(ticks.abs_diff(ticks_now), self.ticks_per_second)?)
        };
        let time_of = |signal: &Signal| {
            let hsa = &self.hsa;
            let mut time = hsa_amd_profiling_dispatch_time_t { start: 0, end: 0 };
            // SAFETY: the call writes one struct.
            unsafe {
                call!(hsa.hsa_amd_profiling_get_dispatch_time(gpu, signal.raw(), &mut time))
            }?;
            interval([time.start, time.end], instant)
        };
        signals.iter().map(time_of).collect()
    }

    /// Reads the host's clock and HSA's clock at the same moment.
    fn read_both(&self) -> Result<(Instant, u64)> {
        let hsa = &self.hsa;
        // SAFETY: the attribute is a `u64`.
        read_clocks(|| unsafe { query!(hsa.hsa_system_get_info(HSA_SYSTEM_INFO_TIMESTAMP)) })
    }
}
