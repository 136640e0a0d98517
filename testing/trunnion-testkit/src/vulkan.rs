//! What a test may ask of Vulkan in software. `docs/drivers/vulkan.md` describes it.

use std::env;
use std::ffi::{CStr, CString, OsString, c_char};
use std::sync::LazyLock;

use libloading::Library;

/// Names the validation layer. A process without it runs several times as fast.
pub const LAYERS: &str = "VK_INSTANCE_LAYERS";

/// Has the validation layer take a kernel to use all of each binding, and check the barriers for
/// that. It does not hold for compiled models, whose kernels work side by side within a binding.
///
/// # Safety
///
/// No other thread runs yet.
pub unsafe fn check_whole_bindings() {
    // SAFETY: nothing reads the environment meanwhile.
    unsafe { env::set_var("VK_LAYER_SYNCVAL_SHADER_ACCESSES_HEURISTIC", "true") };
}

/// The entry of `VK_DRIVER_FILES` for `trunnion-vulkan-sim`, if that is set up.
pub fn simulator() -> Option<OsString> {
    env::var_os("TRUNNION_VULKAN_SIM_MANIFEST")
}

/// How often this process has called one of the simulator's functions, as `vkQueueSubmit`; or how
/// many `failures` it has been given, or `warm caches` it has made.
#[track_caller]
pub fn counter(name: &str) -> u64 {
    type Counter = unsafe extern "C" fn(*const c_char) -> u64;
    let name = CString::new(name).expect("a name without NUL");
    // SAFETY: that is the function's type, and the name is a C string.
    unsafe { hook::<Counter>(c"trunnion_vulkan_sim_count")(name.as_ptr()) }
}

/// Makes the `nth` call from now fail, counting from 1. With 0, none fails. A wait says that the
/// device is lost, and any other call that memory ran out. Polls in a row count as one.
#[track_caller]
pub fn fail_call(nth: u64) {
    // SAFETY: that is the function's type.
    unsafe { hook::<extern "C" fn(u64)>(c"trunnion_vulkan_sim_fail_call")(nth) }
}

/// # Safety
///
/// `F` is the type of the simulator's function `name`.
#[track_caller]
unsafe fn hook<F: Copy>(name: &CStr) -> F {
    static SIMULATOR: LazyLock<Library> = LazyLock::new(|| {
        let path = env::var_os("TRUNNION_VULKAN_SIM_LIBRARY").expect("`cargo xtask env vulkan`");
        // SAFETY: the library is the simulator, which the loader opens too.
        unsafe { Library::new(path) }.expect("the simulator can be opened")
    });
    // SAFETY: the caller vouches for the type, and the library is never closed.
    *unsafe { SIMULATOR.get(name) }.expect("the simulator has its hooks")
}
