//! Overrides the extensions, features and properties that the device reports.

use std::ffi::c_char;

use ash::vk::{self, PhysicalDevice};

use crate::{find_in_chain, has_setting, hooks, real, setting};

pub const HOOKS: [(&str, *const ()); 5] = hooks! {
    "vkEnumerateDeviceExtensionProperties" => extensions,
    "vkGetPhysicalDeviceFeatures" => features,
    "vkGetPhysicalDeviceFeatures2" => features2,
    "vkGetPhysicalDeviceProperties" => properties,
    "vkGetPhysicalDeviceProperties2" => properties2,
};

unsafe extern "system" fn extensions(
    device: PhysicalDevice,
    layer: *const c_char,
    count: *mut u32,
    all: *mut vk::ExtensionProperties,
) -> vk::Result {
    if has_setting("old") {
        *count = 0;
        return vk::Result::SUCCESS;
    }
    let name = "vkEnumerateDeviceExtensionProperties";
    real::<vk::PFN_vkEnumerateDeviceExtensionProperties>(name)(device, layer, count, all)
}

unsafe extern "system" fn features(device: PhysicalDevice, out: &mut vk::PhysicalDeviceFeatures) {
    real::<vk::PFN_vkGetPhysicalDeviceFeatures>("vkGetPhysicalDeviceFeatures")(device, out);
    out.shader_float64 &= u32::from(!has_setting("no-doubles"));
}

unsafe extern "system" fn features2(device: PhysicalDevice, out: &mut vk::PhysicalDeviceFeatures2) {
    real::<vk::PFN_vkGetPhysicalDeviceFeatures2>("vkGetPhysicalDeviceFeatures2")(device, out);
    out.features.shader_float64 &= u32::from(!has_setting("no-doubles"));
    if let Some(v12) = find_in_chain::<vk::PhysicalDeviceVulkan12Features>(out.p_next) {
        let v12 = &mut *v12;
        v12.buffer_device_address &= u32::from(!has_setting("no-addresses"));
        v12.storage_buffer8_bit_access &= u32::from(!has_setting("no-bytes"));
        v12.uniform_and_storage_buffer8_bit_access &= u32::from(!has_setting("no-bytes"));
    }
}

unsafe extern "system" fn properties(
    device: PhysicalDevice,
    out: &mut vk::PhysicalDeviceProperties,
) {
    real::<vk::PFN_vkGetPhysicalDeviceProperties>("vkGetPhysicalDeviceProperties")(device, out);
    override_properties(out);
}

unsafe extern "system" fn properties2(
    device: PhysicalDevice,
    out: &mut vk::PhysicalDeviceProperties2,
) {
    real::<vk::PFN_vkGetPhysicalDeviceProperties2>("vkGetPhysicalDeviceProperties2")(device, out);
    override_properties(&mut out.properties);
    let imports = find_in_chain::<vk::PhysicalDeviceExternalMemoryHostPropertiesEXT>(out.p_next);
    if let Some((imports, alignment)) = imports.zip(setting("import-alignment")) {
        (*imports).min_imported_host_pointer_alignment = alignment.into();
    }
}

fn override_properties(properties: &mut vk::PhysicalDeviceProperties) {
    if has_setting("old") {
        properties.api_version = vk::API_VERSION_1_2;
    }
    if has_setting("discrete") {
        properties.device_type = vk::PhysicalDeviceType::DISCRETE_GPU;
    } else if has_setting("integrated") {
        properties.device_type = vk::PhysicalDeviceType::INTEGRATED_GPU;
    }
    let limits = &mut properties.limits;
    limits.non_coherent_atom_size = crate::memory::NON_COHERENT_ATOM_SIZE;
    limits.max_push_constants_size = 128;
    limits.max_memory_allocation_count = setting("allocations").unwrap_or(4096);
    limits.min_storage_buffer_offset_alignment = setting("alignment").unwrap_or(64).into();
    if let Some(range) = setting("range") {
        limits.max_storage_buffer_range = range;
    }
}
