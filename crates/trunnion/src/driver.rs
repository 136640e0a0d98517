//! Lists the drivers and their devices.

use std::fmt;

use trunnion_drivers::DRIVERS;

use crate::{DeviceInfo, DeviceOptions, Result};

/// A backend for one family of devices, such as `cuda` or `vulkan`.
#[derive(Clone, Copy)]
pub struct Driver(pub(crate) &'static trunnion_drivers::Driver);

impl Driver {
    /// Returns the drivers in this build, including those that have no device on this machine.
    pub fn all() -> impl Iterator<Item = Self> {
        DRIVERS.iter().map(Self)
    }

    /// Returns the driver's name, which is also the prefix of its devices' names.
    pub fn name(&self) -> &'static str {
        self.0.name
    }

    /// Lists the driver's devices on this machine. If there are none, the error explains why.
    pub fn devices(&self) -> Result<Vec<DeviceInfo>> {
        self.0.devices()
    }

    /// Like [`devices`](Self::devices), but describes each device as opened with `options`.
    pub fn devices_with(&self, options: &DeviceOptions) -> Result<Vec<DeviceInfo>> {
        self.0.devices_with(options)
    }
}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Driver").field(&self.name()).finish()
    }
}
