//! Turns HIP's results into errors.

#![allow(non_upper_case_globals, reason = "the constants have the vendor's names")]

use std::ffi::{CStr, c_char};

use trunnion_hal::{Error, ErrorKind};
use trunnion_sys::hip::*;

/// Calls a HIP function. An error names the function.
macro_rules! call {
    ($api:ident.$function:ident($($argument:expr),* $(,)?)) => {
        match ($api.$function)($($argument),*) {
            0 => Ok(()),
            status => Err($crate::stream::hip::status::describe(&$api, stringify!($function), status)),
        }
    };
}
pub(super) use call;

/// From ROCm 7 on, a failure stays the thread's last error until `hipGetLastError` returns it, so
/// the application would take our failure for one of its own calls. Call this only after a failure,
/// so that an error which the application has yet to read is otherwise kept.
#[cold]
pub(super) fn clear_last_error(api: &Api) {
    // SAFETY: the call changes only the thread's state.
    unsafe { (api.hipGetLastError)() };
}

/// Returns the error for a call that has just failed, and [clears](clear_last_error) HIP's copy.
#[cold]
pub(super) fn describe(api: &Api, function: &str, status: hipError_t) -> Error {
    clear_last_error(api);
    // SAFETY: the result is null or a static string.
    let text = |get: unsafe extern "C" fn(hipError_t) -> *const c_char| unsafe {
        let start = get(status);
        (!start.is_null()).then(|| CStr::from_ptr(start).to_string_lossy())
    };
    let name = text(api.hipGetErrorName).unwrap_or_else(|| format!("error {status}").into());
    let meaning = text(api.hipGetErrorString).unwrap_or("unknown to HIP".into());
    let (kind, advice) = classify(status);
    Error::new(kind, format_args!("{function} failed with {name} ({meaning}){advice}"))
        .with_vendor_status(status)
}

/// HIP also rejects a launch with `hipErrorLaunchFailure`, so that status is not classified as a
/// lost device here. It loses the device only when a wait returns it.
fn classify(status: hipError_t) -> (ErrorKind, &'static str) {
    match status {
        hipErrorOutOfMemory => (ErrorKind::OutOfMemory, ""),
        hipErrorNotFound => (ErrorKind::InvalidData, ""),
        hipErrorNoDevice => {
            (ErrorKind::Unavailable, "; is there an AMD GPU, and may this user open /dev/kfd?")
        }
        hipErrorAssert
        | hipErrorECCNotCorrectable
        | hipErrorIllegalAddress
        | hipErrorLaunchTimeOut => {
            (ErrorKind::DeviceLost, "; after a fault, HIP works again only in a new process")
        }
        _ => (ErrorKind::Failed, ""),
    }
}
