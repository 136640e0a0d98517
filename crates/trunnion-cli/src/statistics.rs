//! `--print_statistics`.

use trunnion::{Device, Model};

use crate::console::tell;
use crate::flags::{CallFlags, is_on};

/// Tells on stderr what its devices have done, when it is dropped.
pub struct StatisticsAtEnd(Vec<Device>);

impl StatisticsAtEnd {
    pub fn of(model: &Model, flags: &CallFlags) -> Self {
        let devices = if is_on(flags.print_statistics) { model.devices() } else { &[] };
        let is_first = |&(index, device): &(usize, &Device)| !devices[..index].contains(device);
        Self(devices.iter().enumerate().filter(is_first).map(|(_, it)| it.clone()).collect())
    }
}

impl Drop for StatisticsAtEnd {
    fn drop(&mut self) {
        for device in &self.0 {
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
