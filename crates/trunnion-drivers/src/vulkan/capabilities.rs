//! Checks shaders against a device's capabilities before the vendor's driver sees them, because a
//! Vulkan driver is not required to reject code that it cannot run.

use std::fmt::Display;

use ash::vk::{self, ComponentTypeKHR as Component};
use trunnion_formats::spirv::{Capability, CooperativeMatrix, DescriptorKind, EntryPoint, Module};
use trunnion_hal::internal::{DescribeDevice, WorkgroupNeeds};
use trunnion_hal::{DeviceInfo, Error, Result, error};

use super::discover::Adapter;
use super::features::{ADDRESSES, BYTE_ACCESS};

/// The SPIR-V extensions that need no feature, or only add capabilities, which are checked
/// separately.
const EXTENSIONS: [&str; 11] = [
    "SPV_EXT_physical_storage_buffer",
    "SPV_EXT_shader_atomic_float_add",
    "SPV_KHR_16bit_storage",
    "SPV_KHR_8bit_storage",
    "SPV_KHR_cooperative_matrix",
    "SPV_KHR_integer_dot_product",
    "SPV_KHR_no_integer_wrap_decoration",
    "SPV_KHR_physical_storage_buffer",
    "SPV_KHR_storage_buffer_storage_class",
    "SPV_KHR_variable_pointers",
    "SPV_KHR_vulkan_memory_model",
];

/// Returns the feature that a capability needs, or `None` if this driver enables no feature for it.
fn feature_for(capability: Capability) -> Option<&'static str> {
    use Capability::*;
    Some(match capability {
        Float16 => "shaderFloat16",
        Float64 => "shaderFloat64",
        Int8 => "shaderInt8",
        Int16 => "shaderInt16",
        Int64 => "shaderInt64",
        Int64Atomics => "shaderBufferInt64Atomics",
        AtomicFloat32AddEXT => "shaderBufferFloat32AtomicAdd",
        AtomicFloat64AddEXT => "shaderBufferFloat64AtomicAdd",
        StorageBuffer8BitAccess => BYTE_ACCESS,
        StorageBuffer16BitAccess => "storageBuffer16BitAccess",
        StoragePushConstant8 => "storagePushConstant8",
        StoragePushConstant16 => "storagePushConstant16",
        UniformAndStorageBuffer8BitAccess => "uniformAndStorageBuffer8BitAccess",
        UniformAndStorageBuffer16BitAccess => "uniformAndStorageBuffer16BitAccess",
        VariablePointers => "variablePointers",
        VariablePointersStorageBuffer => "variablePointersStorageBuffer",
        PhysicalStorageBufferAddresses => ADDRESSES,
        VulkanMemoryModel => "vulkanMemoryModel",
        VulkanMemoryModelDeviceScope => "vulkanMemoryModelDeviceScope",
        DotProduct | DotProductInputAll | DotProductInput4x8Bit | DotProductInput4x8BitPacked => {
            "shaderIntegerDotProduct"
        }
        CooperativeMatrixKHR => "cooperativeMatrix",
        GroupNonUniform => "subgroupBasic",
        GroupNonUniformVote => "subgroupVote",
        GroupNonUniformArithmetic => "subgroupArithmetic",
        GroupNonUniformBallot => "subgroupBallot",
        GroupNonUniformShuffle => "subgroupShuffle",
        GroupNonUniformShuffleRelative => "subgroupShuffleRelative",
        GroupNonUniformClustered => "subgroupClustered",
        GroupNonUniformQuad => "subgroupQuad",
        _ => return None,
    })
}

/// Whether the module's results can depend on the subgroup size.
pub(super) fn uses_subgroups(module: &Module) -> bool {
    let mut features = module.capabilities.iter().copied().filter_map(feature_for);
    features.any(|name| name.starts_with("subgroup") || name == "cooperativeMatrix")
}

