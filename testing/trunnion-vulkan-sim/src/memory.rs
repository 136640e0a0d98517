//! Several types of memory over lavapipe's one. Where one is not coherent, the host gets a copy, and
//! only a flush or an invalidation carries bytes across.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::Mutex;
use std::{alloc, ptr, slice};

use ash::vk::{self, Device, DeviceMemory, MemoryPropertyFlags as Flags, PhysicalDevice};

use crate::calls::outcome_of;
use crate::{hooks, is, real};

/// The largest that Vulkan allows.
pub const ATOM: u64 = 256;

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

/// Memory that is not coherent: the host's copy, and the device's once it is mapped.
struct Split {
    layout: alloc::Layout,
    host: *mut u8,
    device: *mut u8,
}

unsafe impl Send for Split {}

static SPLIT: Mutex<BTreeMap<DeviceMemory, Split>> = Mutex::new(BTreeMap::new());

/// The flags and the heap of each type.
fn types() -> Vec<(Flags, u32)> {
    let (local, visible) = (Flags::DEVICE_LOCAL, Flags::HOST_VISIBLE);
    let (coherent, cached) = (visible | Flags::HOST_COHERENT, visible | Flags::HOST_CACHED);
    match (is("discrete"), is("integrated")) {
        (true, _) => vec![(local, 0), (coherent, 1), (cached, 1)],
        (_, true) => vec![(local | coherent, 0), (local | cached, 0)],
        _ => vec![(local | coherent | cached, 0)],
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
        .memory_heaps(&heaps[..=usize::from(is("discrete"))]);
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
    let result = outcome_of("vkAllocateMemory", || {
        let allocate = real::<vk::PFN_vkAllocateMemory>("vkAllocateMemory");
        allocate(device, &info.memory_type_index(0), callbacks, out)
    });
    let (flags, _) = types()[info.memory_type_index as usize];
    let is_split = flags.contains(Flags::HOST_VISIBLE) && !flags.contains(Flags::HOST_COHERENT);
    if result == vk::Result::SUCCESS && is_split {
        let layout = alloc::Layout::from_size_align(info.allocation_size as usize, 4096).unwrap();
        let split = Split { layout, host: alloc::alloc_zeroed(layout), device: ptr::null_mut() };
        SPLIT.lock().unwrap().insert(*out, split);
    }
    result
}

unsafe extern "system" fn free(
    device: Device,
    memory: DeviceMemory,
    callbacks: *const vk::AllocationCallbacks,
) {
    if let Some(split) = SPLIT.lock().unwrap().remove(&memory) {
        alloc::dealloc(split.host, split.layout);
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
    outcome_of("vkMapMemory", || {
        let map = real::<vk::PFN_vkMapMemory>("vkMapMemory");
        let result = map(device, memory, 0, vk::WHOLE_SIZE, flags, out);
        if let Some(split) = SPLIT.lock().unwrap().get_mut(&memory) {
            (split.device, *out) = (out.cast(), split.host.cast());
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
    outcome_of("vkFlushMappedMemoryRanges", || {
        carry(count, all, |split| (split.host, split.device))
    })
}

unsafe extern "system" fn invalidate(
    _: Device,
    count: u32,
    all: *const vk::MappedMemoryRange,
) -> vk::Result {
    let ends = |split: &Split| (split.device, split.host);
    outcome_of("vkInvalidateMappedMemoryRanges", || carry(count, all, ends))
}

unsafe fn carry(
    count: u32,
    all: *const vk::MappedMemoryRange,
    ends: impl Fn(&Split) -> (*mut u8, *mut u8),
) -> vk::Result {
    for range in slice::from_raw_parts(all, count as usize) {
        if let Some(split) = SPLIT.lock().unwrap().get(&range.memory) {
            let ((from, to), start) = (ends(split), range.offset as usize);
            let len = (range.size as usize).min(split.layout.size() - start);
            from.add(start).copy_to_nonoverlapping(to.add(start), len);
        }
    }
    vk::Result::SUCCESS
}
