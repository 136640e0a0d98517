//! A table of the loader's functions in which some are logged or replaced.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::{LazyLock, Mutex};

use trunnion_drivers::level_zero::Context;
use trunnion_hal::DeviceGroup;
use trunnion_sys::level_zero::*;

pub static REAL: LazyLock<Api> = LazyLock::new(|| Api::load().unwrap());

static LOG: Mutex<Vec<String>> = Mutex::new(Vec::new());

pub fn handle<T>(address: u64) -> *mut T {
    std::ptr::with_exposed_provenance_mut(address as usize)
}

#[track_caller]
pub fn ok(result: ze_result_t) {
    assert_eq!(result, ZE_RESULT_SUCCESS);
}

/// Returns and clears the log of destroyed objects and of indirect-access flags that were set.
pub fn take_log() -> Vec<String> {
    std::mem::take(&mut LOG.lock().unwrap())
}

fn log_call(entry: impl ToString) {
    LOG.lock().unwrap().push(entry.to_string());
}

/// Opens GPUs through the logging table, in which `change` may replace further functions.
pub fn open(indices: &[usize], change: impl FnOnce(&mut Api)) -> (DeviceGroup, Context) {
    let mut api = Api {
        zeCommandQueueDestroy: destroy_queue,
        zeMemFree: free,
        zeContextDestroy: destroy_context,
        zeKernelSetIndirectAccess: set_indirect_access,
        ..*REAL
    };
    change(&mut api);
    // SAFETY: each replacement keeps its function's contract, most by forwarding to the loader.
    let (context, devices) = unsafe { Context::open_with(api, indices) }.unwrap();
    (DeviceGroup::new(devices), context)
}

unsafe extern "C" fn destroy_queue(queue: ze_command_queue_handle_t) -> ze_result_t {
    log_call("queue");
    // SAFETY: the caller guarantees that `queue` is valid and no longer in use.
    unsafe { (REAL.zeCommandQueueDestroy)(queue) }
}

unsafe extern "C" fn destroy_context(context: ze_context_handle_t) -> ze_result_t {
    log_call("context");
    // SAFETY: the caller guarantees that `context` is valid and no longer in use.
    unsafe { (REAL.zeContextDestroy)(context) }
}

unsafe extern "C" fn free(context: ze_context_handle_t, start: *mut c_void) -> ze_result_t {
    let is_host = describe(context, start).0 == ZE_MEMORY_TYPE_HOST;
    log_call(if is_host { "host memory" } else { "device's memory" });
    // SAFETY: the caller guarantees that `start` is an unused allocation of `context`.
    unsafe { (REAL.zeMemFree)(context, start) }
}

unsafe extern "C" fn set_indirect_access(kernel: ze_kernel_handle_t, flags: u32) -> ze_result_t {
    log_call(format_args!("flags {flags}"));
    // SAFETY: the caller guarantees that `kernel` is a valid handle.
    unsafe { (REAL.zeKernelSetIndirectAccess)(kernel, flags) }
}

/// Returns the memory type and the device handle that Level Zero reports for an address.
pub fn describe(context: ze_context_handle_t, at: *mut c_void) -> (ze_memory_type_t, u64) {
    let stype = ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES;
    let mut properties = ze_memory_allocation_properties_t { stype, ..Default::default() };
    let mut device = null_mut();
    // SAFETY: the context is valid, and the query accepts any address.
    ok(unsafe { (REAL.zeMemGetAllocProperties)(context, at, &mut properties, &mut device) });
    (properties.type_, device.addr() as u64)
}
