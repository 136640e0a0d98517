//! Turns Vulkan's results into errors.

use ash::prelude::VkResult;
use ash::vk;
use trunnion_hal::{Error, ErrorKind, Result};

pub(super) trait VkResultExt<T> {
    /// Converts a failure into an error that names the Vulkan function that returned it.
    fn checked(self, function: &str) -> Result<T>;
}

impl<T> VkResultExt<T> for VkResult<T> {
    fn checked(self, function: &str) -> Result<T> {
        self.map_err(|result| describe(function, result))
    }
}

#[cold]
fn describe(function: &str, result: vk::Result) -> Error {
    let kind = match result {
        vk::Result::ERROR_OUT_OF_HOST_MEMORY
        | vk::Result::ERROR_OUT_OF_DEVICE_MEMORY
        | vk::Result::ERROR_TOO_MANY_OBJECTS
        | vk::Result::ERROR_MEMORY_MAP_FAILED => ErrorKind::OutOfMemory,
        vk::Result::ERROR_DEVICE_LOST => ErrorKind::DeviceLost,
        vk::Result::ERROR_INCOMPATIBLE_DRIVER | vk::Result::ERROR_INITIALIZATION_FAILED => {
            ErrorKind::Unavailable
        }
        vk::Result::ERROR_INVALID_EXTERNAL_HANDLE => ErrorKind::Unsupported,
        _ => ErrorKind::Failed,
    };
    Error::new(kind, format_args!("{function} failed with VK_{result:?}"))
        .with_vendor_status(result.as_raw())
}
