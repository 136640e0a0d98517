//! Devices that are opened together.

use std::fmt;
use std::ops::Deref;

use crate::{Device, Location, Result};

/// Devices of one driver, from [`Device::open_group`], in the order that they were named.
pub struct DeviceGroup {
    /// Clones, which are dropped first so that the group can close its devices together.
    devices: Vec<Device>,
    group: trunnion_hal::DeviceGroup,
}

impl DeviceGroup {
    pub(crate) fn new(devices: Vec<trunnion_hal::Device>) -> Self {
        let clones = devices.iter().cloned().map(Device).collect();
        Self { devices: clones, group: trunnion_hal::DeviceGroup::new(devices) }
    }

    /// The buffer of any of its devices that holds `address`, and that device. See
    /// [`Device::locate`].
    pub fn locate(&self, address: u64) -> Option<(&Device, Location)> {
        self.group.locate(address).map(|(index, location)| (&self.devices[index], location))
    }

    /// Waits for its work and closes it, as dropping does. It is an error if a device is lost, or
    /// stays open because a clone of it, or something made from it, is still alive.
    pub fn close(self) -> Result<()> {
        drop(self.devices);
        self.group.close()
    }
}

impl Deref for DeviceGroup {
    type Target = [Device];

    fn deref(&self) -> &[Device] {
        &self.devices
    }
}

impl fmt::Debug for DeviceGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.group.fmt(f)
    }
}
