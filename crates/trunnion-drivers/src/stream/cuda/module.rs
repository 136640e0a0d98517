//! Has the driver load PTX or a cubin, and finds what is in it.

use std::ffi::{CStr, CString};
use std::ptr;
use std::sync::Arc;

use trunnion_hal::backend::Address;
use trunnion_hal::{Error, Result, error};
use trunnion_sys::cuda::*;

use super::context::{Context, Handle, Owned};
use super::status::{call, check};

const LOG_LEN: usize = 8192;

/// # Safety
///
/// `code` starts as PTX does, or is a cubin whose headers stay inside it.
pub(super) unsafe fn load(context: &Arc<Context>, code: &[u8]) -> Result<Owned<CUmodule>> {
    // The call takes no length. It reads text up to a NUL, and a cubin's headers as aligned.
    let mut words = vec![0_u64; code.len() / size_of::<u64>() + 1];
    bytemuck::cast_slice_mut(&mut words)[..code.len()].copy_from_slice(code);
    let (api, mut module, mut log) = (&context.api, ptr::null_mut(), vec![0u8; LOG_LEN + 1]);
    let mut options = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values = [log.as_mut_ptr().cast(), ptr::without_provenance_mut(LOG_LEN)];
    // SAFETY: the code has an end, each option has its value, and the log has the length given.
    let loaded = unsafe {
        call!(api.cuModuleLoadDataEx(
            &mut module,
            words.as_ptr().cast(),
            options.len() as u32,
            options.as_mut_ptr(),
            values.as_mut_ptr(),
        ))
    };
    loaded.map_err(|error| {
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        Error::new(error.kind(), format!("{error}\n{log}").trim_end())
    })?;
    // SAFETY: the module was just loaded.
    Ok(unsafe { context.own(module, api.cuModuleUnload) })
}

pub(super) fn function(
    api: &Api,
    module: &Owned<CUmodule>,
    symbol: &str,
) -> Result<Handle<CUfunction>> {
    let (symbol, mut function) = (terminated(symbol)?, ptr::null_mut());
    // SAFETY: the module is loaded, the name is terminated, and the call writes one handle.
    unsafe { call!(api.cuModuleGetFunction(&mut function, module.raw(), symbol.as_ptr())) }?;
    Ok(Handle(function))
}

pub(super) fn global(
    api: &Api,
    module: &Owned<CUmodule>,
    symbol: &str,
) -> Result<Option<(Address, usize)>> {
    let (symbol, mut address, mut len) = (terminated(symbol)?, 0, 0);
    // SAFETY: the module is loaded, the name is terminated, and the call writes two integers.
    match unsafe {
        (api.cuModuleGetGlobal_v2)(&mut address, &mut len, module.raw(), symbol.as_ptr())
    } {
        CUDA_ERROR_NOT_FOUND => Ok(None),
        result => check(api, "cuModuleGetGlobal", result).map(|()| Some((address, len))),
    }
}

fn terminated(symbol: &str) -> Result<CString> {
    CString::new(symbol).map_err(|_| error!(InvalidData, "its name holds a NUL"))
}
