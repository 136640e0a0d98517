//! The drivers, and how a device is found by name.
//!
//! This crate is an internal part of `trunnion`, and its interface may change in any release.

#[cfg(feature = "cpu")]
mod cpu;
#[cfg(feature = "cuda")]
mod stream;

#[cfg(feature = "cpu")]
pub use cpu::open_cpu;
#[cfg(feature = "cuda")]
pub use stream::cuda::open_cuda;
use trunnion_hal::backend::Backend;
use trunnion_hal::{Device, DeviceInfo, Result, ensure, error};

/// One way to reach devices.
pub struct Driver {
    /// The name that its devices' names start with.
    pub name: &'static str,
    /// Lists its devices, at least one, or fails with `Unavailable` and the reason.
    pub devices: fn() -> Result<Vec<DeviceInfo>>,
    /// Whether it runs a format of executable on some device. Needs no vendor library.
    pub runs_format: fn(&str) -> bool,
    /// Opens the device at an index of that list.
    open: fn(usize) -> Result<Box<dyn Backend>>,
}

/// The drivers in this build. Among devices of one class, an earlier driver's is preferred.
pub const DRIVERS: &[Driver] = &[
    #[cfg(feature = "cuda")]
    stream::cuda::DRIVER,
    #[cfg(feature = "cpu")]
    cpu::LOCAL_TASK,
    #[cfg(feature = "cpu")]
    cpu::LOCAL_SYNC,
];

/// Opens a device by its driver's name, or by that and its index: `cuda`, `cuda:1`, `cuda://1`.
/// `cpu` means `local-task`.
pub fn open(name: &str) -> Result<Device> {
    let (driver, index) = name.split_once(':').unwrap_or((name, ""));
    let driver = if driver == "cpu" { "local-task" } else { driver };
    let Some(driver) = DRIVERS.iter().find(|candidate| candidate.name == driver) else {
        let names: Vec<_> = DRIVERS.iter().map(|driver| driver.name).collect();
        return Err(error!(
            NotFound,
            "no driver is named {driver:?}; there are: {}",
            names.join(", ")
        ));
    };
    let index = match index.strip_prefix("//").unwrap_or(index) {
        "" => 0,
        digits => digits.parse().map_err(|_| {
            error!(InvalidArgument, "{name:?} names no device; write {0} or {0}:INDEX", driver.name)
        })?,
    };
    let open = || {
        let devices = (driver.devices)()?;
        ensure!(
            index < devices.len(),
            Unavailable,
            "the driver has only {}",
            devices.iter().map(|device| &*device.name).collect::<Vec<_>>().join(", ")
        );
        (driver.open)(index)
    };
    open().map(Device::new).map_err(|error| error.context(format_args!("cannot open {name}")))
}
