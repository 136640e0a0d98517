//! Times dispatches by the stamps on their events, and puts those on the host's clock.

use std::cell::Cell;
use std::ops::Range;
use std::time::{Duration, Instant};

use trunnion_hal::backend::{Address, Command, Program, Ticket, Timer};
use trunnion_hal::{Result, ensure};
use trunnion_sys::level_zero::*;

use super::calls::{Owned, call, create, typed};
use super::context::Member;
use super::queue::Queue;
use super::recording::{Event, Recording};
use crate::host::{duration_of, interval, read_clocks};

/// One timed submission. The fields drop in the order that the driver needs.
pub(super) struct Timed {
    recording: Recording,
    events: Vec<Event>,
    _pool: Owned<_ze_event_pool_handle_t>,
    member: Member,
    /// A moment before the work started.
    issued: Instant,
}

impl Timed {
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
        let (native, gpu, (context, mut device)) = (&member.native, &member.gpu, member.handles());
        ensure!(
            gpu.ticks_per_second > 0 && (1..=u64::BITS).contains(&gpu.timestamp_bits),
            Unsupported,
            "{} has no clock, so it cannot time dispatches",
            gpu.info.name
        );
        let is_dispatch = |command: &&Command| matches!(command, Command::Dispatch(_));
        let count = program.commands().iter().filter(is_dispatch).count() as u32;
        let desc = typed!(
            ze_event_pool_desc_t,
            ZE_STRUCTURE_TYPE_EVENT_POOL_DESC,
            flags: ZE_EVENT_POOL_FLAG_HOST_VISIBLE | ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP,
            count: count.max(1)
        );
        // SAFETY: the device is the context's, and the pool outlives its events.
        let pool = unsafe {
            create!(native, zeEventPoolCreate(context, &desc, 1, &mut device), zeEventPoolDestroy)
        }?;
        let event = |index| {
            let desc = typed!(
                ze_event_desc_t,
                ZE_STRUCTURE_TYPE_EVENT_DESC,
                index: index,
                signal: ZE_EVENT_SCOPE_FLAG_HOST
            );
            // SAFETY: the pool has that index, and a timer is dropped idle.
            unsafe { create!(native, zeEventCreate(pool.raw(), &desc), zeEventDestroy) }
        };
        let events = (0..count).map(event).collect::<Result<_>>()?;
        let (recording, issued) = (Recording::new(false), Instant::now());
        let mut timed = Self { recording, events, _pool: pool, member, issued };
        // SAFETY: the recording is new, and the caller keeps it until the ticket has completed.
        unsafe {
            timed.recording.record(&timed.member, program, table, &timed.events)?;
            queue.submit(&timed.recording, ticket)?;
        }
        Ok(timed)
    }

    /// One moment on both clocks.
    fn now(&self) -> Result<(Instant, u64)> {
        let (api, device) = (self.member.api(), self.member.gpu.handle.0);
        read_clocks(|| {
            let mut ticks = 0;
            // SAFETY: the call writes two numbers.
            unsafe { call!(api, zeDeviceGetGlobalTimestamps(device, &mut 0, &mut ticks)) }?;
            Ok(ticks)
        })
    }
}

impl Timer for Timed {
    fn read(&self) -> Result<Vec<Range<Instant>>> {
        let stamps_of = |event: &Event| {
            let mut stamps = ze_kernel_timestamp_result_t::default();
            // SAFETY: the event is from a pool with timestamps, and the call writes one struct.
            unsafe { call!(event.api(), zeEventQueryKernelTimestamp(event.raw(), &mut stamps)) }
                .map(|()| stamps.global)
        };
        let stamps = self.events.iter().map(stamps_of).collect::<Result<Vec<_>>>()?;
        let (gpu, (now, ticks_now)) = (&self.member.gpu, self.now()?);
        let previous = Cell::new(self.issued);
        let instant = |ticks| {
            let most = now.saturating_duration_since(previous.get());
            let age = age(ticks, ticks_now, gpu.timestamp_bits, gpu.ticks_per_second, most)?;
            now.checked_sub(age).inspect(|&time| previous.set(time))
        };
        stamps.iter().map(|it| interval([it.kernelStart, it.kernelEnd], instant)).collect()
    }
}

/// How long ago a clock that wraps round after `bits` showed `then`. Of the moments at which it did,
/// this is the first since the stamp before it, which is `previous_age` old.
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
    // Dispatches may overlap and the two clocks drift, so a stamp may precede the one before it.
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
