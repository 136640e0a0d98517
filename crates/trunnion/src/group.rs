//! Devices that are opened together.

use std::fmt;
use std::ops::Deref;

use crate::{Device, Location, Result};

/// Devices of one driver that were opened together by [`Device::open_group`].
///
/// A group dereferences to a slice of [`Device`]s, in the order in which they were named.
///
/// # Examples
///
/// ```
/// use trunnion::Device;
///
/// let group = Device::open_group(&["local-task"])?; // Or ["amdgpu:0", "amdgpu:1"].
/// let buffer = group[0].upload(&[0; 256])?;
///
/// let (owner, _location) = group.locate(buffer.address()).unwrap();
/// assert_eq!(owner, &group[0]);
///
/// drop(buffer); // A live buffer would keep its device open.
/// group.close()?;
/// # Ok::<(), trunnion::Error>(())
/// ```
pub struct DeviceGroup {
    /// Clones of the devices in `group`. This field is declared first so that it is dropped first,
    /// which lets `group` close the devices together.
    devices: Vec<Device>,
    group: trunnion_hal::DeviceGroup,
}

impl DeviceGroup {
    pub(crate) fn new(devices: Vec<trunnion_hal::Device>) -> Self {
        let clones = devices.iter().cloned().map(Device).collect();
        Self { devices: clones, group: trunnion_hal::DeviceGroup::new(devices) }
    }

    /// Finds the buffer that contains `address` on any device in the group, and returns the device
    /// too. See [`Device::locate`].
    pub fn locate(&self, address: u64) -> Option<(&Device, Location)> {
        self.group.locate(address).map(|(index, location)| (&self.devices[index], location))
    }

    /// Waits for all work and closes the devices. Dropping the group does the same, but cannot
    /// report errors. Fails if a device is lost, or if a device stays open because a clone of it,
    /// or an object created from it, is still alive.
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