/// Returns the element types that a capability enables, as MLIR names them.
fn element_types_of(capability: Capability) -> Option<&'static str> {
    Some(match capability {
        Capability::Float16 => "f16",
        Capability::Float64 => "f64",
        Capability::Int8 | Capability::StorageBuffer8BitAccess => "i1 or i8",
        Capability::Int16 | Capability::StorageBuffer16BitAccess => "16-bit",
        Capability::Int64 => "i64",
        _ => return None,
    })
}

fn lacks(adapter: &Adapter, what: impl Display) -> Error {
    lacks_with_advice(adapter, what, "compile it for that device")
}

fn lacks_with_advice(adapter: &Adapter, what: impl Display, advice: impl Display) -> Error {
    let DeviceInfo { name, description, architecture, .. } = &adapter.info;
    error!(
        Unsupported,
        "the code needs {what}, which {name} ({description}, {architecture}) lacks; {advice}"
    )
}

pub(super) fn check_module(adapter: &Adapter, module: &Module) -> Result<()> {
    let newest = if adapter.version >= vk::API_VERSION_1_3 { (1, 6) } else { (1, 5) };
    if let version @ (major, minor) = module.version
        && version > newest
    {
        return Err(lacks(adapter, format_args!("SPIR-V {major}.{minor}")));
    }
    for &capability in &module.capabilities {
        match feature_for(capability) {
            Some(feature) if !adapter.features.has(feature) => {
                let Some(types) = element_types_of(capability) else {
                    return Err(lacks(adapter, feature));
                };
                let advice = format_args!("use another device, or a model without {types} values");
                return Err(lacks_with_advice(adapter, feature, advice));
            }
            None if !matches!(capability, Capability::Shader | Capability::Matrix) => {
                return Err(lacks(adapter, format_args!("the capability {capability:?}")));
            }
            _ => {}
        }
    }
    let is_known = |name: &&String| match name.as_str() {
        "SPV_KHR_non_semantic_info" => adapter.features.has("VK_KHR_shader_non_semantic_info"),
        name => EXTENSIONS.contains(&name),
    };
    match module.extensions.iter().find(|name| !is_known(name)) {
        Some(name) => Err(lacks(adapter, name.escape_debug())),
        None => Ok(()),
    }
}

pub(super) fn check_matrices(adapter: &Adapter, matrices: &[CooperativeMatrix]) -> Result<()> {
    match matrices.iter().find(|matrix| !has_matrix(adapter, matrix)) {
        Some(matrix) => Err(lacks(adapter, format_args!("a cooperative matrix of {matrix}"))),
        None => Ok(()),
    }
}

fn has_matrix(adapter: &Adapter, matrix: &CooperativeMatrix) -> bool {
    let types: &[_] = match (matrix.is_float, matrix.bits) {
        (true, 16) => &[Component::FLOAT16],
        (true, 32) => &[Component::FLOAT32],
        (true, 64) => &[Component::FLOAT64],
        (false, 8) => &[Component::SINT8, Component::UINT8],
        (false, 16) => &[Component::SINT16, Component::UINT16],
        (false, 32) => &[Component::SINT32, Component::UINT32],
        _ => &[],
    };
    let mut offered =
        adapter.matrices.iter().filter_map(|product| product.get(matrix.role as usize));
    offered.any(|(element, shape)| types.contains(element) && *shape == matrix.shape)
}

pub(super) fn check_limit(adapter: &Adapter, what: &str, needed: u64, limit: u32) -> Result<()> {
    adapter.info.check_limit(what, needed, limit.into())
}

/// Returns the required alignment of a descriptor's offset.
pub(super) fn alignment_of(adapter: &Adapter, kind: DescriptorKind) -> u64 {
    match kind {
        DescriptorKind::Storage => adapter.limits.min_storage_buffer_offset_alignment,
        DescriptorKind::Uniform => adapter.limits.min_uniform_buffer_offset_alignment,
    }
}

fn threads(entry: &EntryPoint) -> u64 {
    entry.workgroup_size.into_iter().flatten().map(u64::from).fold(1, u64::saturating_mul)
}

