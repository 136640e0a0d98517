//! A Vulkan driver that makes lavapipe pass for other GPUs, counts calls, and makes them fail.
//!
//! It lies below the validation layer, which therefore holds a program to what is pretended here.
//! `TRUNNION_VULKAN_SIM_DRIVER` names lavapipe's library, and `TRUNNION_VULKAN_SIM` lists traits:
//!
//! | trait | the device then |
//! | --- | --- |
//! | `discrete` | has memory that the host cannot see, and cached host memory that is not coherent |
//! | `integrated` | has only memory that the host can see, of which the cached is not coherent |
//! | `old` | has Vulkan 1.2 and no extensions |
//! | `no-addresses`, `no-bytes`, `no-doubles` | lacks `bufferDeviceAddress`, `storageBuffer8BitAccess`, `shaderFloat64` |
//! | `fragile-queue` | can also fail a submission, which the validation layer would take as running |
//! | `allocations=N`, `range=N`, `alignment=N` | has that limit on allocations, and on a storage buffer's length and offset |

// Each function has the contract that Vulkan's specification gives it.
#![allow(clippy::missing_safety_doc, clippy::undocumented_unsafe_blocks, unsafe_op_in_unsafe_fn)]

mod calls;
mod memory;
mod properties;

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};
use std::mem::{transmute, transmute_copy};
use std::sync::{LazyLock, RwLock};

use ash::vk;
use libloading::Library;

type Function = unsafe extern "system" fn();

static DRIVER: LazyLock<Library> = LazyLock::new(|| {
    let path = std::env::var_os("TRUNNION_VULKAN_SIM_DRIVER").expect("lavapipe is named");
    unsafe { Library::new(path) }.expect("lavapipe can be opened")
});

/// Lavapipe's functions, which are the same for all its objects.
static REAL: RwLock<BTreeMap<&str, Function>> = RwLock::new(BTreeMap::new());

/// The value of a trait, which is 0 for one that takes none.
fn setting(name: &str) -> Option<u32> {
    static TRAITS: LazyLock<String> =
        LazyLock::new(|| std::env::var("TRUNNION_VULKAN_SIM").unwrap_or_default());
    TRAITS.split(',').find_map(|one| match one.strip_prefix(name)? {
        "" => Some(0),
        rest => Some(rest.strip_prefix('=')?.parse().expect("a number")),
    })
}

fn is(name: &str) -> bool {
    setting(name).is_some()
}

/// Lavapipe's function of a name that has been looked up, whose type is `F`.
unsafe fn real<F>(name: &str) -> F {
    transmute_copy(&REAL.read().unwrap()[name])
}

/// Lists our functions by the names of those that they stand in for.
macro_rules! hooks {
    ($($name:literal => $function:expr,)*) => {
        [$(($name, $function as *const ())),*]
    };
}
use hooks;

/// Our function in place of lavapipe's, if we have one.
unsafe fn intercept(name: *const c_char, found: Option<Function>) -> Option<Function> {
    let (name, found) = (CStr::from_ptr(name).to_string_lossy(), found?);
    let own = hooks! { "vkGetDeviceProcAddr" => get_device_function, };
    let mut all = own.into_iter().chain(properties::HOOKS).chain(memory::HOOKS).chain(calls::HOOKS);
    let Some((name, ours)) = all.find(|&(one, _)| one == name.trim_end_matches("KHR")) else {
        return Some(found);
    };
    REAL.write().unwrap().insert(name, found);
    Some(transmute::<*const (), Function>(ours))
}

/// Agrees with the loader on a version of its interface.
#[unsafe(no_mangle)]
pub unsafe extern "system" fn vk_icdNegotiateLoaderICDInterfaceVersion(version: *mut u32) -> i32 {
    type Negotiate = unsafe extern "system" fn(*mut u32) -> i32;
    DRIVER.get::<Negotiate>("vk_icdNegotiateLoaderICDInterfaceVersion").unwrap()(version)
}

/// Gives the loader every other function.
#[unsafe(no_mangle)]
pub unsafe extern "system" fn vk_icdGetInstanceProcAddr(
    instance: vk::Instance,
    name: *const c_char,
) -> Option<Function> {
    let find = DRIVER.get::<vk::PFN_vkGetInstanceProcAddr>("vk_icdGetInstanceProcAddr").unwrap();
    intercept(name, find(instance, name))
}

unsafe extern "system" fn get_device_function(
    device: vk::Device,
    name: *const c_char,
) -> Option<Function> {
    intercept(name, real::<vk::PFN_vkGetDeviceProcAddr>("vkGetDeviceProcAddr")(device, name))
}
