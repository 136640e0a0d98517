//! Devices.

use std::ffi::{CString, c_char};
use std::mem::MaybeUninit;

use crate::error::{Error, free, guard};
use crate::options::DeviceOptions;
use crate::pointers::{c_string, give, required, text};

/// An open device. Tensors serve only the one that made them, so open a device once.
pub struct Device {
    pub(crate) inner: trunnion::Device,
    name: CString,
}

impl Device {
    pub(crate) fn new(inner: trunnion::Device) -> Self {
        Self { name: c_string(&inner.info().name), inner }
    }
}

/// Opens a device by its driver's name, or by that and its index: "cpu", "cuda", "cuda:1".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn trunnion_device_open(
    name: *const c_char,
    device: Option<&mut MaybeUninit<Option<Box<Device>>>>,
) -> Option<Box<Error>> {
    // SAFETY: the caller guarantees that `name` is null or a C string.
    unsafe { trunnion_device_open_with(name, None, device) }
}

/// As trunnion_device_open, with options. Null options mean the defaults.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn trunnion_device_open_with(
    name: *const c_char,
    options: Option<&DeviceOptions>,
    device: Option<&mut MaybeUninit<Option<Box<Device>>>>,
) -> Option<Box<Error>> {
    give(device, "device", || {
        let options = options.map(|options| options.0.clone()).unwrap_or_default();
        // SAFETY: the caller guarantees that `name` is null or a C string.
        let name = required(unsafe { text(name, "name") }?, "name")?;
        trunnion::Device::open_with(name, &options).map(Device::new)
    })
}

/// Gives a device's name, such as "cuda:0". The text lasts until `device` is freed.
#[unsafe(no_mangle)]
pub extern "C" fn trunnion_device_get_name(
    device: Option<&Device>,
    name: Option<&mut MaybeUninit<*const c_char>>,
) -> Option<Box<Error>> {
    guard(|| {
        required(name, "name")?.write(required(device, "device")?.name.as_ptr());
        Ok(())
    })
}

/// From now on, a faulting read or division in a CPU kernel fails its call with an error that names
/// the dispatch, and a faulting write ends the process with that message. This installs handlers for
/// SIGSEGV, SIGBUS, SIGILL and SIGFPE, which pass every other signal on. Call it again after
/// installing a handler of your own.
#[unsafe(no_mangle)]
pub extern "C" fn trunnion_recover_from_kernel_faults() -> Option<Box<Error>> {
    #[cfg(feature = "cpu")]
    return guard(trunnion::recover_from_kernel_faults);
    #[cfg(not(feature = "cpu"))]
    None
}

/// Frees a device. It closes with the last thing that was made from it.
#[unsafe(no_mangle)]
pub extern "C" fn trunnion_device_free(device: Option<Box<Device>>) {
    free(device);
}
