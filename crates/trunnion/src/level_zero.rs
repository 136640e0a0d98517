//! Sharing a Level Zero context with SYCL, OpenMP offload, or Level Zero code of your own.

use std::fmt;
use std::ops::Deref;

use trunnion_drivers::level_zero::{Context, QueueLease};
use trunnion_hal::error;

use crate::{Device, DeviceGroup, DeviceOptions, Result};

/// Some Intel GPUs of one driver, in one Level Zero context. It is a [`DeviceGroup`].
///
/// Other code in the same context can use our buffers at their [addresses](crate::Buffer::address),
/// and we can [import](Device::import_raw) its allocations.
///
/// ```no_run
/// use trunnion::{LevelZeroContext, MemoryKind};
///
/// let context = LevelZeroContext::open(&["level-zero:0", "level-zero:1"])?;
/// let buffer = context[1].allocate(MemoryKind::Shared, 1000)?;
/// let (device, location) = context.locate(buffer.address() + 10).unwrap();
/// assert_eq!((device, location.len), (&context[1], 1000));
/// drop(buffer);
/// context.close()?;
/// # Ok::<(), trunnion::Error>(())
/// ```
pub struct LevelZeroContext {
    devices: DeviceGroup,
    shared: Context,
}

impl LevelZeroContext {
    /// Opens devices that are named as for [`Device::open`]. If they are all that their driver has,
    /// they borrow its default context, where it has one. Otherwise they get a context of their own.
    pub fn open(names: &[&str]) -> Result<Self> {
        Self::open_with(names, &DeviceOptions::new())
    }

    /// As [`open`](Self::open), with options for all the devices.
    pub fn open_with(names: &[&str], options: &DeviceOptions) -> Result<Self> {
        Context::open(names, options).map(Self::new)
    }

    /// Opens some `ze_device_handle_t` in a `ze_context_handle_t` of the caller's, which is never
    /// destroyed here.
    ///
    /// # Safety
    ///
    /// The context has those devices, and outlives the result and all that is made from it.
    pub unsafe fn from_native(context: u64, devices: &[u64]) -> Result<Self> {
        // SAFETY: the caller's promise is the same.
        unsafe { Context::borrow(context, devices) }.map(Self::new)
    }

    fn new((shared, devices): (Context, Vec<trunnion_hal::Device>)) -> Self {
        Self { devices: DeviceGroup::new(devices), shared }
    }

    /// The `ze_driver_handle_t`.
    pub fn native_driver(&self) -> u64 {
        self.shared.native_driver()
    }

    /// The `ze_context_handle_t`, which lasts as long as this or anything made from it.
    pub fn native_context(&self) -> u64 {
        self.shared.native_context()
    }

    /// An idle queue on one of its devices, for command lists of the caller's own. One is made only
    /// if that device has none to spare.
    pub fn take_queue(&self, device: &Device) -> Result<LevelZeroQueue> {
        let place = self.iter().position(|ours| ours == device).ok_or_else(|| {
            error!(InvalidArgument, "{} was not opened with this context", device.info().name)
        })?;
        self.shared.take_queue(place).map(LevelZeroQueue)
    }

    /// Waits for all its work, and destroys its queues, its devices' memory, its host memory and
    /// the native context if that is its own, in this order. Dropping it does the same in silence.
    ///
    /// It is an error if any of that fails, or has to wait for something made from it to be dropped.
    pub fn close(self) -> Result<()> {
        let devices = self.devices.close();
        devices.and(self.shared.close())
    }
}

impl Deref for LevelZeroContext {
    type Target = DeviceGroup;

    fn deref(&self) -> &DeviceGroup {
        &self.devices
    }
}

impl fmt::Debug for LevelZeroContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LevelZeroContext").field(&self.devices).finish()
    }
}

/// A command queue that a [`LevelZeroContext`] has lent. Its work is not ordered with the device's.
///
/// Dropping it does not wait. It is lent again only once that work is over.
pub struct LevelZeroQueue(QueueLease);

impl LevelZeroQueue {
    /// The `ze_command_queue_handle_t`, which is not to be destroyed, nor used once this is dropped.
    pub fn native_queue(&self) -> u64 {
        self.0.raw().expose_provenance() as u64
    }

    /// The ordinal of its queue group, which command lists for it must have.
    pub fn ordinal(&self) -> u32 {
        self.0.ordinal()
    }
}

impl fmt::Debug for LevelZeroQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LevelZeroQueue").field(&self.0.raw()).finish()
    }
}
