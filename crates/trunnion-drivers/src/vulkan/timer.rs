//! A submission whose dispatches write timestamps.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ash::{ext, vk};
use trunnion_hal::backend::{Address, Program, Ticket, Timer};
use trunnion_hal::{Result, ensure};

use super::gpu::{Gpu, Owned};
use super::plan::{Plan, Transfers};
use super::queue::Queue;
use super::recordings::Recording;
use super::status::VkResultExt;
use crate::host::{interval, read_clocks};

pub(super) struct TimedSubmission {
    queries: Owned<vk::QueryPool>,
    count: u32,
    /// A host time before the work, and the device's ticks at that time if the driver supports
    /// calibrated timestamps. Otherwise the device was idle at that time, and the work is assumed
    /// to start immediately.
    origin: (Instant, Option<u64>),
    _work: (Recording, Plan),
}

impl TimedSubmission {
    /// # Safety
    ///
    /// As for [`issue_timed`](trunnion_hal::backend::BackendCommandBuffer::issue_timed).
    pub(super) unsafe fn issue(
        queue: &Arc<Queue>,
        program: &Program,
        table: &[Address],
        ticket: Ticket,
    ) -> Result<Self> {
        let gpu = &queue.gpu;
        ensure!(gpu.adapter.timestamp_bits > 0, Unsupported, "the device cannot time dispatches");
        let mut plan = Plan::new(queue, program, Transfers::Native)?;
        let count = 1 + 2 * plan.launches().filter(|launch| launch.is_dispatch).count() as u32;
        let info = vk::QueryPoolCreateInfo::default()
            .query_type(vk::QueryType::TIMESTAMP)
            .query_count(count);
        let mut recording = Recording::new(queue, &plan)?;
        // SAFETY: `count` is not 0, and the recording is new.
        let queries = unsafe {
            let created = gpu.device.create_query_pool(&info, None);
            let queries = gpu.own("vkCreateQueryPool", created, ash::Device::destroy_query_pool)?;
            recording.record(&mut plan, table, false, Some((queries.raw, count)))?;
            queries
        };
        let origin = match calibrate(gpu)? {
            Some((now, ticks)) => (now, Some(ticks)),
            None => queue.wait(ticket - 1, None).map(|_| (Instant::now(), None))?,
        };
        // SAFETY: the caller guarantees that the program is sound, and keeps the returned timer,
        // which owns the recording, the plan and the queries.
        unsafe { queue.submit(&[recording.commands.raw], ticket) }?;
        Ok(Self { queries, count, origin, _work: (recording, plan) })
    }
}

impl Timer for TimedSubmission {
    fn read(&self) -> Result<Vec<Range<Instant>>> {
        let Gpu { adapter, device, .. } = &*self.queries.gpu;
        let mut stamps = vec![0u64; self.count as usize];
        let flags = vk::QueryResultFlags::TYPE_64 | vk::QueryResultFlags::WAIT;
        // SAFETY: the pool has `count` queries, and the work that wrote them has completed.
        unsafe { device.get_query_pool_results(self.queries.raw, 0, &mut stamps, flags) }
            .checked("vkGetQueryPoolResults")?;
        let then = self.origin.0;
        let ticks_then = self.origin.1.unwrap_or(stamps[0]);
        let instant = |ticks: u64| {
            // The counter wraps at `timestamp_bits`, and may be slightly behind the calibration.
            let unused = 64u32.saturating_sub(adapter.timestamp_bits);
            let since = ((ticks.wrapping_sub(ticks_then) << unused) as i64 >> unused).max(0);
            let seconds = since as f64 * f64::from(adapter.limits.timestamp_period) / 1e9;
            then.checked_add(Duration::try_from_secs_f64(seconds).ok()?)
        };
        stamps[1..].as_chunks().0.iter().map(|&pair| interval(pair, instant)).collect()
    }
}

fn calibrate(gpu: &Gpu) -> Result<Option<(Instant, u64)>> {
    use ext::calibrated_timestamps::{Device, Instance, NAME};
    let adapter = gpu.adapter;
    let loader = gpu.adapter.loader;
    if !adapter.features.has_extension(NAME) {
        return Ok(None);
    }
    let functions = Instance::new(&loader.entry, &loader.instance);
    // SAFETY: the device has the extension.
    let clocks =
        unsafe { functions.get_physical_device_calibrateable_time_domains(adapter.physical) }
            .checked("vkGetPhysicalDeviceCalibrateableTimeDomainsEXT")?;
    let functions = Device::new(&loader.instance, &gpu.device);
    let clock = [vk::CalibratedTimestampInfoEXT::default().time_domain(vk::TimeDomainEXT::DEVICE)];
    // SAFETY: the closure is called only if the device supports this time domain.
    let read = || unsafe { functions.get_calibrated_timestamps(&clock) };
    let ticks = || read().map(|(all, _)| all[0]).checked("vkGetCalibratedTimestampsEXT");
    clocks.contains(&vk::TimeDomainEXT::DEVICE).then(|| read_clocks(ticks)).transpose()
}
