//! Finds the devices, and asks each what it is. None of this opens one.

use std::sync::{LazyLock, OnceLock};

use ash::{ext, khr, vk};
use trunnion_hal::internal::DescribeDevice;
use trunnion_hal::{DeviceClass, DeviceInfo, Error, ErrorKind, Result, ensure, error};

use super::NAME;
use super::features::Features;
use super::status::Named;

/// The newest version whose rules we follow.
const NEWEST: u32 = vk::API_VERSION_1_3;

/// Kept for the rest of the process, as an instance is slow to make.
pub(super) struct Loader {
    pub(super) entry: ash::Entry,
    pub(super) instance: ash::Instance,
}

pub(super) struct Chip {
    pub(super) loader: &'static Loader,
    pub(super) physical: vk::PhysicalDevice,
    pub(super) info: DeviceInfo,
    pub(super) version: u32,
    pub(super) features: Features,
    pub(super) limits: vk::PhysicalDeviceLimits,
    pub(super) memory: vk::PhysicalDeviceMemoryProperties,
    /// The most bytes of one buffer, and of its memory.
    pub(super) max_allocation: u64,
    pub(super) subgroups: Subgroups,
    pub(super) matrices: Vec<Product>,
    pub(super) queue_family: u32,
    /// How many bits of a timestamp count, which is 0 if the queue writes none.
    pub(super) timestamp_bits: u32,
    /// Differs between any two shader compilers whose binaries are not interchangeable.
    pub(super) compiler_identity: Vec<u8>,
}

pub(super) struct Subgroups {
    /// What a pipeline gets that asks for no size.
    pub(super) default: u32,
    pub(super) sizes: [u32; 2],
    /// The most in a workgroup whose pipeline asks for a size, or `None` if none can ask.
    pub(super) max_when_chosen: Option<u32>,
}

/// An `A × B + C` that a subgroup can do: the type and the shape of each of the three.
pub(super) type Product = [(vk::ComponentTypeKHR, [u32; 2]); 3];

/// At least one chip, the best first.
pub(super) fn chips() -> Result<&'static [Chip]> {
    static LOADER: OnceLock<Loader> = OnceLock::new();
    static CHIPS: LazyLock<Result<Vec<Chip>>> = LazyLock::new(|| {
        let found = load().and_then(|loader| list(LOADER.get_or_init(|| loader)));
        found.map_err(|error| error.with_kind(ErrorKind::Unavailable))
    });
    CHIPS.as_deref().map_err(Error::clone)
}

fn load() -> Result<Loader> {
    // SAFETY: the library is Khronos's loader, and is never closed.
    let entry = unsafe { ash::Entry::load() }.map_err(|error| {
        error!(Unavailable, "Vulkan's loader is not installed: {error}").with_source(error)
    })?;
    // SAFETY: the call takes nothing.
    let version = unsafe { entry.try_enumerate_instance_version() }.ok().flatten().unwrap_or(0);
    ensure!(version >= vk::API_VERSION_1_2, Unavailable, "Vulkan's loader is older than 1.2");
    let application = vk::ApplicationInfo::default().engine_name(c"trunnion").api_version(NEWEST);
    let info = vk::InstanceCreateInfo::default().application_info(&application);
    // SAFETY: it asks for no layer and no extension.
    let instance = unsafe { entry.create_instance(&info, None) }.of("vkCreateInstance");
    let instance = instance.map_err(|error| error.context("no driver for Vulkan starts"))?;
    Ok(Loader { entry, instance })
}

fn list(loader: &'static Loader) -> Result<Vec<Chip>> {
    // SAFETY: the instance is alive.
    let all = unsafe { loader.instance.enumerate_physical_devices() };
    let (mut chips, mut reasons) = (Vec::new(), String::new());
    for physical in all.of("vkEnumeratePhysicalDevices")? {
        // SAFETY: the device is the instance's.
        match unsafe { describe(loader, physical) } {
            Ok(chip) => chips.push(chip),
            Err(reason) => {
                tracing::debug!("skipping a Vulkan device: {reason}");
                reasons += &format!("; {reason}");
            }
        }
    }
    ensure!(!chips.is_empty(), Unavailable, "Vulkan has no device that can be used{reasons}");
    chips.sort_by_key(|chip| chip.info.class);
    for (index, chip) in chips.iter_mut().enumerate() {
        chip.info.name = format!("{NAME}:{index}");
    }
    Ok(chips)
}

