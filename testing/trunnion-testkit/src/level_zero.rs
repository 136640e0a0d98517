//! What a test may ask of the Level Zero test driver. `docs/testing-intel.md` describes it.
//!
//! All of this is for the whole process, so a trial that uses it needs a process of its own.

use std::ffi::{CStr, CString, c_char};
use std::sync::LazyLock;

use libloading::Library;

/// Whether Level Zero's only driver is the test driver.
pub fn is_simulated() -> bool {
    std::env::var_os("TRUNNION_ZE_SIM").is_some_and(|version| !version.is_empty())
}

/// Whether that is a current driver, and not one of API 1.3.
pub fn is_current() -> bool {
    std::env::var_os("TRUNNION_ZE_SIM").is_some_and(|version| version == "current")
}

/// One of the test driver's counters, or `None` without it.
///
/// | name | what it counts |
/// | --- | --- |
/// | a function, as `zeMemAllocDevice`; `calls` | the calls of it, or of all, so far |
/// | `SPIR-V builds` | the modules that were not made from a native binary |
/// | `contexts`, `allocations`, `modules`, `build logs`, `kernels`, `queues`, `fences`, `lists`, `event pools`, `events`; `objects` | those that are alive, or all of them |
/// | `bytes` | the memory of the live allocations |
#[track_caller]
pub fn counter(name: &str) -> Option<u64> {
    type Counter = unsafe extern "C" fn(*const c_char) -> i64;
    let text = CString::new(name).expect("a name without NUL");
    // SAFETY: that is the function's type, and the name is a C string.
    let value = is_simulated()
        .then(|| unsafe { hook::<Counter>(c"trunnion_ze_sim_counter")(text.as_ptr()) })?;
    Some(u64::try_from(value).unwrap_or_else(|_| panic!("the test driver has no counter {name}")))
}

/// Makes the `nth` call from now fail, counting from 1. With 0, none fails.
///
/// A wait or a query loses the devices: their work is dropped, and the queues, lists, fences and
/// events that exist report the loss from then on. A call that destroys or frees does so all the
/// same. Any other call does nothing, and says that memory ran out.
#[track_caller]
pub fn fail_call(nth: u64) {
    // SAFETY: that is the function's type.
    unsafe { hook::<extern "C" fn(u64)>(c"trunnion_ze_sim_fail_call")(nth) }
}

/// The function that the last [`fail_call`] has made fail, if that call has come.
#[track_caller]
pub fn failed_call() -> Option<&'static str> {
    let mut len = 0;
    // SAFETY: that is the function's type, and it gives null or text that lives for ever.
    unsafe {
        let name = hook::<extern "C" fn(&mut usize) -> *const u8>(c"trunnion_ze_sim_failed_call")(
            &mut len,
        );
        str::from_utf8(std::slice::from_raw_parts(
            std::ptr::NonNull::new(name.cast_mut())?.as_ptr(),
            len,
        ))
        .ok()
    }
}

/// While the devices are paused they start no command, so that work stays in flight.
#[track_caller]
pub fn pause(is_paused: bool) {
    // SAFETY: that is the function's type.
    unsafe { hook::<extern "C" fn(bool)>(c"trunnion_ze_sim_pause")(is_paused) }
}

/// # Safety
///
/// `F` is the type of the driver's function `name`.
#[track_caller]
unsafe fn hook<F: Copy>(name: &CStr) -> F {
    static DRIVER: LazyLock<Library> = LazyLock::new(|| {
        let path = std::env::var_os("ZE_ENABLE_ALT_DRIVERS").filter(|_| is_simulated());
        let path = path.expect("the test driver is absent: see `cargo xtask env level-zero`");
        // SAFETY: the library is the test driver, which the loader opens too.
        unsafe { Library::new(path) }.expect("the test driver can be opened")
    });
    // SAFETY: the caller vouches for the type, and the library is never closed.
    *unsafe { DRIVER.get(name) }.expect("the test driver has its hooks")
}
