//! Has the driver build a module, and keeps what it compiled on disk.

use std::ffi::CStr;
use std::ptr::null_mut;

use trunnion_hal::disk_cache::DiskCache;
use trunnion_hal::{Error, ErrorKind, Result};
use trunnion_sys::level_zero::*;

use super::NAME;
use super::calls::{Owned, call, list, text, typed};
use super::context::Member;
use super::executable::cannot_run;

pub(super) struct Module {
    pub(super) handle: Owned<_ze_module_handle_t>,
    /// A build with a symbol missing succeeds, and only this says why its kernels cannot be made.
    log: String,
}

impl Module {
    pub(super) fn explain(&self, error: Error) -> Error {
        with_log(error, &self.log)
    }
}

/// Without this, kernels reach only the first 4 GiB of an allocation.
const BUILD_FLAGS: &CStr = c"-ze-opt-greater-than-4GB-buffer-required";
/// The same, and the addresses of variables are kept.
const FLAGS_FOR_GLOBALS: &CStr =
    c"-ze-opt-greater-than-4GB-buffer-required -ze-take-global-address";

/// Compiles Kernel SPIR-V, unless it was compiled before.
///
/// # Safety
///
/// The caller vouches for the code.
pub(super) unsafe fn compile(member: &Member, words: &[u32], has_globals: bool) -> Result<Module> {
    let flags = if has_globals { FLAGS_FOR_GLOBALS } else { BUILD_FLAGS };
    let (gpu, spirv) = (&member.gpu, bytemuck::cast_slice(words));
    let [driver, chip, model] = [NAME, &gpu.info.architecture, &gpu.info.description];
    let device = [driver.as_bytes(), chip.as_bytes(), model.as_bytes(), &gpu.platform.identity];
    let cache = DiskCache::new(member.cache_directory.as_deref(), &device);
    let entry = cache.entry(&[spirv, flags.to_bytes()]);
    // SAFETY: the cache returns only what the driver compiled from the same code.
    match entry.read().map(|binary| unsafe { load(member, &binary) }) {
        Some(Ok(module)) => return Ok(module),
        Some(Err(error)) => {
            tracing::info!("compiling again, as a cached binary cannot load: {error}")
        }
        None => {}
    }
    // SAFETY: the caller vouches for the code.
    let module = unsafe { create(member, ZE_MODULE_FORMAT_IL_SPIRV, spirv, flags) }?;
    // SAFETY: the module is alive, and `list` has room for the length that it passes.
    let binary = list(0, |len, bytes| unsafe {
        call!(member.api(), zeModuleGetNativeBinary(module.handle.raw(), len, bytes))
    });
    match binary {
        Ok(binary) if binary.is_empty() => {
            tracing::debug!("the driver returned no binary to cache")
        }
        Ok(binary) => entry.write(&binary),
        Err(error) => tracing::debug!("a compiled module cannot be cached: {error}"),
    }
    Ok(module)
}

/// Loads a native binary.
///
/// # Safety
///
/// The caller vouches for the code.
pub(super) unsafe fn load(member: &Member, binary: &[u8]) -> Result<Module> {
    // The driver reads the file's tables in place.
    let aligned = bytemuck::pod_collect_to_vec::<u8, u64>(binary);
    let binary = &bytemuck::cast_slice(&aligned)[..binary.len()];
    // SAFETY: the caller's promise is the same.
    unsafe { create(member, ZE_MODULE_FORMAT_NATIVE, binary, BUILD_FLAGS) }.map_err(|error| {
        // The driver does not tell a damaged binary from one for another chip.
        match error.kind() {
            ErrorKind::InvalidData => {
                error.with_kind(ErrorKind::Unsupported).context(cannot_run(&member.gpu))
            }
            _ => error,
        }
    })
}

/// # Safety
///
/// The caller vouches for the code.
unsafe fn create(
    member: &Member,
    format: ze_module_format_t,
    code: &[u8],
    flags: &CStr,
) -> Result<Module> {
    let desc = typed!(
        ze_module_desc_t,
        ZE_STRUCTURE_TYPE_MODULE_DESC,
        format: format,
        inputSize: code.len(),
        pInputModule: code.as_ptr(),
        pBuildFlags: flags.as_ptr()
    );
    let (native, api, (context, device)) = (&member.native, member.api(), member.handles());
    let (mut module, mut log) = (null_mut(), null_mut());
    // SAFETY: the device is the context's. The call gives a log even when it fails, and each handle
    // is ours to destroy.
    unsafe {
        let built = call!(api, zeModuleCreate(context, device, &desc, &mut module, &mut log));
        let log = (!log.is_null())
            .then(|| native.own(log, "zeModuleBuildLogDestroy", api.zeModuleBuildLogDestroy));
        let log = log.as_ref().map(read).unwrap_or_default();
        built.map_err(|error| with_log(error, &log))?;
        Ok(Module { handle: native.own(module, "zeModuleDestroy", api.zeModuleDestroy), log })
    }
}

fn read(log: &Owned<_ze_module_build_log_handle_t>) -> String {
    // SAFETY: the log is alive, and `list` has room for the length that it passes.
    let characters = list(0, |len, characters| unsafe {
        call!(log.api(), zeModuleBuildLogGetString(log.raw(), len, characters))
    });
    text(&characters.unwrap_or_default())
}

fn with_log(error: Error, log: &str) -> Error {
    match log {
        "" => error,
        _ => error.with_message(format_args!("{error}; the build log says:\n{log}")),
    }
}
