//! `--print_statistics`, `--print_device_statistics` and `--dispatch_statistics`.

use anyhow::Result;
use trunnion::{Device, Model, Trace};

use crate::console::eprint_line;
use crate::flags::{CallFlags, is_on};
use crate::profile;

/// When dropped, reports the statistics of a model's devices on stderr.
pub struct StatisticsReporter {
    /// The devices to report for `--print_statistics`.
    devices: Vec<Device>,
    /// The dispatch timings for `--print_device_statistics`.
    trace: Option<Trace>,
}

impl StatisticsReporter {
    pub fn new(model: &Model, flags: &CallFlags) -> Result<Self> {
        let mut devices = Vec::new();
        for device in model.devices().iter().filter(|_| is_on(flags.print_statistics)) {
            if !devices.contains(device) {
                devices.push(device.clone());
            }
        }
        let trace = is_on(flags.print_device_statistics).then(|| time_dispatches(model));
        Ok(Self { devices, trace: trace.transpose()? })
    }
}

impl Drop for StatisticsReporter {
    fn drop(&mut self) {
        if let Some(trace) = self.trace.take() {
            report_dispatches("the whole run", trace);
        }
        for device in &self.devices {
            let counts = device.statistics();
            eprint_line(format_args!("Device: {}", device.info().name));
            for (count, what) in [
                (counts.bytes_reserved, "bytes reserved"),
                (counts.bytes_in_use, "bytes in use"),
                (counts.bytes_imported_in_place, "bytes of files used in place"),
                (counts.native_allocations, "allocations from the driver"),
                (counts.executables_loaded, "executables loaded"),
                (counts.submissions, "submissions"),
            ] {
                eprint_line(format_args!("{count:>14} {what}"));
            }
        }
    }
}

pub fn time_dispatches(model: &Model) -> Result<Trace> {
    let trace = Trace::new();
    model.devices().iter().try_for_each(|device| trace.watch(device))?;
    Ok(trace)
}

pub fn report_dispatches(during: &str, trace: Trace) {
    eprint_line(format_args!("Dispatches in {during}:"));
    for kernel in profile::finish(trace).kernels() {
        let name = kernel.name.escape_debug();
        let total = kernel.total.as_secs_f64() * 1e6;
        eprint_line(format_args!("  {name} count={} total={total:.3} us", kernel.dispatches));
    }
}
