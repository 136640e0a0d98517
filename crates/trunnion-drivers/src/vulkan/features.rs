//! A device's optional features and extensions, under the names of the Vulkan specification.
//!
//! Every feature that a kernel could use is enabled when the device is opened, because Vulkan
//! cannot enable features later.

use std::collections::BTreeMap;
use std::ffi::CStr;

use ash::{ext, khr, vk};
use trunnion_hal::Result;

use super::status::VkResultExt;

pub(super) const ADDRESSES: &str = "bufferDeviceAddress";
pub(super) const BYTE_ACCESS: &str = "storageBuffer8BitAccess";

/// The extensions that are used if present, each with whether it is part of Vulkan 1.3.
const EXTENSIONS: [(&CStr, bool); 9] = [
    (ext::calibrated_timestamps::NAME, false),
    (ext::external_memory_host::NAME, false),
    (ext::shader_atomic_float::NAME, false),
    (ext::subgroup_size_control::NAME, true),
    (khr::cooperative_matrix::NAME, false),
    (khr::maintenance4::NAME, true),
    (khr::shader_integer_dot_product::NAME, true),
    (khr::shader_non_semantic_info::NAME, true),
    (khr::zero_initialize_workgroup_memory::NAME, true),
];

/// The subgroup operations under GLSL's names, because Vulkan has only flag bits for them.
const SUBGROUP_OPERATIONS: [(&str, vk::SubgroupFeatureFlags); 8] = [
    ("subgroupBasic", vk::SubgroupFeatureFlags::BASIC),
    ("subgroupVote", vk::SubgroupFeatureFlags::VOTE),
    ("subgroupArithmetic", vk::SubgroupFeatureFlags::ARITHMETIC),
    ("subgroupBallot", vk::SubgroupFeatureFlags::BALLOT),
    ("subgroupShuffle", vk::SubgroupFeatureFlags::SHUFFLE),
    ("subgroupShuffleRelative", vk::SubgroupFeatureFlags::SHUFFLE_RELATIVE),
    ("subgroupClustered", vk::SubgroupFeatureFlags::CLUSTERED),
    ("subgroupQuad", vk::SubgroupFeatureFlags::QUAD),
];

/// The feature structs that form a `pNext` chain.
#[derive(Default)]
pub(super) struct Chain {
    core: vk::PhysicalDeviceFeatures,
    v11: vk::PhysicalDeviceVulkan11Features<'static>,
    v12: vk::PhysicalDeviceVulkan12Features<'static>,
    atomics: vk::PhysicalDeviceShaderAtomicFloatFeaturesEXT<'static>,
    subgroups: vk::PhysicalDeviceSubgroupSizeControlFeatures<'static>,
    matrices: vk::PhysicalDeviceCooperativeMatrixFeaturesKHR<'static>,
    maintenance: vk::PhysicalDeviceMaintenance4Features<'static>,
    dot: vk::PhysicalDeviceShaderIntegerDotProductFeatures<'static>,
    zeroing: vk::PhysicalDeviceZeroInitializeWorkgroupMemoryFeatures<'static>,
}

impl Chain {
    fn flags(&mut self) -> impl Iterator<Item = (&'static str, &mut vk::Bool32)> {
        let Self { core, v11, v12, atomics, subgroups, matrices, maintenance, dot, zeroing } = self;
        [
            ("shaderFloat64", &mut core.shader_float64),
            ("shaderInt16", &mut core.shader_int16),
            ("shaderInt64", &mut core.shader_int64),
            ("storageBuffer16BitAccess", &mut v11.storage_buffer16_bit_access),
            ("storagePushConstant16", &mut v11.storage_push_constant16),
            (
                "uniformAndStorageBuffer16BitAccess",
                &mut v11.uniform_and_storage_buffer16_bit_access,
            ),
            ("variablePointers", &mut v11.variable_pointers),
            ("variablePointersStorageBuffer", &mut v11.variable_pointers_storage_buffer),
            (ADDRESSES, &mut v12.buffer_device_address),
            (BYTE_ACCESS, &mut v12.storage_buffer8_bit_access),
            ("scalarBlockLayout", &mut v12.scalar_block_layout),
            ("shaderBufferInt64Atomics", &mut v12.shader_buffer_int64_atomics),
            ("shaderFloat16", &mut v12.shader_float16),
            ("shaderInt8", &mut v12.shader_int8),
            ("shaderSharedInt64Atomics", &mut v12.shader_shared_int64_atomics),
            ("shaderSubgroupExtendedTypes", &mut v12.shader_subgroup_extended_types),
            ("storagePushConstant8", &mut v12.storage_push_constant8),
            ("subgroupBroadcastDynamicId", &mut v12.subgroup_broadcast_dynamic_id),
            ("timelineSemaphore", &mut v12.timeline_semaphore),
            ("uniformAndStorageBuffer8BitAccess", &mut v12.uniform_and_storage_buffer8_bit_access),
            ("uniformBufferStandardLayout", &mut v12.uniform_buffer_standard_layout),
            ("vulkanMemoryModel", &mut v12.vulkan_memory_model),
            ("vulkanMemoryModelDeviceScope", &mut v12.vulkan_memory_model_device_scope),
            ("shaderBufferFloat32AtomicAdd", &mut atomics.shader_buffer_float32_atomic_add),
            ("shaderBufferFloat32Atomics", &mut atomics.shader_buffer_float32_atomics),
            ("shaderBufferFloat64AtomicAdd", &mut atomics.shader_buffer_float64_atomic_add),
            ("shaderSharedFloat32AtomicAdd", &mut atomics.shader_shared_float32_atomic_add),
            ("shaderSharedFloat32Atomics", &mut atomics.shader_shared_float32_atomics),
            ("computeFullSubgroups", &mut subgroups.compute_full_subgroups),
            ("subgroupSizeControl", &mut subgroups.subgroup_size_control),
            ("cooperativeMatrix", &mut matrices.cooperative_matrix),
            ("maintenance4", &mut maintenance.maintenance4),
            ("shaderIntegerDotProduct", &mut dot.shader_integer_dot_product),
            (
                "shaderZeroInitializeWorkgroupMemory",
                &mut zeroing.shader_zero_initialize_workgroup_memory,
            ),
        ]
        .into_iter()
    }

