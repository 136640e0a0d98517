//! What a test may ask of the driver, and the check for leaks. The test kit calls these symbols.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};

use trunnion_sys::level_zero::*;

use crate::calls::{self, Context};
use crate::memory::Allocation;
use crate::state::{Driver, Handle, Result};
use crate::violation::{PLACE, require};
use crate::{layers, slots, worker};

const KINDS: [&str; 10] = [
    "context",
    "allocation",
    "module",
    "build log",
    "kernel",
    "queue",
    "fence",
    "list",
    "event pool",
    "event",
];

#[derive(Default)]
pub struct Hooks {
    /// Counts down to the call that fails.
    calls_to_failure: u64,
    /// The only function whose calls count down, if not all do.
    doomed_function: Option<&'static str>,
    failed_call: Option<&'static str>,
    has_failed_to_destroy: bool,
    pub default_context: Option<Handle<Context>>,
}

/// Counts a call, and makes it, unless it is the one that is to fail.
pub fn counted(
    driver: &mut Driver,
    name: &'static str,
    call: impl FnOnce(&mut Driver) -> Result,
) -> Result {
    *driver.calls.entry(name).or_default() += 1;
    if driver.hooks.doomed_function.is_some_and(|doomed| doomed != name) {
        return call(driver);
    }
    let left = driver.hooks.calls_to_failure;
    driver.hooks.calls_to_failure = left.saturating_sub(1);
    if left != 1 {
        return call(driver);
    }
    driver.hooks.failed_call = Some(name);
    if name.ends_with("Synchronize") || name.ends_with("QueryStatus") {
        // Nothing else makes a real wait fail.
        worker::lose_devices(driver);
        return Err(ZE_RESULT_ERROR_DEVICE_LOST);
    }
    if name.ends_with("Destroy") || name == "zeMemFree" {
        // The caller can do nothing more about the object, so it must not count as a leak.
        driver.hooks.has_failed_to_destroy = true;
        call(driver)?;
    }
    Err(match name {
        "zeMemAllocDevice" | "zeMemAllocShared" => ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY,
        _ => ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY,
    })
}

/// How many objects of each kind the caller has made and not destroyed.
fn live_objects(driver: &Driver) -> BTreeMap<&'static str, u64> {
    let default = driver.hooks.default_context.map(|context| context.0);
    let mut counts = BTreeMap::new();
    for (_, record) in driver.records.iter().filter(|&(&id, _)| Some(id) != default) {
        *counts.entry(record.kind).or_default() += 1;
    }
    counts
}

/// Returns -1 for an unknown name.
///
/// # Safety
///
/// `name` is a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn trunnion_ze_sim_counter(name: *const c_char) -> i64 {
    // SAFETY: the caller vouches for the string.
    let name = &*unsafe { CStr::from_ptr(name) }.to_string_lossy();
    let driver = Driver::lock();
    let kind = name.strip_suffix('s').filter(|kind| KINDS.contains(kind));
    let count = match (name, kind) {
        ("calls", _) => driver.calls.values().sum(),
        ("objects", _) => live_objects(&driver).values().sum(),
        ("bytes", _) => driver.all::<Allocation>().map(|allocation| allocation.len).sum(),
        ("SPIR-V builds", _) => calls::spirv_builds(),
        (_, Some(kind)) => live_objects(&driver).get(kind).copied().unwrap_or(0),
        _ if slots::FUNCTIONS.contains(&name) => driver.calls.get(name).copied().unwrap_or(0),
        _ => return -1,
    };
    count as i64
}

/// Makes the `nth` call from now fail, or none if that is 0. Only the calls of the function with
/// that index count, or all if there is no such function.
#[unsafe(no_mangle)]
extern "C" fn trunnion_ze_sim_fail_call(nth: u64, function: usize) {
    let hooks = &mut Driver::lock().hooks;
    (hooks.calls_to_failure, hooks.failed_call) = (nth, None);
    hooks.doomed_function = slots::FUNCTIONS.get(function).copied();
}

/// The name of the function with that index, given as the next hook gives its name.
#[unsafe(no_mangle)]
extern "C" fn trunnion_ze_sim_function(index: usize, len: &mut usize) -> *const u8 {
    exported(slots::FUNCTIONS.get(index).copied(), len)
}

/// The name of the call that was made to fail, which lives for ever and has no NUL, or null.
#[unsafe(no_mangle)]
extern "C" fn trunnion_ze_sim_failed_call(len: &mut usize) -> *const u8 {
    exported(Driver::lock().hooks.failed_call, len)
}

fn exported(name: Option<&'static str>, len: &mut usize) -> *const u8 {
    *len = name.map_or(0, str::len);
    name.map_or(std::ptr::null(), str::as_ptr)
}

#[unsafe(no_mangle)]
extern "C" fn trunnion_ze_sim_pause(is_paused: bool) {
    worker::pause(&mut Driver::lock(), is_paused);
}

/// This runs after the destructors of C++, one of which prints the loader's own count of leaks.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = check_for_leaks;

extern "C" fn check_for_leaks() {
    PLACE.set("the process's exit");
    let driver = Driver::lock();
    let leaks = live_objects(&driver);
    require!(leaks.is_empty(), "objects have leaked: {leaks:?}");
    layers::check_last_words(driver.hooks.has_failed_to_destroy);
}
