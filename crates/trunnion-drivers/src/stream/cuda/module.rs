//! Has the driver compile PTX.

use std::ffi::{CStr, CString};
use std::ptr;
use std::sync::Arc;

use trunnion_hal::{Error, Result, error};
use trunnion_sys::cuda::*;

use super::context::{Context, Handle, Owned};
use super::status::call;

const LOG_LEN: usize = 8192;

/// # Safety
///
/// `ptx` starts as PTX does, and so cannot be taken for a binary that states its own length.
pub(super) unsafe fn load(context: &Arc<Context>, ptx: &[u8]) -> Result<Owned<CUmodule>> {
    // The call takes no length, and reads up to a NUL.
    let text = [ptx, b"\0"].concat();
    let (api, mut module, mut log) = (&context.api, ptr::null_mut(), vec![0u8; LOG_LEN + 1]);
    let mut options = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values = [log.as_mut_ptr().cast(), ptr::without_provenance_mut(LOG_LEN)];
    // SAFETY: the text is terminated, each option has its value, and the log has the length given.
    let loaded = unsafe {
        call!(api.cuModuleLoadDataEx(
            &mut module,
            text.as_ptr().cast(),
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

/// Finds a kernel, and allows it its dynamic shared memory.
pub(super) fn function(
    api: &Api,
    module: &Owned<CUmodule>,
    symbol: &str,
    shared_memory: u32,
) -> Result<Handle<CUfunction>> {
    let symbol = CString::new(symbol).map_err(|_| error!(InvalidData, "its name holds a NUL"))?;
    let mut function = ptr::null_mut();
    // SAFETY: the module is loaded, the name is terminated, and the first call gives the function.
    unsafe {
        call!(api.cuModuleGetFunction(&mut function, module.raw(), symbol.as_ptr()))?;
        if shared_memory > 0 {
            let limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            call!(api.cuFuncSetAttribute(function, limit, shared_memory.cast_signed()))?;
        }
    }
    Ok(Handle(function))
}
