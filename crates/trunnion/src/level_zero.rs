//! Shares a Level Zero context with SYCL, OpenMP offload, or other Level Zero code.

use std::fmt;
use std::ops::Deref;

use trunnion_drivers::level_zero::{Context, QueueLease};
use trunnion_hal::error;

use crate::{Device, DeviceGroup, DeviceOptions, Result};

/// Intel GPUs of one driver that share a Level Zero context. Dereferences to a [`DeviceGroup`].
///
/// Other code in the same context can use trunnion's buffers by [address](crate::Buffer::address),
/// and [`Device::import_raw`] can import that code's allocations.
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
    /// Opens devices by name, as [`Device::open`] does. If the names cover all of the Level Zero
    /// driver's devices and the driver has a default context, that context is used. Otherwise a new
    /// context is created.
    pub fn open(names: &[&str]) -> Result<Self> {
        Self::open_with(names, &DeviceOptions::new())
    }

    /// Like [`open`](Self::open), with options that apply to every device.
    pub fn open_with(names: &[&str], options: &DeviceOptions) -> Result<Self> {
        Context::open(names, options).map(Self::new)
    }

    /// Opens `devices` (`ze_device_handle_t`) in the caller's `context` (`ze_context_handle_t`).
    /// trunnion never destroys that context.
    ///
    /// # Safety
    ///
    /// The context must contain the devices, and must outlive the returned value and every object
    /// created from that value.
    pub unsafe fn from_native(context: u64, devices: &[u64]) -> Result<Self> {
        // SAFETY: the caller guarantees that the context contains the devices and outlives every
        // use.
        unsafe { Context::borrow(context, devices) }.map(Self::new)
    }

    fn new((shared, devices): (Context, Vec<trunnion_hal::Device>)) -> Self {
        Self { devices: DeviceGroup::new(devices), shared }
    }

    /// Returns the `ze_driver_handle_t`.
    pub fn native_driver(&self) -> u64 {
        self.shared.native_driver()
    }

    /// Returns the `ze_context_handle_t`, which is valid while this value, or any object created
    /// from it, is alive.
    pub fn native_context(&self) -> u64 {
        self.shared.native_context()
    }

    /// Takes an idle command queue on `device`, for the caller's own command lists. A new queue is
    /// created only if the device's pool has no idle queue.
    pub fn take_queue(&self, device: &Device) -> Result<LevelZeroQueue> {
        let index = self.iter().position(|member| member == device).ok_or_else(|| {
            error!(InvalidArgument, "{} was not opened with this context", device.info().name)
        })?;
        self.shared.take_queue(index).map(LevelZeroQueue)
    }

    /// Waits for all work, then destroys the queues, the device memory, the host memory and, if
    /// trunnion created it, the native context, in that order. Dropping the context does the same,
    /// but cannot report errors.
    ///
    /// Fails if any step fails, or must be postponed because an object created from the context is
    /// still alive.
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

/// A command queue that is borrowed from a [`LevelZeroContext`]. Work on this queue is not ordered
/// with work that is submitted through the [`Device`].
///
/// Dropping the queue does not block. The context reuses the queue only after its work has
/// finished.
pub struct LevelZeroQueue(QueueLease);

impl LevelZeroQueue {
    /// Returns the `ze_command_queue_handle_t`. Do not destroy the handle, or use it after this
    /// value has been dropped.
    pub fn native_queue(&self) -> u64 {
        self.0.raw().expose_provenance() as u64
    }

    /// Returns the ordinal of the queue group. Command lists for this queue must use that ordinal.
    pub fn ordinal(&self) -> u32 {
        self.0.ordinal()
    }
}

impl fmt::Debug for LevelZeroQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LevelZeroQueue").field(&self.0.raw()).finish()
    }
}
