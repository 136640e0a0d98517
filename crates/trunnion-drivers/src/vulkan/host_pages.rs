//! Checks that pages of ordinary host memory can be imported, with `VK_EXT_external_memory_host`.

use std::ffi::c_void;
use std::ptr;

use ash::{ext, vk};
use trunnion_hal::backend::Address;
use trunnion_hal::internal::whole_pages;
use trunnion_hal::{Result, ensure, error};

use super::gpu::Gpu;
use super::memory::buffer_usage;
use super::status::VkResultExt;

pub(super) const HANDLE_TYPE: vk::ExternalMemoryHandleTypeFlags =
    vk::ExternalMemoryHandleTypeFlags::HOST_ALLOCATION_EXT;

/// Whole pages that stay valid for as long as any memory that is imported from them.
pub(super) struct HostPages {
    pub(super) start: *mut c_void,
    pub(super) len: u64,
    /// A bit for each memory type that the pages can be imported as.
    memory_types: u32,
}

impl HostPages {
    /// Returns the pages that hold the `len` bytes at `at`.
    ///
    /// # Safety
    ///
    /// The bytes must be writable host memory that outlives any import of the result.
    pub(super) unsafe fn around(gpu: &Gpu, at: Address, len: usize) -> Result<Self> {
        let name = &gpu.adapter.info.name;
        let alignment = gpu.adapter.import_alignment.filter(|_| can_back_a_buffer(gpu));
        let alignment = alignment.ok_or_else(|| {
            error!(
                Unsupported,
                "{name} cannot use the host's ordinary memory, as its driver lacks support for \
                 VK_EXT_external_memory_host; allocate host memory from the device"
            )
        })?;
        // Rounding out any further could reach pages that are not mapped.
        let pages = whole_pages(at as usize..at as usize + len);
        ensure!(
            [pages.start, pages.end].iter().all(|&edge| (edge as u64).is_multiple_of(alignment)),
            Unsupported,
            "{name} imports only host memory that starts and ends at a multiple of {alignment} \
             bytes, which the {len} bytes at {at:#x} do not"
        );

        let start = ptr::with_exposed_provenance_mut(pages.start);
        let functions =
            ext::external_memory_host::Device::new(&gpu.adapter.loader.instance, &gpu.device);
        let query = functions.fp().get_memory_host_pointer_properties_ext;
        let mut properties = vk::MemoryHostPointerPropertiesEXT::default();
        // SAFETY: the extension is enabled, and `start` is an aligned pointer to host memory.
        unsafe { query(gpu.device.handle(), HANDLE_TYPE, start, &mut properties) }
            .result()
            .checked("vkGetMemoryHostPointerPropertiesEXT")?;
        Ok(Self { start, len: pages.len() as u64, memory_types: properties.memory_type_bits })
    }

    /// Narrows a buffer's memory requirements to what an import of these pages provides.
    pub(super) fn restrict(
        &self,
        gpu: &Gpu,
        needs: vk::MemoryRequirements,
    ) -> Result<vk::MemoryRequirements> {
        let types = gpu.adapter.memory.memory_types_as_slice().iter().zip(0..);
        let coherent = types
            .filter(|(kind, _)| {
                kind.property_flags.contains(vk::MemoryPropertyFlags::HOST_COHERENT)
            })
            .fold(0, |bits, (_, index)| bits | 1 << index);
        // A flush applies only to Vulkan's own mapping, not to the imported pointer.
        let memory_type_bits = needs.memory_type_bits & self.memory_types & coherent;
        ensure!(
            needs.size <= self.len && memory_type_bits != 0,
            Unsupported,
            "{} cannot bind a coherent buffer to the host memory at {:?}",
            gpu.adapter.info.name,
            self.start
        );
        Ok(vk::MemoryRequirements { size: self.len, memory_type_bits, ..needs })
    }

    pub(super) fn import_info(&self) -> vk::ImportMemoryHostPointerInfoEXT<'static> {
        vk::ImportMemoryHostPointerInfoEXT::default()
            .handle_type(HANDLE_TYPE)
            .host_pointer(self.start)
    }
}

/// Whether a buffer with this driver's usage flags may be bound to imported memory. The device must
/// have the extension.
fn can_back_a_buffer(gpu: &Gpu) -> bool {
    use vk::ExternalMemoryFeatureFlags as Features;
    let adapter = gpu.adapter;
    let info = vk::PhysicalDeviceExternalBufferInfo::default()
        .usage(buffer_usage(gpu))
        .handle_type(HANDLE_TYPE);
    let mut properties = vk::ExternalBufferProperties::default();
    let instance = &adapter.loader.instance;
    // SAFETY: the physical device belongs to the instance, and the call writes one struct.
    unsafe {
        instance.get_physical_device_external_buffer_properties(
            adapter.physical,
            &info,
            &mut properties,
        );
    }
    let features = properties.external_memory_properties.external_memory_features;
    features.contains(Features::IMPORTABLE) && !features.contains(Features::DEDICATED_ONLY)
}
