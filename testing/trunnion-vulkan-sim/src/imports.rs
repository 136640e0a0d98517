//! The rules for imported host memory. Lavapipe has none, because it only stores the pointer.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ops::Range;
use std::sync::Mutex;

use ash::vk::{self, DeviceMemory, MemoryPropertyFlags as Flags};

use crate::calls::count_and_call;
use crate::memory::types;
use crate::{find_in_chain, hooks};

pub const HOOKS: [(&str, *const ()); 1] = hooks! {
    "vkGetMemoryHostPointerPropertiesEXT" => pointer_properties,
};

/// The pages of each live import.
static IMPORTS: Mutex<BTreeMap<DeviceMemory, Range<usize>>> = Mutex::new(BTreeMap::new());

/// Offers every host-visible memory type, coherent or not, as Intel's driver does.
unsafe extern "system" fn pointer_properties(
    _: vk::Device,
    _: vk::ExternalMemoryHandleTypeFlags,
    _: *const c_void,
    out: &mut vk::MemoryHostPointerPropertiesEXT,
) -> vk::Result {
    let is_visible = |(flags, _): &(Flags, u32)| flags.contains(Flags::HOST_VISIBLE);
    out.memory_type_bits =
        types().iter().rfold(0, |bits, it| bits << 1 | u32::from(is_visible(it)));
    vk::Result::SUCCESS
}

/// Runs `allocate`, which creates `memory` as `info` describes. An import must obey the rules.
pub unsafe fn check_allocation(
    info: &vk::MemoryAllocateInfo,
    memory: &mut DeviceMemory,
    allocate: impl FnOnce(&mut DeviceMemory) -> vk::Result,
) -> vk::Result {
    let import = find_in_chain::<vk::ImportMemoryHostPointerInfoEXT>(info.p_next.cast_mut());
    let Some(start) = import.map(|import| (*import).p_host_pointer.addr()) else {
        return allocate(memory);
    };
    let pages = start..start + info.allocation_size as usize;
    let (flags, _) = types()[info.memory_type_index as usize];
    assert!(flags.contains(Flags::HOST_COHERENT), "no flush applies to an imported pointer");
    // AMD's driver imports only anonymous memory.
    let is_anonymous = require_writable(&pages).iter().all(|inode| inode == "0");
    let result = count_and_call("imports", || {
        if is_anonymous { allocate(memory) } else { vk::Result::ERROR_INVALID_EXTERNAL_HANDLE }
    });
    if result == vk::Result::SUCCESS {
        IMPORTS.lock().unwrap().insert(*memory, pages);
    }
    result
}

/// Checks that the pages of imported memory have outlived it.
pub fn check_free(memory: DeviceMemory) {
    if let Some(pages) = IMPORTS.lock().unwrap().remove(&memory) {
        require_writable(&pages);
    }
}

/// Returns the inodes of the mappings that hold `pages`. Intel's driver accepts read-only pages,
/// and loses the device when work uses them, so here they end the process.
fn require_writable(pages: &Range<usize>) -> Vec<String> {
    let mut inodes = Vec::new();
    let mut next = pages.start;
    for line in std::fs::read_to_string("/proc/self/maps").unwrap().lines() {
        let fields: Vec<_> = line.split([' ', '-']).collect();
        let [start, end] = [0, 1].map(|at| usize::from_str_radix(fields[at], 16).unwrap());
        if next < pages.end && (start..end).contains(&next) && fields[2].starts_with("rw") {
            inodes.extend(line.split(' ').nth(4).map(String::from));
            next = end;
        }
    }
    assert!(next >= pages.end, "the imported page at {next:#x} is unmapped or read-only");
    inodes
}
