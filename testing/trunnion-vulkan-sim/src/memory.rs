//! Simulates several memory types on top of lavapipe's single type. For non-coherent memory, the
//! host maps a shadow copy, and only a flush or an invalidation moves bytes between the copies.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::Mutex;
use std::{alloc, ptr, slice};

use ash::vk::{self, Device, DeviceMemory, MemoryPropertyFlags as Flags, PhysicalDevice};

use crate::calls::count_and_call;
use crate::{has_setting, hooks, imports, real};

/// The largest `nonCoherentAtomSize` that Vulkan allows.
pub const NON_COHERENT_ATOM_SIZE: u64 = 256;

pub const HOOKS: [(&str, *const ()); 9] = hooks! {
    "vkAllocateMemory" => allocate,
    "vkFlushMappedMemoryRanges" => flush,
    "vkFreeMemory" => free,
    "vkGetBufferMemoryRequirements" => requirements,
    "vkGetBufferMemoryRequirements2" => requirements2,
    "vkGetPhysicalDeviceMemoryProperties" => properties,
    "vkGetPhysicalDeviceMemoryProperties2" => properties2,
    "vkInvalidateMappedMemoryRanges" => invalidate,
    "vkMapMemory" => map,
};

/// Non-coherent memory: the host's shadow copy, and lavapipe's mapping (null until it is mapped).
struct ShadowedMemory {
    layout: alloc::Layout,
    host: *mut u8,
    device: *mut u8,
}

// SAFETY: the pointers refer to memory that belongs to no thread, and `SHADOWED` serializes access.
unsafe impl Send for ShadowedMemory {}

static SHADOWED: Mutex<BTreeMap<DeviceMemory, ShadowedMemory>> = Mutex::new(BTreeMap::new());

/// Returns the property flags and the heap index of each memory type.
pub fn types() -> Vec<(Flags, u32)> {
    let local = Flags::DEVICE_LOCAL;
    let visible = Flags::HOST_VISIBLE;
    let coherent = visible | Flags::HOST_COHERENT;
    let cached = visible | Flags::HOST_CACHED;
    if has_setting("discrete") {
        vec![(local, 0), (coherent, 1), (cached, 1)]
    } else if has_setting("integrated") {
        vec![(local | coherent, 0), (local | cached, 0)]
    } else {
        vec![(local | coherent | cached, 0)]
    }
}

unsafe extern "system" fn properties(
    _: PhysicalDevice,
    out: &mut vk::PhysicalDeviceMemoryProperties,
) {
    let heap = |flags| vk::MemoryHeap { size: 8 << 30, flags };
    let heaps = [vk::MemoryHeapFlags::DEVICE_LOCAL, vk::MemoryHeapFlags::empty()].map(heap);
    let types = types().into_iter();
    let types =
        types.map(|(property_flags, heap_index)| vk::MemoryType { property_flags, heap_index });
    *out = vk::PhysicalDeviceMemoryProperties::default()
        .memory_types(&types.collect::<Vec<_>>())
        .memory_heaps(&heaps[..=usize::from(has_setting("discrete"))]);
}

unsafe extern "system" fn properties2(
    device: PhysicalDevice,
    out: &mut vk::PhysicalDeviceMemoryProperties2,
) {
    properties(device, &mut out.memory_properties);
}

unsafe extern "system" fn requirements(
    device: Device,
    buffer: vk::Buffer,
    out: &mut vk::MemoryRequirements,
) {
    real::<vk::PFN_vkGetBufferMemoryRequirements>("vkGetBufferMemoryRequirements")(
        device, buffer, out,
    );
    out.memory_type_bits = (1 << types().len()) - 1;
}

unsafe extern "system" fn requirements2(
    device: Device,
    info: &vk::BufferMemoryRequirementsInfo2,
    out: &mut vk::MemoryRequirements2,
) {
    requirements(device, info.buffer, &mut out.memory_requirements);
}

unsafe extern "system" fn allocate(
    device: Device,
    info: &vk::MemoryAllocateInfo,
    callbacks: *const vk::AllocationCallbacks,
    out: &mut DeviceMemory,
) -> vk::Result {
    let result = count_and_call("vkAllocateMemory", || {
        let allocate = real::<vk::PFN_vkAllocateMemory>("vkAllocateMemory");
        imports::check_allocation(info, out, |out| {
            allocate(device, &info.memory_type_index(0), callbacks, out)
        })
    });
    let (flags, _) = types()[info.memory_type_index as usize];
    let is_shadowed = flags.contains(Flags::HOST_VISIBLE) && !flags.contains(Flags::HOST_COHERENT);
    if result == vk::Result::SUCCESS && is_shadowed {
        let layout = alloc::Layout::from_size_align(info.allocation_size as usize, 4096).unwrap();
        let shadowed =
            ShadowedMemory { layout, host: alloc::alloc_zeroed(layout), device: ptr::null_mut() };
        SHADOWED.lock().unwrap().insert(*out, shadowed);
    }
    result
}

unsafe extern "system" fn free(
    device: Device,
    memory: DeviceMemory,
    callbacks: *const vk::AllocationCallbacks,
) {
    imports::check_free(memory);
    if let Some(shadowed) = SHADOWED.lock().unwrap().remove(&memory) {
        alloc::dealloc(shadowed.host, shadowed.layout);
    }
    real::<vk::PFN_vkFreeMemory>("vkFreeMemory")(device, memory, callbacks);
}

unsafe extern "system" fn map(
    device: Device,
    memory: DeviceMemory,
    offset: u64,
    _: u64,
    flags: vk::MemoryMapFlags,
    out: &mut *mut c_void,
) -> vk::Result {
    count_and_call("vkMapMemory", || {
        let map = real::<vk::PFN_vkMapMemory>("vkMapMemory");
        let result = map(device, memory, 0, vk::WHOLE_SIZE, flags, out);
        if let Some(shadowed) = SHADOWED.lock().unwrap().get_mut(&memory) {
            (shadowed.device, *out) = (out.cast(), shadowed.host.cast());
        }
        *out = out.wrapping_byte_add(offset as usize);
        result
    })
}

unsafe extern "system" fn flush(
    _: Device,
    count: u32,
    all: *const vk::MappedMemoryRange,
) -> vk::Result {
    count_and_call("vkFlushMappedMemoryRanges", || {
        copy_ranges(count, all, |shadowed| (shadowed.host, shadowed.device))
    })
}

unsafe extern "system" fn invalidate(
    _: Device,
    count: u32,
    all: *const vk::MappedMemoryRange,
) -> vk::Result {
    let direction = |shadowed: &ShadowedMemory| (shadowed.device, shadowed.host);
    count_and_call("vkInvalidateMappedMemoryRanges", || copy_ranges(count, all, direction))
}

/// Copies each range between the two copies of its memory. `direction` returns the source and the
/// destination.
unsafe fn copy_ranges(
    count: u32,
    all: *const vk::MappedMemoryRange,
    direction: impl Fn(&ShadowedMemory) -> (*mut u8, *mut u8),
) -> vk::Result {
    for range in slice::from_raw_parts(all, count as usize) {
        if let Some(shadowed) = SHADOWED.lock().unwrap().get(&range.memory) {
            let (from, to) = direction(shadowed);
            let start = range.offset as usize;
            let len = (range.size as usize).min(shadowed.layout.size() - start);
            from.add(start).copy_to_nonoverlapping(to.add(start), len);
        }
    }
    vk::Result::SUCCESS
}