    /// Links the structs that the device supports into a chain.
    pub(super) fn link(&mut self, features: &Features) -> vk::PhysicalDeviceFeatures2<'_> {
        let head = vk::PhysicalDeviceFeatures2::default().features(self.core);
        let optional: [(_, &mut dyn vk::ExtendsPhysicalDeviceFeatures2); _] = [
            (ext::shader_atomic_float::NAME, &mut self.atomics),
            (ext::subgroup_size_control::NAME, &mut self.subgroups),
            (khr::cooperative_matrix::NAME, &mut self.matrices),
            (khr::maintenance4::NAME, &mut self.maintenance),
            (khr::shader_integer_dot_product::NAME, &mut self.dot),
            (khr::zero_initialize_workgroup_memory::NAME, &mut self.zeroing),
        ];
        let known = optional.into_iter().filter(|(name, _)| features.has_extension(name));
        let head = head.push_next(&mut self.v11).push_next(&mut self.v12);
        known.fold(head, |head, (_, next)| head.push_next(next))
    }
}

pub(super) struct Features {
    present: BTreeMap<&'static str, bool>,
    /// The extensions that must be enabled explicitly when the device is opened.
    pub(super) extensions: Vec<&'static CStr>,
}

impl Features {
    /// # Safety
    ///
    /// `physical` must belong to `instance` and support `version`, which must be at least 1.2.
    pub(super) unsafe fn of(
        instance: &ash::Instance,
        physical: vk::PhysicalDevice,
        version: u32,
    ) -> Result<Self> {
        // SAFETY: the caller guarantees that `physical` belongs to `instance`.
        let listed = unsafe { instance.enumerate_device_extension_properties(physical) }
            .checked("vkEnumerateDeviceExtensionProperties")?;
        let mut features = Self { present: BTreeMap::new(), extensions: Vec::new() };
        for (name, is_promoted) in EXTENSIONS {
            let is_core = is_promoted && version >= vk::API_VERSION_1_3;
            let is_listed = listed.iter().any(|item| item.extension_name_as_c_str() == Ok(name));
            features.present.insert(name.to_str().unwrap_or_default(), is_core || is_listed);
            features.extensions.extend((is_listed && !is_core).then_some(name));
        }

        let (mut chain, mut subgroups) = <(Chain, vk::PhysicalDeviceSubgroupProperties)>::default();
        let mut head = chain.link(&features);
        let mut properties = vk::PhysicalDeviceProperties2::default().push_next(&mut subgroups);
        // SAFETY: the chains hold only structs that the device supports.
        unsafe {
            instance.get_physical_device_features2(physical, &mut head);
            instance.get_physical_device_properties2(physical, &mut properties);
        }
        chain.core = head.features;
        features.present.extend(chain.flags().map(|(name, flag)| (name, *flag != 0)));
        let has = |operation| subgroups.supported_operations.contains(operation);
        features.present.extend(SUBGROUP_OPERATIONS.map(|(name, bit)| (name, has(bit))));
        Ok(features)
    }

    /// Returns whether the device has a feature, or `None` for a name that this driver does not
    /// track.
    pub(super) fn get(&self, name: &str) -> Option<bool> {
        self.present.get(name).copied()
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.get(name) == Some(true)
    }

    pub(super) fn has_extension(&self, name: &CStr) -> bool {
        name.to_str().is_ok_and(|name| self.has(name))
    }

    /// Returns the structs that enable these features. Call [`Chain::link`] before using them.
    pub(super) fn chain(&self) -> Chain {
        let mut chain = Chain::default();
        chain.flags().for_each(|(name, flag)| *flag = self.has(name).into());
        chain
    }
}
