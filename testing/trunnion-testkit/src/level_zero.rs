//! What a test may ask of the Level Zero test driver, and how to get Intel's own driver instead.
//! `docs/testing-intel.md` describes both.
//!
//! Counters, failures and pauses are the whole process's, so a trial that uses them needs a process
//! of its own.

use std::ffi::{CStr, CString, c_char};
use std::sync::LazyLock;

use libloading::Library;

/// The chips that [`intel_driver`] takes.
pub const INTEL_CHIPS: &[&str] = &["dg2", "pvc"];

/// Intel's driver with its compiler, and a loader that is as old.
const INTEL_PACKAGES: &[&str] = &[
    "intel-opencl-icd=22.43.24595.41-1",
    "libze1=1.8.12-1",
    "libigc1=1.0.12504.6-1+deb12u1",
    "libigdfcl1=1.0.12504.6-1+deb12u1",
    "libigdgmm12=22.3.3+ds1-1",
    "libopencl-clang14=14.0.0-4",
    "libllvmspirvlib14=14.0.0-5",
    "libllvm14=1:14.0.6-12",
    "libclang-cpp14=1:14.0.6-12",
    "libz3-4=4.8.12-3.1",
];

/// The variables with which a process gets Intel's own driver, with two GPUs that are not there. It
/// checks calls and compiles kernels, and runs nothing. They replace the test driver's.
pub fn intel_driver(chip: &str) -> Result<Vec<(&'static str, String)>, String> {
    let shape = match chip {
        "dg2" => "8x4x16",
        "pvc" => "4x16x8",
        _ => return Err(format!("{chip:?} is none of the chips {INTEL_CHIPS:?}")),
    };
    let folder = crate::debian("bookworm", INTEL_PACKAGES)?.join("usr/lib/x86_64-linux-gnu");
    let driver = folder.join("libze_intel_gpu.so.1");
    let variables = [
        ("LD_LIBRARY_PATH", &*folder.to_string_lossy()),
        ("ZE_ENABLE_ALT_DRIVERS", &driver.to_string_lossy()),
        ("ZE_ENABLE_VALIDATION_LAYER", "1"),
        ("ZE_ENABLE_PARAMETER_VALIDATION", "1"),
        ("TRUNNION_ZE_SIM", ""),
        ("NEOReadDebugKeys", "1"),
        ("ProductFamilyOverride", chip),
        ("HardwareInfoOverride", shape),
        ("CreateMultipleRootDevices", "2"),
        // The commands that a GPU would get go to a file.
        ("SetCommandStreamReceiver", "1"),
        ("AUBDumpCaptureFileName", "/dev/null"),
    ]
    .map(|(name, value)| (name, value.to_owned()));
    Ok(variables.into())
}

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
    doom(nth, usize::MAX);
}

/// As [`fail_call`], but counts only the calls of one of the [`functions`].
#[track_caller]
pub fn fail_call_of(function: &str, nth: u64) {
    doom(nth, functions().position(|name| name == function).expect("a function of the driver's"));
}

#[track_caller]
fn doom(nth: u64, function: usize) {
    // SAFETY: that is the function's type.
    unsafe { hook::<extern "C" fn(u64, usize)>(c"trunnion_ze_sim_fail_call")(nth, function) }
}

/// The functions that the test driver has.
pub fn functions() -> impl Iterator<Item = &'static str> {
    type Function = extern "C" fn(usize, &mut usize) -> *const u8;
    // SAFETY: that is the function's type, and it gives null or text that lives for ever.
    (0..).map_while(|index| unsafe {
        name_from(|len| hook::<Function>(c"trunnion_ze_sim_function")(index, len))
    })
}

/// The function that the last [`fail_call`] has made fail, if that call has come.
#[track_caller]
pub fn failed_call() -> Option<&'static str> {
    type Function = extern "C" fn(&mut usize) -> *const u8;
    // SAFETY: that is the function's type, and it gives null or text that lives for ever.
    unsafe { name_from(|len| hook::<Function>(c"trunnion_ze_sim_failed_call")(len)) }
}

/// # Safety
///
/// `give` gives null, or bytes that live for ever and writes how many.
unsafe fn name_from(give: impl FnOnce(&mut usize) -> *const u8) -> Option<&'static str> {
    let mut len = 0;
    let name = std::ptr::NonNull::new(give(&mut len).cast_mut())?;
    // SAFETY: the caller vouches for the bytes.
    str::from_utf8(unsafe { std::slice::from_raw_parts(name.as_ptr(), len) }).ok()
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
