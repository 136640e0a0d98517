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
use super::status::Named;
use crate::host::{interval, read_clocks};

pub(super) struct Timed {
    queries: Owned<vk::QueryPool>,
    count: u32,
    /// A moment before the work, and the device's ticks then if the driver can tell them. If it
    /// cannot, the device was idle then, and the work is taken to start at once.
    origin: (Instant, Option<u64>),
    _work: (Recording, Plan),
}

impl Timed {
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
        ensure!(gpu.chip.timestamp_bits > 0, Unsupported, "the device cannot time dispatches");
        let mut plan = Plan::new(queue, program, Transfers::Native)?;
        let count = 1 + 2 * plan.launches().filter(|launch| launch.is_dispatch).count() as u32;
        let info = vk::QueryPoolCreateInfo::default()
            .query_type(vk::QueryType::TIMESTAMP)
            .query_count(count);
        let mut recording = Recording::new(queue, &plan)?;
        // SAFETY: the pool has queries, and the recording is new.
        let queries = unsafe {
            let made = gpu.device.create_query_pool(&info, None);
            let queries = gpu.own("vkCreateQueryPool", made, ash::Device::destroy_query_pool)?;
            recording.record(&mut plan, table, false, Some((queries.raw, count)))?;
            queries
        };
        let origin = match calibrate(gpu)? {
            Some((now, ticks)) => (now, Some(ticks)),
            None => queue.wait(ticket - 1, None).map(|_| (Instant::now(), None))?,
        };
        // SAFETY: the caller vouches for the program, and keeps the timer, which has the rest.
        unsafe { queue.submit(&[recording.commands.raw], ticket) }?;
        Ok(Self { queries, count, origin, _work: (recording, plan) })
    }
}

impl Timer for Timed {
    fn read(&self) -> Result<Vec<Range<Instant>>> {
        let Gpu { chip, device, .. } = &*self.queries.gpu;
        let mut stamps = vec![0u64; self.count as usize];
        let flags = vk::QueryResultFlags::TYPE_64 | vk::QueryResultFlags::WAIT;
        // SAFETY: the pool has that many queries, and the work that wrote them all is over.
        unsafe { device.get_query_pool_results(self.queries.raw, 0, &mut stamps, flags) }
            .of("vkGetQueryPoolResults")?;
        let (then, ticks_then) = (self.origin.0, self.origin.1.unwrap_or(stamps[0]));
        let instant = |ticks: u64| {
            // The counter wraps at its own width, and may be a little behind the calibration.
            let unused = 64u32.saturating_sub(chip.timestamp_bits);
            let since = ((ticks.wrapping_sub(ticks_then) << unused) as i64 >> unused).max(0);
            let seconds = since as f64 * f64::from(chip.limits.timestamp_period) / 1e9;
            then.checked_add(Duration::try_from_secs_f64(seconds).ok()?)
        };
        stamps[1..].as_chunks().0.iter().map(|&pair| interval(pair, instant)).collect()
    }
}

fn calibrate(gpu: &Gpu) -> Result<Option<(Instant, u64)>> {
    use ext::calibrated_timestamps::{Device, Instance, NAME};
    let (chip, loader) = (gpu.chip, gpu.chip.loader);
    if !chip.features.has_extension(NAME) {
        return Ok(None);
    }
    let functions = Instance::new(&loader.entry, &loader.instance);
    // SAFETY: the device has the extension.
    let clocks = unsafe { functions.get_physical_device_calibrateable_time_domains(chip.physical) }
        .of("vkGetPhysicalDeviceCalibrateableTimeDomainsEXT")?;
    let functions = Device::new(&loader.instance, &gpu.device);
    let clock = [vk::CalibratedTimestampInfoEXT::default().time_domain(vk::TimeDomainEXT::DEVICE)];
    // SAFETY: it is called only if the device has that clock.
    let read = || unsafe { functions.get_calibrated_timestamps(&clock) };
    let ticks = || read().map(|(all, _)| all[0]).of("vkGetCalibratedTimestampsEXT");
    clocks.contains(&vk::TimeDomainEXT::DEVICE).then(|| read_clocks(ticks)).transpose()
}
