//! Devices that were opened together, and the order in which devices close.

use std::ops::Deref;
use std::sync::Arc;

use crate::engine::Engine;
use crate::{Device, Location, MemoryKind, Result, ensure};

/// Devices that share whatever their driver can share among them.
#[derive(Debug)]
pub struct DeviceGroup(Vec<Device>);

impl DeviceGroup {
    /// Takes what a driver has opened together.
    pub fn new(devices: Vec<Device>) -> Self {
        Self(devices)
    }

    /// As [`Device::locate`], over all its devices, with the place of the one that has the buffer.
    pub fn locate(&self, address: u64) -> Option<(usize, Location)> {
        self.iter().enumerate().find_map(|(index, device)| Some((index, device.locate(address)?)))
    }

    /// As dropping it, and reports a device that is lost or that something else keeps open.
    pub fn close(mut self) -> Result<()> {
        let idle = self.iter().map(Device::wait_idle).fold(Ok(()), Result::and);
        let in_use = self.close_unused();
        idle?;
        ensure!(
            in_use.is_empty(),
            InvalidArgument,
            "{} stays open until all that was made from it is dropped; drop those things first",
            in_use.join(" and ")
        );
        Ok(())
    }

    /// Gives the names of the devices that stay open.
    fn close_unused(&mut self) -> Vec<String> {
        let (mut unused, mut in_use) = (Vec::new(), Vec::new());
        for Device(engine) in self.0.drain(..) {
            match Arc::try_unwrap(engine) {
                Ok(engine) => unused.extend(engine.into_idle()),
                Err(engine) => in_use.push(engine.name().to_owned()),
            }
        }
        close(&mut unused);
        in_use
    }
}

impl Deref for DeviceGroup {
    type Target = [Device];

    fn deref(&self) -> &[Device] {
        &self.0
    }
}

impl Drop for DeviceGroup {
    fn drop(&mut self) {
        self.close_unused();
    }
}

/// Ends all the queues, then frees the devices' own memory, and then the host's. To do it twice is
/// harmless.
pub(crate) fn close(engines: &mut [Engine]) {
    for engine in &mut *engines {
        // A lost device runs nothing either, so the memory can go in both cases.
        let _ = engine.wait_idle();
        engine.backend.close_queue();
    }
    for kind in [MemoryKind::Device, MemoryKind::Shared, MemoryKind::Host] {
        engines.iter_mut().for_each(|engine| engine.pools.clear(kind));
    }
}