pub(super) fn check_workgroup(adapter: &Adapter, entry: &EntryPoint) -> Result<()> {
    adapter.info.check_workgroup(WorkgroupNeeds {
        size: entry.workgroup_size,
        shared_memory: entry.workgroup_memory,
        max_threads: None,
    })
}

/// Returns the subgroup size that the pipeline must request to get subgroups of `size`, or `None`
/// if the device supports only that size and accepts no request.
pub(super) fn choose_subgroups(
    adapter: &Adapter,
    entry: &EntryPoint,
    size: u32,
) -> Result<Option<u32>> {
    let [least, most] = adapter.subgroups.sizes;
    match adapter.subgroups.max_when_chosen {
        Some(limit) if (least..=most).contains(&size) => {
            let count = threads(entry).div_ceil(size.into());
            check_limit(adapter, "subgroups in a workgroup", count, limit).map(|()| Some(size))
        }
        _ if [least, most] == [size; 2] => Ok(None),
        _ => Err(lacks(adapter, format_args!("subgroups of {size} threads"))),
    }
}

/// Answers a compiled module's device query. The categories and keys are those of `iree-compile`.
pub(super) fn query(adapter: &Adapter, category: &str, key: &str) -> Option<i64> {
    let has = |name: &str| i64::from(adapter.features.has(name));
    let bits = |names: &[&str]| names.iter().rev().fold(0, |bits, name| bits << 1 | has(name));
    let along = |limits: [u32; 3], axis| Some(limits["xyz".find(axis)?].into());
    let limits = &adapter.limits;
    Some(match (category, key) {
        ("hal.dispatch", "compute.bitwidths.fp") => bits(&["shaderFloat16", "shaderFloat64"]),
        ("hal.dispatch", "compute.bitwidths.int") => {
            bits(&["shaderInt8", "shaderInt16", "shaderInt64"])
        }
        ("hal.dispatch", "storage.bitwidths") => bits(&[BYTE_ACCESS, "storageBuffer16BitAccess"]),
        ("hal.dispatch", "subgroup.ops") => bits(&["subgroupShuffle", "subgroupArithmetic"]),
        ("hal.dispatch", "dotprod.ops") => has("shaderIntegerDotProduct"),
        ("hal.dispatch", "coopmatrix.ops") => {
            adapter.matrices.contains(&[(Component::FLOAT16, [16, 16]); 3]).into()
        }
        ("hal.dispatch", "address.mode") | ("vulkan.feature", "physical_storage_buffer64") => {
            has(ADDRESSES)
        }
        ("vulkan.feature", "cooperative_matrix_khr")
        | ("vulkan.cooperative_matrix", "supported") => has("cooperativeMatrix"),
        ("vulkan.feature", name) => adapter.features.get(&camel_case(name))?.into(),
        ("vulkan.device", "api_version") => adapter.version.into(),
        ("vulkan.device", "subgroup_size") => adapter.subgroups.default.into(),
        ("vulkan.device", "max_compute_workgroup_invocations") => {
            limits.max_compute_work_group_invocations.into()
        }
        ("vulkan.device", key) => match key.rsplit_once('_')? {
            ("max_compute_workgroup_size", axis @ ("x" | "y" | "z")) => {
                along(limits.max_compute_work_group_size, axis)?
            }
            ("max_compute_workgroup_count", axis @ ("x" | "y" | "z")) => {
                along(adapter.info.max_grid, axis)?
            }
            _ => return None,
        },
        _ => return None,
    })
}

/// `storage_buffer_8bit_access` becomes `storageBuffer8BitAccess`.
fn camel_case(name: &str) -> String {
    let capital = |(before, letter): (char, char)| match before {
        '_' | '0'..='9' => letter.to_ascii_uppercase(),
        _ => letter,
    };
    " ".chars().chain(name.chars()).zip(name.chars()).map(capital).filter(|&c| c != '_').collect()
}
