//! A finished trace, and its totals.

use std::cmp::Reverse;
use std::fmt;
use std::io::{self, BufWriter, Write};
use std::time::Duration;

use super::recorder::{EventKind, Log};
use crate::SourceLocation;

/// The events that a finished trace recorded.
pub struct Profile {
    /// One log for each device, with its dispatches sorted by start time.
    logs: Vec<Log>,
}

/// The totals for all dispatches of one kernel in a [`Profile`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelTime {
    /// The kernel's name.
    pub name: String,
    /// The kernel's location in the model's source, if `iree-compile` recorded it.
    pub location: Option<SourceLocation>,
    /// The name of the device that ran the kernel.
    pub device: String,
    /// How many times the kernel ran.
    pub dispatches: u64,
    /// The total device time of those dispatches.
    pub total: Duration,
}

impl Profile {
    pub(super) fn new(mut logs: Vec<Log>) -> Self {
        logs.iter_mut().for_each(|log| log.dispatches.sort_by_key(|event| event.time.start));
        Self { logs }
    }

    /// Writes every event in the JSON trace format, which <https://ui.perfetto.dev> opens.
    pub fn write_json(&self, file: impl Write) -> io::Result<()> {
        let mut file = BufWriter::new(file);
        super::json::write(&self.logs, &mut file)?;
        file.flush()
    }

    /// Returns the kernels that ran, from the longest total time to the shortest.
    pub fn kernels(&self) -> Vec<KernelTime> {
        let mut kernels: Vec<_> = self.logs.iter().flat_map(|log| &log.kernels).cloned().collect();
        kernels.sort_by_key(|kernel| Reverse(kernel.total));
        kernels
    }

    /// Returns the time during which at least one dispatch was running. If dispatches overlap, this
    /// is less than the sum over [`kernels`](Self::kernels).
    pub fn time_in_dispatches(&self) -> Duration {
        let events = self.logs.iter().flat_map(|log| &log.dispatches);
        let mut times: Vec<_> = events.map(|event| event.time.clone()).collect();
        times.sort_by_key(|time| time.start);
        let Some(mut counted_to) = times.first().map(|time| time.start) else {
            return Duration::ZERO;
        };
        let uncounted = times.into_iter().map(|time| {
            let start = time.start.max(counted_to);
            counted_to = counted_to.max(time.end);
            time.end.saturating_duration_since(start)
        });
        uncounted.sum()
    }

    /// Returns the duration of each call of a model's function, grouped by device, in the order in
    /// which the calls ended.
    pub fn calls(&self) -> Vec<Duration> {
        let events = self.logs.iter().flat_map(|log| &log.host);
        let calls = events.filter_map(|event| match event.kind {
            EventKind::Activity { is_call: true, duration, .. } => Some(duration),
            _ => None,
        });
        calls.collect()
    }

    /// Returns why events are missing, if any are: a device could not time its dispatches or was
    /// lost, or the trace reached its limit of about a million events for a device.
    pub fn omission(&self) -> Option<&str> {
        self.logs.iter().find_map(|log| log.omission.as_deref())
    }
}

impl fmt::Debug for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dispatches: usize = self.logs.iter().map(|log| log.dispatches.len()).sum();
        f.debug_struct("Profile").field("dispatches", &dispatches).finish_non_exhaustive()
    }
}
