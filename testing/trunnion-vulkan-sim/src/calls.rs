//! Counts the calls that can fail, and fails one when asked to.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};
use std::sync::Mutex;

use ash::vk;

use crate::{hooks, is, real};

struct Calls {
    counts: BTreeMap<&'static str, u64>,
    /// How many calls from now the one to fail is, or 0.
    countdown: u64,
    latest: &'static str,
}

static CALLS: Mutex<Calls> =
    Mutex::new(Calls { counts: BTreeMap::new(), countdown: 0, latest: "" });

/// Functions that are only passed on. Each takes at most six integers or pointers, all in registers.
macro_rules! passed_on {
    ($($name:literal)*) => {
        hooks! {
            "vkCreateComputePipelines" => create_pipelines,
            "vkCreatePipelineCache" => create_cache,
            $($name => {
                type Any = unsafe extern "system" fn(u64, u64, u64, u64, u64, u64) -> vk::Result;
                unsafe extern "system" fn pass(a: u64, b: u64, c: u64, d: u64, e: u64, f: u64) -> vk::Result {
                    outcome_of($name, || real::<Any>($name)(a, b, c, d, e, f))
                }
                pass
            },)*
        }
    };
}

pub const HOOKS: [(&str, *const ()); 20] = passed_on! {
    "vkAllocateCommandBuffers" "vkAllocateDescriptorSets" "vkBeginCommandBuffer" "vkBindBufferMemory"
    "vkCreateBuffer" "vkCreateCommandPool" "vkCreateDescriptorPool" "vkCreateDescriptorSetLayout"
    "vkCreateDevice" "vkCreatePipelineLayout" "vkCreateQueryPool" "vkCreateSemaphore"
    "vkCreateShaderModule" "vkEndCommandBuffer" "vkGetPipelineCacheData"
    "vkGetSemaphoreCounterValue" "vkQueueSubmit" "vkWaitSemaphores"
};

/// Counts a call, and makes it unless it is the one to fail.
pub fn outcome_of(name: &'static str, call: impl FnOnce() -> vk::Result) -> vk::Result {
    let mut calls = CALLS.lock().unwrap();
    *calls.counts.entry(name).or_default() += 1;
    let waits = matches!(name, "vkGetSemaphoreCounterValue" | "vkWaitSemaphores");
    let polls_again = std::mem::replace(&mut calls.latest, name) == name && waits;
    let can_fail = !polls_again && (name != "vkQueueSubmit" || is("fragile-queue"));
    let fails = can_fail && calls.countdown == 1;
    calls.countdown = calls.countdown.saturating_sub(can_fail.into());
    *calls.counts.entry("failures").or_default() += u64::from(fails);
    drop(calls);
    match (fails, waits) {
        (false, _) => call(),
        (true, true) => vk::Result::ERROR_DEVICE_LOST,
        (true, false) => vk::Result::ERROR_OUT_OF_HOST_MEMORY,
    }
}

unsafe extern "system" fn create_pipelines(
    device: vk::Device,
    cache: vk::PipelineCache,
    count: u32,
    infos: *const vk::ComputePipelineCreateInfo,
    callbacks: *const vk::AllocationCallbacks,
    out: *mut vk::Pipeline,
) -> vk::Result {
    let name = "vkCreateComputePipelines";
    let create = real::<vk::PFN_vkCreateComputePipelines>(name);
    out.write_bytes(0, count as usize);
    outcome_of(name, || create(device, cache, count, infos, callbacks, out))
}

unsafe extern "system" fn create_cache(
    device: vk::Device,
    info: &vk::PipelineCacheCreateInfo,
    callbacks: *const vk::AllocationCallbacks,
    out: *mut vk::PipelineCache,
) -> vk::Result {
    let name = "vkCreatePipelineCache";
    let is_warm = info.initial_data_size > 0;
    *CALLS.lock().unwrap().counts.entry("warm caches").or_default() += u64::from(is_warm);
    outcome_of(name, || real::<vk::PFN_vkCreatePipelineCache>(name)(device, info, callbacks, out))
}

/// How often a function has been called; or the count of `failures`, or of `warm caches`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn trunnion_vulkan_sim_count(name: *const c_char) -> u64 {
    CALLS.lock().unwrap().counts.get(&*CStr::from_ptr(name).to_string_lossy()).copied().unwrap_or(0)
}

/// Makes the `nth` call from now fail, counting from 1. With 0, none fails. A wait says that the
/// device is lost, and any other call that memory ran out. Polls in a row count as one, since how
/// many there are depends on the GPU's speed.
#[unsafe(no_mangle)]
pub extern "C" fn trunnion_vulkan_sim_fail_call(nth: u64) {
    CALLS.lock().unwrap().countdown = nth;
}
