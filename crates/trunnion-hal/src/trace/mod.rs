//! Records what devices and their callers do, on one clock.

mod json;
mod profile;
mod recorder;

use std::sync::Arc;

pub use profile::{KernelTime, Profile};
pub use recorder::Activity;
pub(crate) use recorder::{MemoryChange, TraceRecorder};

use crate::sync::Mutex;
use crate::{Device, Result};

/// A trace of one or more devices. Clones share the trace, which stops when the last is dropped.
#[derive(Clone, Default)]
pub struct Trace(Arc<TracedDevices>);

#[derive(Default)]
struct TracedDevices(Mutex<Vec<Device>>);

impl Trace {
    /// Starts recording a device. Adding a device twice has no effect.
    pub fn watch(&self, device: &Device) -> Result<()> {
        let mut devices = self.0.0.lock();
        if !devices.contains(device) {
            device.0.tracer.start(&device.0)?;
            devices.push(device.clone());
        }
        Ok(())
    }

    /// Stops recording, waits for the timed work, and returns the events.
    pub fn finish(self) -> Profile {
        let devices = std::mem::take(&mut *self.0.0.lock());
        let logs = devices.iter().filter_map(|device| device.0.tracer.finish(&device.0));
        Profile::new(logs.collect())
    }
}

impl Drop for TracedDevices {
    fn drop(&mut self) {
        self.0.get_mut().iter().for_each(|device| device.0.tracer.abandon(&device.0));
    }
}

impl Device {
    /// Records a call of a model's function, until the result is dropped, if the device is traced.
    #[inline]
    pub fn trace_call<'a>(&'a self, function: &'a str) -> Activity<'a> {
        Activity::call(&self.0, function)
    }

    /// Records any other host activity, until the result is dropped, if the device is traced.
    #[inline]
    pub fn trace_activity<'a>(&'a self, name: &'a str) -> Activity<'a> {
        self.0.activity(name, None)
    }
}
