//! Finding devices.

use std::fmt;

use trunnion_drivers::DRIVERS;

use crate::{DeviceInfo, DeviceOptions, Result};

/// One way to reach devices, such as `cuda`.
#[derive(Clone, Copy)]
pub struct Driver(pub(crate) &'static trunnion_drivers::Driver);

impl Driver {
    /// The drivers in this build, whether or not this machine has a device for them.
    pub fn all() -> impl Iterator<Item = Self> {
        DRIVERS.iter().map(Self)
    }

    /// The name that its devices' names start with.
    pub fn name(&self) -> &'static str {
        self.0.name
    }

    /// Its devices on this machine, or why there are none.
    pub fn devices(&self) -> Result<Vec<DeviceInfo>> {
        self.0.devices()
    }

    /// As [`devices`](Self::devices), but describes each device as `options` would open it.
    pub fn devices_with(&self, options: &DeviceOptions) -> Result<Vec<DeviceInfo>> {
        self.0.devices_with(options)
    }
}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Driver").field(&self.name()).finish()
    }
}
