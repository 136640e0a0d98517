//! Finding and opening devices.

use std::fmt;
use std::ops::Deref;

use trunnion_drivers::DRIVERS;

use crate::{DeviceGroup, DeviceInfo, Result};

/// An open device. Clones share it, and it closes with the last thing made from it.
///
/// Each [`open`](Self::open) gives a device apart, with a queue and pools of its own. Buffers and
/// tensors serve only the one that made them, so open once and clone.
#[derive(Clone, PartialEq, Eq)]
pub struct Device(pub(crate) trunnion_hal::Device);

impl Device {
    /// Opens a device by its driver's name, or by that and its index: `cpu`, `local-sync`, `cuda`,
    /// `cuda:1`. `cpu` means `local-task`, which spreads work over threads.
    pub fn open(name: &str) -> Result<Self> {
        trunnion_drivers::open(name).map(Self)
    }

    /// Opens several devices of one driver, such as `["amdgpu:0", "amdgpu:2"]`, to share what that
    /// driver can share among them: on `amdgpu`, an executable is loaded once for all. A group that
    /// cannot run the same code may be refused, though each of its devices opens alone.
    pub fn open_group(names: &[&str]) -> Result<DeviceGroup> {
        trunnion_drivers::open_group(names).map(DeviceGroup::new)
    }
}

impl Deref for Device {
    type Target = trunnion_hal::Device;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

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
        (self.0.devices)()
    }
}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Driver").field(&self.name()).finish()
    }
}
