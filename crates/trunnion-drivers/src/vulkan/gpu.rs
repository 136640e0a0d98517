//! An open device, and the objects that live in it.

use std::sync::Arc;

use ash::prelude::VkResult;
use ash::vk;
use trunnion_hal::Result;
use trunnion_hal::disk_cache::DiskCache;

use super::discover::Chip;
use super::memory::AddressSpace;
use super::status::Named;
use crate::DeviceOptions;

pub(super) struct Gpu {
    pub(super) chip: &'static Chip,
    pub(super) device: ash::Device,
    pub(super) space: AddressSpace,
    pub(super) cache: DiskCache,
}

impl Gpu {
    pub(super) fn open(chip: &'static Chip, options: &DeviceOptions) -> Result<Arc<Self>> {
        let queue = vk::DeviceQueueCreateInfo::default().queue_family_index(chip.queue_family);
        let queues = [queue.queue_priorities(&[1.0])];
        let extensions: Vec<_> =
            chip.features.extensions.iter().map(|name| name.as_ptr()).collect();
        let mut chain = chip.features.chain();
        let mut features = chain.link(&chip.features);
        let info = vk::DeviceCreateInfo::default()
            .queue_create_infos(&queues)
            .enabled_extension_names(&extensions)
            .push_next(&mut features);
        // SAFETY: the chip has said that it has the queue, the extensions and the features.
        let device = unsafe { chip.loader.instance.create_device(chip.physical, &info, None) };
        let device = device.of("vkCreateDevice")?;
        let cache =
            DiskCache::new(options.cache_directory().as_deref(), &[&chip.compiler_identity]);
        Ok(Arc::new(Self { chip, device, space: AddressSpace::default(), cache }))
    }

    /// # Safety
    ///
    /// `made` is what `function` of this device has just returned, and `destroy` frees that.
    pub(super) unsafe fn own<T: Copy>(
        self: &Arc<Self>,
        function: &str,
        made: VkResult<T>,
        destroy: Destroy<T>,
    ) -> Result<Owned<T>> {
        Ok(Owned { raw: made.of(function)?, destroy, gpu: self.clone() })
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        // SAFETY: each of its objects held it, so all are gone, and the queue went idle first.
        unsafe { self.device.destroy_device(None) };
    }
}

type Destroy<T> = unsafe fn(&ash::Device, T, Option<&vk::AllocationCallbacks<'_>>);

/// An object that is destroyed when dropped, which must be while no work uses it.
pub(super) struct Owned<T: Copy> {
    pub(super) raw: T,
    destroy: Destroy<T>,
    pub(super) gpu: Arc<Gpu>,
}

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the object is ours alone, and the HAL drops only what is idle.
        unsafe { (self.destroy)(&self.gpu.device, self.raw, None) };
    }
}
