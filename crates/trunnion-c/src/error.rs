//! Errors, and the guard that stops panics from unwinding into C.

use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::pointers::c_string;

/// Why a call failed.
pub struct Error {
    kind: ErrorKind,
    message: CString,
    vendor_status: Option<i64>,
}

/// The category of an error. Later versions may add more.
pub type ErrorKind = u32;

/// There is no error.
pub const TRUNNION_OK: ErrorKind = 0;
/// The call was rejected, and changed nothing.
pub const TRUNNION_INVALID_ARGUMENT: ErrorKind = 1;
/// A module, tensor or weights file is damaged, or does not have the expected contents.
pub const TRUNNION_INVALID_DATA: ErrorKind = 2;
/// No function, weight or driver has the requested name.
pub const TRUNNION_NOT_FOUND: ErrorKind = 3;
/// The device, or the vendor's library for it, is not on this machine.
pub const TRUNNION_UNAVAILABLE: ErrorKind = 4;
/// The request is valid, but this device or this version of trunnion does not support it.
pub const TRUNNION_UNSUPPORTED: ErrorKind = 5;
/// Memory ran out. The device still works.
pub const TRUNNION_OUT_OF_MEMORY: ErrorKind = 6;
/// Work faulted on the device, and the device is now unusable.
pub const TRUNNION_DEVICE_LOST: ErrorKind = 7;
/// A file could not be read.
pub const TRUNNION_IO: ErrorKind = 8;
/// A model, a vendor's library or trunnion itself failed in some other way.
pub const TRUNNION_FAILED: ErrorKind = 9;

/// Returns an error's kind, or TRUNNION_OK if `error` is null.
#[unsafe(no_mangle)]
pub extern "C" fn trunnion_error_get_kind(error: Option<&Error>) -> ErrorKind {
    error.map_or(TRUNNION_OK, |error| error.kind)
}

/// Returns an error's message, or "" if `error` is null. The string is valid until `error` is
/// freed.
#[unsafe(no_mangle)]
pub extern "C" fn trunnion_error_get_message(error: Option<&Error>) -> *const c_char {
    error.map_or(c"", |error| &error.message).as_ptr()
}

/// Returns the status code of the vendor's call that caused the error: a CUresult, hipError_t,
/// hsa_status_t, ze_result_t or VkResult, depending on the driver. Returns 0, which every vendor
/// uses for success, if no such call caused the error or if `error` is null.
#[unsafe(no_mangle)]
pub extern "C" fn trunnion_error_get_vendor_status(error: Option<&Error>) -> i64 {
    error.and_then(|error| error.vendor_status).unwrap_or(0)
}

/// Frees an error.
#[unsafe(no_mangle)]
pub extern "C" fn trunnion_error_free(error: Option<Box<Error>>) {
    drop(error);
}

impl From<trunnion::Error> for Error {
    fn from(error: trunnion::Error) -> Self {
        use trunnion::ErrorKind as Kind;
        let kind = match error.kind() {
            Kind::InvalidArgument => TRUNNION_INVALID_ARGUMENT,
            Kind::InvalidData => TRUNNION_INVALID_DATA,
            Kind::NotFound => TRUNNION_NOT_FOUND,
            Kind::Unavailable => TRUNNION_UNAVAILABLE,
            Kind::Unsupported => TRUNNION_UNSUPPORTED,
            Kind::OutOfMemory => TRUNNION_OUT_OF_MEMORY,
            Kind::DeviceLost => TRUNNION_DEVICE_LOST,
            Kind::Io => TRUNNION_IO,
            _ => TRUNNION_FAILED,
        };
        Self { kind, vendor_status: error.vendor_status(), message: c_string(error) }
    }
}

/// Runs the body of an API function, and converts its error or panic to a C error.
pub(crate) fn guard(body: impl FnOnce() -> trunnion::Result<()>) -> Option<Box<Error>> {
    let error = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(outcome) => outcome.err()?.into(),
        Err(payload) => {
            let text = payload.downcast_ref::<String>().map(String::as_str);
            let text = text.or(payload.downcast_ref().copied()).unwrap_or("no message");
            let message = c_string(format_args!("a bug in trunnion made it panic: {text}"));
            Error { kind: TRUNNION_FAILED, message, vendor_status: None }
        }
    };
    Some(Box::new(error))
}

/// Drops an object. A panic is discarded, because the `_free` functions cannot return an error.
pub(crate) fn free<T>(object: T) {
    drop(catch_unwind(AssertUnwindSafe(|| drop(object))));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_keeps_the_vendors_status() {
        let failure = trunnion::Error::new(trunnion::ErrorKind::Failed, "").with_vendor_status(-4);
        assert_eq!(trunnion_error_get_vendor_status(guard(|| Err(failure)).as_deref()), -4);
    }

    #[test]
    fn a_panic_becomes_an_error() {
        let error = guard(|| panic!("one\0{}", 2)).unwrap();
        assert_eq!(error.kind, TRUNNION_FAILED);
        assert_eq!(&*error.message, cr"a bug in trunnion made it panic: one\02");
    }
}
