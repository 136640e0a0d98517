//! Builds modules with the driver's compiler, and caches the binaries on disk.

use std::ffi::CStr;
use std::ptr::null_mut;

use trunnion_hal::disk_cache::DiskCache;
use trunnion_hal::{Error, ErrorKind, Result};
use trunnion_sys::level_zero::*;

use super::NAME;
use super::calls::{Owned, call, list, text, ze_struct};
use super::context::Member;
use super::executable::cannot_run;

pub(super) struct Module {
    pub(super) handle: Owned<_ze_module_handle_t>,
    /// The build log. A build with an undefined symbol succeeds, and only the log explains why its
    /// kernels cannot be created.
    log: String,
}

impl Module {
    pub(super) fn explain(&self, error: Error) -> Error {
        with_log(error, &self.log)
    }
}

/// Without this flag, kernels can address only the first 4 GiB of an allocation.
const BUILD_FLAGS: &CStr = c"-ze-opt-greater-than-4GB-buffer-required";
/// [`BUILD_FLAGS`], plus a flag that keeps the addresses of global variables.
const FLAGS_FOR_GLOBALS: &CStr =
    c"-ze-opt-greater-than-4GB-buffer-required -ze-take-global-address";

/// Compiles Kernel SPIR-V, or loads its binary from the cache.
///
/// # Safety
///
/// `words` must be valid SPIR-V, whose kernels are sound.
pub(super) unsafe fn compile(member: &Member, words: &[u32], has_globals: bool) -> Result<Module> {
    let flags = if has_globals { FLAGS_FOR_GLOBALS } else { BUILD_FLAGS };
    let gpu = &member.gpu;
    let spirv = bytemuck::cast_slice(words);
    let [driver, architecture, model] = [NAME, &gpu.info.architecture, &gpu.info.description];
    let device =
        [driver.as_bytes(), architecture.as_bytes(), model.as_bytes(), &gpu.platform.identity];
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
    // SAFETY: the caller guarantees that the SPIR-V is valid.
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
/// `binary` must be a valid native binary, whose kernels are sound.
pub(super) unsafe fn load(member: &Member, binary: &[u8]) -> Result<Module> {
    // The driver reads the file's tables in place, so the bytes must be aligned.
    let aligned = bytemuck::pod_collect_to_vec::<u8, u64>(binary);
    let binary = &bytemuck::cast_slice(&aligned)[..binary.len()];
    // SAFETY: the caller guarantees that the binary is valid.
    unsafe { create(member, ZE_MODULE_FORMAT_NATIVE, binary, BUILD_FLAGS) }.map_err(|error| {
        // The driver does not distinguish a damaged binary from a binary for another GPU.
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
/// `code` must be valid for `format`, and its kernels must be sound.
unsafe fn create(
    member: &Member,
    format: ze_module_format_t,
    code: &[u8],
    flags: &CStr,
) -> Result<Module> {
    let desc = ze_struct!(
        ze_module_desc_t,
        ZE_STRUCTURE_TYPE_MODULE_DESC,
        format: format,
        inputSize: code.len(),
        pInputModule: code.as_ptr(),
        pBuildFlags: flags.as_ptr()
    );
    let native = &member.native;
    let api = member.api();
    let (context, device) = member.handles();
    let mut module = null_mut();
    let mut log = null_mut();
    // SAFETY: the device belongs to the context. The call returns a log even when it fails, and the
    // caller of `zeModuleCreate` owns both handles.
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
