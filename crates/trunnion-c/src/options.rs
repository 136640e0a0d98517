//! Device options. The type is opaque, so that later versions can add options.

use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::time::Duration;

use trunnion::Result;

use crate::error::{Error, free, guard};
use crate::pointers::{path, required, return_object};

/// Options for opening a device. An option that is not set takes its default from an environment
/// variable, and a driver ignores the options that do not apply to it. While one thread sets an
/// option, no other thread may use the object.
pub struct DeviceOptions(pub(crate) trunnion::DeviceOptions);

fn update(
    options: Option<&mut DeviceOptions>,
    change: impl FnOnce(trunnion::DeviceOptions) -> Result<trunnion::DeviceOptions>,
) -> Option<Box<Error>> {
    guard(|| {
        let DeviceOptions(options) = required(options, "options")?;
        *options = change(options.clone())?;
        Ok(())
    })
}

/// Creates an options object in which no option is set.
#[unsafe(no_mangle)]
pub extern "C" fn trunnion_device_options_new(
    options: Option<&mut MaybeUninit<Option<Box<DeviceOptions>>>>,
) -> Option<Box<Error>> {
    return_object(options, "options", || Ok(DeviceOptions(trunnion::DeviceOptions::new())))
}

/// Sets how many threads "local-task" uses. Opening the device fails unless the count is from 1 to
/// 1024. The default is TRUNNION_CPU_THREADS, or else as many as the process's affinity and cgroup
/// allow.
#[unsafe(no_mangle)]
pub extern "C" fn trunnion_device_options_set_threads(
    options: Option<&mut DeviceOptions>,
    count: u32,
) -> Option<Box<Error>> {
    update(options, |options| Ok(options.threads(count)))
}

/// Lets a "local-task" worker that shares a core move to a free one, with sched_setaffinity. The
/// default is TRUNNION_CPU_MOVE_WORKERS, or else false.
#[unsafe(no_mangle)]
pub extern "C" fn trunnion_device_options_set_move_workers(
    options: Option<&mut DeviceOptions>,
    enable: bool,
) -> Option<Box<Error>> {
    update(options, |options| Ok(options.move_workers(enable)))
}

/// Sets how many milliseconds a collective operation waits for the other ranks. Opening the CPU
/// fails if the timeout is 0. The default is TRUNNION_COLLECTIVE_TIMEOUT, which is in seconds, or
/// else five minutes.
#[unsafe(no_mangle)]
pub extern "C" fn trunnion_device_options_set_collective_timeout(
    options: Option<&mut DeviceOptions>,
    milliseconds: u64,
) -> Option<Box<Error>> {
    update(options, |options| Ok(options.collective_timeout(Duration::from_millis(milliseconds))))
}

/// Sets where Vulkan and Level Zero cache compiled kernels. "" disables the cache. The default is
/// TRUNNION_CACHE_DIR, or else trunnion/binaries in the user's cache directory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn trunnion_device_options_set_cache_dir(
    options: Option<&mut DeviceOptions>,
    directory: *const c_char,
) -> Option<Box<Error>> {
    // SAFETY: the caller guarantees that `directory` is null or a C string.
    update(options, |options| Ok(options.cache_dir(unsafe { path(directory, "directory") }?)))
}

/// Sets whether CUDA rewrites PTX to make graph replays cheaper. The default is
/// TRUNNION_CUDA_REWRITE, or else true.
#[unsafe(no_mangle)]
pub extern "C" fn trunnion_device_options_set_cuda_rewrite(
    options: Option<&mut DeviceOptions>,
    enable: bool,
) -> Option<Box<Error>> {
    update(options, |options| Ok(options.cuda_rewrite(enable)))
}

/// Sets whether a rewritten CUDA kernel may start while its predecessor finishes. The default is
/// TRUNNION_CUDA_PROGRAMMATIC_EDGES, or else true.
#[unsafe(no_mangle)]
pub extern "C" fn trunnion_device_options_set_cuda_programmatic_edges(
    options: Option<&mut DeviceOptions>,
    enable: bool,
) -> Option<Box<Error>> {
    update(options, |options| Ok(options.cuda_programmatic_edges(enable)))
}

/// Frees options. Devices that were opened with them are not affected.
#[unsafe(no_mangle)]
pub extern "C" fn trunnion_device_options_free(options: Option<Box<DeviceOptions>>) {
    free(options);
}
