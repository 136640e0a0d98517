//! `trunnion devices`.

use std::io::{self, Write};

use indicatif::HumanBytes;
use trunnion::{DeviceClass, DeviceInfo, Driver};

use crate::console::pluralize;

pub fn list(out: &mut dyn Write) -> io::Result<()> {
    for driver in Driver::all() {
        match driver.devices() {
            Ok(devices) => devices.iter().try_for_each(|device| describe(device, out))?,
            Err(reason) => writeln!(out, "{:<12} none: {reason}", driver.name())?,
        }
    }
    Ok(())
}

pub fn describe(device: &DeviceInfo, out: &mut dyn Write) -> io::Result<()> {
    let DeviceInfo { name, description, architecture, .. } = device;
    let unit = if device.class == DeviceClass::Cpu { "thread" } else { "multiprocessor" };
    let units = match device.concurrency {
        _ if device.class == DeviceClass::Software => "in software, ".into(),
        // A GPU reports 1 if its driver cannot query the number of multiprocessors.
        1 if device.class != DeviceClass::Cpu => String::new(),
        count => pluralize(count as usize, unit) + ", ",
    };
    let memory = HumanBytes(device.memory);
    writeln!(out, "{name:<12} {description} ({architecture}), {units}{memory}")
}
