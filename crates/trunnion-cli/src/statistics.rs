//! `--print_statistics`, `--print_device_statistics` and `--dispatch_statistics`.

use anyhow::Result;
use trunnion::{Device, Model, Trace};

use crate::console::tell;
use crate::flags::{CallFlags, is_on};
use crate::profile;

/// Tells on stderr what a model's devices have done, when it is dropped.
pub struct StatisticsAtEnd {
    counted: Vec<Device>,
    timed: Option<Trace>,
}

impl StatisticsAtEnd {
    pub fn of(model: &Model, flags: &CallFlags) -> Result<Self> {
        let mut counted = Vec::new();
        for device in model.devices().iter().filter(|_| is_on(flags.print_statistics)) {
            counted.extend((!counted.contains(device)).then(|| device.clone()));
        }
        let timed = is_on(flags.print_device_statistics).then(|| time_dispatches(model));
        Ok(Self { counted, timed: timed.transpose()? })
    }
}

impl Drop for StatisticsAtEnd {
    fn drop(&mut self) {
        self.timed.take().into_iter().for_each(|trace| tell_dispatches("the whole run", trace));
        for device in &self.counted {
            let counts = device.statistics();
            tell(format_args!("Device: {}", device.info().name));
            for (count, what) in [
                (counts.bytes_reserved, "bytes reserved"),
                (counts.bytes_in_use, "bytes in use"),
                (counts.bytes_imported_in_place, "bytes of files used in place"),
                (counts.native_allocations, "allocations from the driver"),
                (counts.executables_loaded, "executables loaded"),
                (counts.submissions, "submissions"),
            ] {
                tell(format_args!("{count:>14} {what}"));
            }
        }
    }
}

pub fn time_dispatches(model: &Model) -> Result<Trace> {
    let trace = Trace::new();
    model.devices().iter().try_for_each(|device| trace.watch(device))?;
    Ok(trace)
}

pub fn tell_dispatches(during: &str, trace: Trace) {
    tell(format_args!("Dispatches in {during}:"));
    for kernel in profile::finish(trace).kernels() {
        let (name, total) = (kernel.name.escape_debug(), kernel.total.as_secs_f64() * 1e6);
        tell(format_args!("  {name} count={} total={total:.3} us", kernel.dispatches));
    }
}
