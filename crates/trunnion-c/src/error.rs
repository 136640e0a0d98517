//! Errors, and the guard that keeps panics from C.

use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::pointers::c_string;

/// Why a call failed.
pub struct Error {
    kind: ErrorKind,
    message: CString,
    vendor_status: Option<i64>,
}

/// The kinds of error that a program may want to tell apart. Later versions may add some.
pub type ErrorKind = u32;

/// There is no error.
pub const TRUNNION_OK: ErrorKind = 0;
/// The call was refused, and changed nothing.
pub const TRUNNION_INVALID_ARGUMENT: ErrorKind = 1;
/// A module, tensor or weights file is damaged, or is not what it should be.
pub const TRUNNION_INVALID_DATA: ErrorKind = 2;
/// No function, weight or driver has the name that was given.
pub const TRUNNION_NOT_FOUND: ErrorKind = 3;
/// The device, or the vendor's library for it, is not on this machine.
pub const TRUNNION_UNAVAILABLE: ErrorKind = 4;
/// The request is valid, but this device or this version cannot serve it.
pub const TRUNNION_UNSUPPORTED: ErrorKind = 5;
/// Memory ran out. The device still works.
pub const TRUNNION_OUT_OF_MEMORY: ErrorKind = 6;
/// Work faulted on the device, which stays unusable.
pub const TRUNNION_DEVICE_LOST: ErrorKind = 7;
/// A file could not be read.
pub const TRUNNION_IO: ErrorKind = 8;
/// A model, a vendor's library or trunnion itself failed in some other way.
pub const TRUNNION_FAILED: ErrorKind = 9;

/// Which kind of error it is, or TRUNNION_OK for null.
#[unsafe(no_mangle)]
pub extern "C" fn trunnion_error_get_kind(error: Option<&Error>) -> ErrorKind {
    error.map_or(TRUNNION_OK, |error| error.kind)
}

/// What was wrong and what to do, or "" for null. The text lasts as long as the error.
#[unsafe(no_mangle)]
pub extern "C" fn trunnion_error_get_message(error: Option<&Error>) -> *const c_char {
    error.map_or(c"", |error| &error.message).as_ptr()
}

/// The status code of the vendor's call that caused the error: a CUresult, hipError_t,
/// hsa_status_t, ze_result_t or VkResult, depending on the driver. Returns 0, which every vendor
/// uses for success, if no such call caused the error, or for null.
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

/// Runs the body of a function of the API.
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

/// Drops an object, where there is nobody to tell of a panic.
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
