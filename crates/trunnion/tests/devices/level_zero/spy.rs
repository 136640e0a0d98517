//! A table of the loader's functions in which some are watched, or changed.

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

/// What was destroyed, and which indirect-access flags were set, since the last look.
pub fn seen() -> Vec<String> {
    std::mem::take(&mut LOG.lock().unwrap())
}

fn note(entry: impl ToString) {
    LOG.lock().unwrap().push(entry.to_string());
}

/// Opens GPUs through a watched table, which `change` may alter further.
pub fn open(indices: &[usize], change: impl FnOnce(&mut Api)) -> (DeviceGroup, Context) {
    let mut api = Api {
        zeCommandQueueDestroy: destroy_queue,
        zeMemFree: free,
        zeContextDestroy: destroy_context,
        zeKernelSetIndirectAccess: set_indirect_access,
        ..*REAL
    };
    change(&mut api);
    // SAFETY: each function passes its call on.
    let (context, devices) = unsafe { Context::open_with(api, indices) }.unwrap();
    (DeviceGroup::new(devices), context)
}

unsafe extern "C" fn destroy_queue(queue: ze_command_queue_handle_t) -> ze_result_t {
    note("queue");
    // SAFETY: the caller's promise is the same.
    unsafe { (REAL.zeCommandQueueDestroy)(queue) }
}

unsafe extern "C" fn destroy_context(context: ze_context_handle_t) -> ze_result_t {
    note("context");
    // SAFETY: the caller's promise is the same.
    unsafe { (REAL.zeContextDestroy)(context) }
}

unsafe extern "C" fn free(context: ze_context_handle_t, start: *mut c_void) -> ze_result_t {
    let is_host = describe(context, start).0 == ZE_MEMORY_TYPE_HOST;
    note(if is_host { "host memory" } else { "device's memory" });
    // SAFETY: the caller's promise is the same.
    unsafe { (REAL.zeMemFree)(context, start) }
}

unsafe extern "C" fn set_indirect_access(kernel: ze_kernel_handle_t, flags: u32) -> ze_result_t {
    note(format_args!("flags {flags}"));
    // SAFETY: the caller's promise is the same.
    unsafe { (REAL.zeKernelSetIndirectAccess)(kernel, flags) }
}

/// The type of the memory at an address and its device, as the driver has them.
pub fn describe(context: ze_context_handle_t, at: *mut c_void) -> (ze_memory_type_t, u64) {
    let stype = ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES;
    let mut about = ze_memory_allocation_properties_t { stype, ..Default::default() };
    let mut device = null_mut();
    // SAFETY: the context is alive, and the call takes any address.
    ok(unsafe { (REAL.zeMemGetAllocProperties)(context, at, &mut about, &mut device) });
    (about.type_, device.addr() as u64)
}
