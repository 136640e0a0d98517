//! Turns the driver API's results into errors.

use std::ffi::{CStr, c_char};
use std::ptr;

use trunnion_hal::{Error, ErrorKind, Result};
use trunnion_sys::cuda::*;

/// Calls a driver API function. An error names the function.
macro_rules! call {
    ($api:ident.$function:ident($($argument:expr),* $(,)?)) => {
        $crate::stream::cuda::status::check(
            &$api,
            stringify!($function),
            ($api.$function)($($argument),*),
        )
    };
}
pub(super) use call;

pub(super) fn check(api: &Api, function: &str, result: CUresult) -> Result<()> {
    if result == CUDA_SUCCESS { Ok(()) } else { Err(describe(api, function, result)) }
}

#[cold]
pub(super) fn describe(api: &Api, function: &str, result: CUresult) -> Error {
    let text = |get: unsafe extern "C" fn(CUresult, *mut *const c_char) -> CUresult| {
        let mut text = ptr::null();
        // SAFETY: the call writes one pointer, which is null or to a static string.
        unsafe {
            get(result, &mut text);
            (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy())
        }
    };
    let name = text(api.cuGetErrorName).unwrap_or_else(|| format!("error {result}").into());
    let meaning = text(api.cuGetErrorString).unwrap_or("unknown to the driver".into());
    let (kind, advice) = classify(result);
    Error::new(kind, format_args!("{function} failed with {name} ({meaning}){advice}"))
        .with_vendor_status(result)
}

fn classify(result: CUresult) -> (ErrorKind, &'static str) {
    match result {
        CUDA_ERROR_OUT_OF_MEMORY => (ErrorKind::OutOfMemory, ""),
        CUDA_ERROR_INVALID_IMAGE
        | CUDA_ERROR_INVALID_PTX
        | CUDA_ERROR_INVALID_SOURCE
        | CUDA_ERROR_NOT_FOUND => (ErrorKind::InvalidData, ""),
        CUDA_ERROR_NO_BINARY_FOR_GPU => (ErrorKind::Unsupported, "; is the code for another GPU?"),
        CUDA_ERROR_UNSUPPORTED_PTX_VERSION => (ErrorKind::Unsupported, "; update NVIDIA's driver"),
        CUDA_ERROR_JIT_COMPILER_NOT_FOUND => {
            (ErrorKind::Unavailable, "; install the driver's libnvidia-ptxjitcompiler")
        }
        CUDA_ERROR_ASSERT
        | CUDA_ERROR_CONTAINED
        | CUDA_ERROR_ECC_UNCORRECTABLE
        | CUDA_ERROR_HARDWARE_STACK_ERROR
        | CUDA_ERROR_ILLEGAL_ADDRESS
        | CUDA_ERROR_ILLEGAL_INSTRUCTION
        | CUDA_ERROR_INVALID_ADDRESS_SPACE
        | CUDA_ERROR_INVALID_PC
        | CUDA_ERROR_LAUNCH_FAILED
        | CUDA_ERROR_LAUNCH_TIMEOUT
        | CUDA_ERROR_MISALIGNED_ADDRESS
        | CUDA_ERROR_NVLINK_UNCORRECTABLE
        | CUDA_ERROR_TENSOR_MEMORY_LEAK => {
            (ErrorKind::DeviceLost, "; after a fault, CUDA works again only in a new process")
        }
        _ => (ErrorKind::Failed, ""),
    }
}
