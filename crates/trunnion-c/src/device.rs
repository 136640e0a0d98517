//! Devices.

use std::ffi::{CString, c_char};
use std::mem::MaybeUninit;

use crate::error::{Error, free, guard};
use crate::options::DeviceOptions;
use crate::pointers::{c_string, required, return_object, text};

/// An open device. A tensor is valid only on the device that created it, so open each device once.
pub struct Device {
    pub(crate) inner: trunnion::Device,
    name: CString,
}

impl Device {
    pub(crate) fn new(inner: trunnion::Device) -> Self {
        Self { name: c_string(&inner.info().name), inner }
    }
}

/// Opens a device by driver name, with an optional index: "cpu", "cuda" or "cuda:1".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn trunnion_device_open(
    name: *const c_char,
    device: Option<&mut MaybeUninit<Option<Box<Device>>>>,
) -> Option<Box<Error>> {
    // SAFETY: the caller guarantees that `name` is null or a C string.
    unsafe { trunnion_device_open_with(name, None, device) }
}

/// Like trunnion_device_open, but with options. If `options` is null, the defaults are used.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn trunnion_device_open_with(
    name: *const c_char,
    options: Option<&DeviceOptions>,
    device: Option<&mut MaybeUninit<Option<Box<Device>>>>,
) -> Option<Box<Error>> {
    return_object(device, "device", || {
        let options = options.map(|options| options.0.clone()).unwrap_or_default();
        // SAFETY: the caller guarantees that `name` is null or a C string.
        let name = required(unsafe { text(name, "name") }?, "name")?;
        trunnion::Device::open_with(name, &options).map(Device::new)
    })
}

/// Gets a device's name, such as "cuda:0". The string is valid until `device` is freed.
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

/// Enables recovery from faults in CPU kernels. A faulting read or division then fails its call
/// with an error that names the dispatch. A faulting write prints that message and ends the
/// process.
///
/// This installs handlers for SIGSEGV, SIGBUS, SIGILL and SIGFPE, which forward any signal that is
/// not a kernel's fault to the previous handler. Call this again after installing your own handler.
#[unsafe(no_mangle)]
pub extern "C" fn trunnion_recover_from_kernel_faults() -> Option<Box<Error>> {
    #[cfg(feature = "cpu")]
    return guard(trunnion::recover_from_kernel_faults);
    #[cfg(not(feature = "cpu"))]
    None
}

/// Frees a device handle. The device closes once every object created from it is also freed.
#[unsafe(no_mangle)]
pub extern "C" fn trunnion_device_free(device: Option<Box<Device>>) {
    free(device);
}