/// # Safety
///
/// The device is the instance's.
unsafe fn describe(loader: &'static Loader, physical: vk::PhysicalDevice) -> Result<Chip> {
    let instance = &loader.instance;
    // SAFETY: the device is the instance's.
    let (properties, memory, families) = unsafe {
        (
            instance.get_physical_device_properties(physical),
            instance.get_physical_device_memory_properties(physical),
            instance.get_physical_device_queue_family_properties(physical),
        )
    };
    let name = properties.device_name_as_c_str().unwrap_or_default().to_string_lossy();
    let version = properties.api_version.min(NEWEST);
    ensure!(version >= vk::API_VERSION_1_2, Unavailable, "{name} has a Vulkan older than 1.2");
    // A queue that cannot draw does not hold up the desktop.
    let (family, queue_family) = (families.iter().zip(0..))
        .filter(|(family, _)| family.queue_flags.contains(vk::QueueFlags::COMPUTE))
        .min_by_key(|(family, _)| family.queue_flags.contains(vk::QueueFlags::GRAPHICS))
        .ok_or_else(|| error!(Unavailable, "{name} cannot compute"))?;
    // SAFETY: the device is the instance's, and has that version.
    let features = unsafe { Features::of(instance, physical, version) }?;
    ensure!(features.has("timelineSemaphore"), Unavailable, "{name} has no timeline semaphores");

    let mut v11 = vk::PhysicalDeviceVulkan11Properties::default();
    let mut control = vk::PhysicalDeviceSubgroupSizeControlProperties::default();
    let mut buffers = vk::PhysicalDeviceMaintenance4Properties::default().max_buffer_size(u64::MAX);
    let mut chain = vk::PhysicalDeviceProperties2::default().push_next(&mut v11);
    if features.has_extension(ext::subgroup_size_control::NAME) {
        chain = chain.push_next(&mut control);
    }
    if features.has_extension(khr::maintenance4::NAME) {
        chain = chain.push_next(&mut buffers);
    }
    // SAFETY: the chain has only structs that the device knows.
    unsafe { instance.get_physical_device_properties2(physical, &mut chain) };
    let can_choose = features.has("subgroupSizeControl")
        && control.required_subgroup_size_stages.contains(vk::ShaderStageFlags::COMPUTE);
    let subgroups = Subgroups {
        default: v11.subgroup_size,
        sizes: [control.min_subgroup_size, control.max_subgroup_size]
            .map(|size| if size == 0 { v11.subgroup_size } else { size }),
        max_when_chosen: can_choose.then_some(control.max_compute_workgroup_subgroups),
    };
    let matrices = match features.has("cooperativeMatrix") {
        // SAFETY: the device is the instance's, and has the extension.
        true => unsafe { products(loader, physical) }?,
        false => Vec::new(),
    };

    let class = match properties.device_type {
        vk::PhysicalDeviceType::DISCRETE_GPU => DeviceClass::DiscreteGpu,
        vk::PhysicalDeviceType::CPU => DeviceClass::Software,
        _ => DeviceClass::IntegratedGpu,
    };
    let mut info = DeviceInfo::new(NAME, String::new(), class);
    info.description = name.into();
    info.architecture = format!("vulkan-1.{}", vk::api_version_minor(version));
    let heaps = memory.memory_heaps_as_slice().iter();
    let own = heaps.filter(|heap| heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL));
    info.memory = own.map(|heap| heap.size).max().unwrap_or(0);
    // A grid past the device's own limits is folded.
    info.max_grid = [i32::MAX as u32; 3];
    info.max_workgroup_size = properties.limits.max_compute_work_group_size;
    info.max_workgroup_threads = properties.limits.max_compute_work_group_invocations;
    info.max_shared_memory = properties.limits.max_compute_shared_memory_size;
    info.has_float64 = features.has("shaderFloat64");
    let numbers = [properties.vendor_id, properties.device_id, properties.driver_version];
    let compiler = [NAME.as_bytes(), bytemuck::bytes_of(&numbers), &properties.pipeline_cache_uuid];
    Ok(Chip {
        loader,
        physical,
        info,
        version,
        features,
        limits: properties.limits,
        memory,
        max_allocation: v11.max_memory_allocation_size.min(buffers.max_buffer_size),
        subgroups,
        matrices,
        queue_family,
        timestamp_bits: family.timestamp_valid_bits,
        compiler_identity: compiler.concat(),
    })
}

/// # Safety
///
/// The device is the instance's, and has cooperative matrices.
unsafe fn products(loader: &Loader, physical: vk::PhysicalDevice) -> Result<Vec<Product>> {
    let functions = khr::cooperative_matrix::Instance::new(&loader.entry, &loader.instance);
    // SAFETY: the caller's promise is the same.
    let all = unsafe { functions.get_physical_device_cooperative_matrix_properties(physical) }
        .of("vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR")?;
    let of_subgroups = all.iter().filter(|one| one.scope == vk::ScopeKHR::SUBGROUP);
    let products = of_subgroups.map(|one| {
        let (m, n, k) = (one.m_size, one.n_size, one.k_size);
        [(one.a_type, [m, k]), (one.b_type, [k, n]), (one.c_type, [m, n])]
    });
    Ok(products.collect())
}
