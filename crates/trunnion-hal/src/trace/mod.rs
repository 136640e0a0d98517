//! Records what devices and their callers do, on one clock.

mod json;
mod profile;
mod tap;

use std::sync::Arc;

pub use profile::{KernelTime, Profile};
pub use tap::Activity;
pub(crate) use tap::{Change, Tap};

use crate::sync::Mutex;
use crate::{Device, Result};

/// The devices that are being recorded together. Clones share it, and it stops with the last.
#[derive(Clone, Default)]
pub struct Trace(Arc<Watched>);

#[derive(Default)]
struct Watched(Mutex<Vec<Device>>);

impl Trace {
    /// Records a device from now on. To add one twice changes nothing.
    pub fn watch(&self, device: &Device) -> Result<()> {
        let mut devices = self.0.0.lock();
        if !devices.contains(device) {
            device.0.tap.start(&device.0)?;
            devices.push(device.clone());
        }
        Ok(())
    }

    /// Stops, and waits for the work that was timed.
    pub fn finish(self) -> Profile {
        let devices = std::mem::take(&mut *self.0.0.lock());
        let logs = devices.iter().filter_map(|device| device.0.tap.finish(&device.0));
        Profile::new(logs.collect())
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.0.get_mut().iter().for_each(|device| device.0.tap.abandon(&device.0));
    }
}

impl Device {
    /// Marks a call of a model's function, for a trace.
    #[inline]
    pub fn trace_call<'a>(&'a self, function: &'a str) -> Activity<'a> {
        Activity::call(&self.0, function)
    }

    /// Marks something else that the host does, for a trace.
    #[inline]
    pub fn trace_activity<'a>(&'a self, name: &'a str) -> Activity<'a> {
        self.0.activity(name, None)
    }
}
