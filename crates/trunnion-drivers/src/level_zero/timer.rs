//! Times dispatches with event timestamps, and converts the timestamps to host time.

use std::cell::Cell;
use std::ops::Range;
use std::time::{Duration, Instant};

use trunnion_hal::backend::{Address, Command, Program, Ticket, Timer};
use trunnion_hal::{Result, ensure};
use trunnion_sys::level_zero::*;

use super::calls::{Owned, call, create, ze_struct};
use super::context::Member;
use super::queue::Queue;
use super::recording::{Event, Recording};
use crate::host::{duration_of, interval, read_clocks};

/// One timed submission. The fields drop in declaration order: lists, events, then the event pool.
pub(super) struct TimedSubmission {
    recording: Recording,
    events: Vec<Event>,
    _pool: Owned<_ze_event_pool_handle_t>,
    member: Member,
    /// A host time just before the work started.
    issued: Instant,
}

impl TimedSubmission {
    /// # Safety
    ///
    /// As for [`issue_timed`](trunnion_hal::backend::BackendCommandBuffer::issue_timed).
    pub(super) unsafe fn issue(
        queue: &Queue,
        program: &Program,
        table: &[Address],
        ticket: Ticket,
    ) -> Result<Self> {
        let member = queue.member.clone();
        let native = &member.native;
        let gpu = &member.gpu;
        let (context, mut device) = member.handles();
        ensure!(
            gpu.ticks_per_second > 0 && (1..=u64::BITS).contains(&gpu.timestamp_bits),
            Unsupported,
            "{} has no clock, so it cannot time dispatches",
            gpu.info.name
        );
        let is_dispatch = |command: &&Command| matches!(command, Command::Dispatch(_));
        let count = program.commands().iter().filter(is_dispatch).count() as u32;
        let desc = ze_struct!(
            ze_event_pool_desc_t,
            ZE_STRUCTURE_TYPE_EVENT_POOL_DESC,
            flags: ZE_EVENT_POOL_FLAG_HOST_VISIBLE | ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP,
            count: count.max(1)
        );
        // SAFETY: the device belongs to the context, and the pool outlives its events.
        let pool = unsafe {
            create!(native, zeEventPoolCreate(context, &desc, 1, &mut device), zeEventPoolDestroy)
        }?;
        let event = |index| {
            let desc = ze_struct!(
                ze_event_desc_t,
                ZE_STRUCTURE_TYPE_EVENT_DESC,
                index: index,
                signal: ZE_EVENT_SCOPE_FLAG_HOST
            );
            // SAFETY: `index` is within the pool, and a timer is dropped only while idle.
            unsafe { create!(native, zeEventCreate(pool.raw(), &desc), zeEventDestroy) }
        };
        let events = (0..count).map(event).collect::<Result<_>>()?;
        let recording = Recording::new(false);
        let issued = Instant::now();
        let mut timed = Self { recording, events, _pool: pool, member, issued };
        // SAFETY: the recording is new, and the caller keeps it until the ticket has completed.
        unsafe {
            timed.recording.record(&timed.member, program, table, &timed.events)?;
            queue.submit(&timed.recording, ticket)?;
        }
        Ok(timed)
    }

    /// Reads the host's clock and the GPU's clock at the same moment.
    fn now(&self) -> Result<(Instant, u64)> {
        let api = self.member.api();
        let device = self.member.gpu.handle.0;
        read_clocks(|| {
            let mut ticks = 0;
            // SAFETY: the call writes two numbers.
            unsafe { call!(api, zeDeviceGetGlobalTimestamps(device, &mut 0, &mut ticks)) }?;
            Ok(ticks)
        })
    }
}

impl Timer for TimedSubmission {
    fn read(&self) -> Result<Vec<Range<Instant>>> {
        let stamps_of = |event: &Event| {
            let mut stamps = ze_kernel_timestamp_result_t::default();
            // SAFETY: the event is from a pool with timestamps, and the call writes one struct.
            unsafe { call!(event.api(), zeEventQueryKernelTimestamp(event.raw(), &mut stamps)) }
                .map(|()| stamps.global)
        };
        let stamps = self.events.iter().map(stamps_of).collect::<Result<Vec<_>>>()?;
        let gpu = &self.member.gpu;
        let (now, ticks_now) = self.now()?;
        let previous = Cell::new(self.issued);
        let instant = |ticks| {
            let most = now.saturating_duration_since(previous.get());
            let age = age(ticks, ticks_now, gpu.timestamp_bits, gpu.ticks_per_second, most)?;
            now.checked_sub(age).inspect(|&time| previous.set(time))
        };
        stamps.iter().map(|it| interval([it.kernelStart, it.kernelEnd], instant)).collect()
    }
}

/// Returns how long ago a counter of `bits` bits had the value `then`. The counter may have wrapped
/// several times, so this picks the first such moment after the previous timestamp, whose age is
/// `previous_age`.
fn age(
    then: u64,
    now: u64,
    bits: u32,
    ticks_per_second: u64,
    previous_age: Duration,
) -> Option<Duration> {
    let mask = u64::MAX >> (u64::BITS - bits);
    let latest = duration_of(now.wrapping_sub(then) & mask, ticks_per_second)?;
    let period = mask.checked_add(1).and_then(|ticks| duration_of(ticks, ticks_per_second));
    let Some(period) = period.filter(|period| !period.is_zero()) else { return Some(latest) };
    // Dispatches may overlap and the two clocks drift, so allow a timestamp to be slightly earlier
    // than the previous one.
    let oldest = previous_age + period / 8;
    let wraps = oldest.saturating_sub(latest).as_nanos() / period.as_nanos();
    latest.checked_add(period.checked_mul(wraps.try_into().ok()?)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_age_spans_the_wrap_of_a_narrow_clock() {
        let second = Duration::from_secs(1);
        assert_eq!(age(0xFFFF_FFF0, 0x7_0000_0004, 32, 20, second), Some(second));
        assert_eq!(age(u64::MAX - 9, 10, 64, 20, second), Some(second));
    }

    #[test]
    fn an_age_spans_many_wraps() {
        // This clock wraps every 256 s, and the work was issued at tick 0.
        let elapsed = Duration::from_secs(1000);
        assert_eq!(age(10, 1000, 8, 1, elapsed), Some(Duration::from_secs(990)));
    }
}
