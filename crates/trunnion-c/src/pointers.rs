//! Validates the pointers that C passes, as far as that is possible. In each function, `parameter`
//! is the name of the parameter in the header, for error messages.

use std::ffi::{CStr, CString, OsStr, c_char};
use std::fmt::Display;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::NonNull;

use trunnion::{Error, ErrorKind, Result};

use crate::error::guard;

#[cold]
pub fn invalid(message: impl Display) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}

pub fn required<T>(pointer: Option<T>, parameter: impl Display) -> Result<T> {
    pointer.ok_or_else(|| invalid(format_args!("`{parameter}` must not be null")))
}

/// Runs the body of an API function that creates an object. Stores the object in `out`, or stores
/// null and returns the error.
pub fn return_object<T>(
    out: Option<&mut MaybeUninit<Option<Box<T>>>>,
    parameter: &str,
    make: impl FnOnce() -> Result<T>,
) -> Option<Box<crate::error::Error>> {
    guard(|| {
        let out = required(out, parameter)?.write(None);
        *out = Some(Box::new(make()?));
        Ok(())
    })
}

/// Checks that a pointer and a length can form a slice. `start` may be null only if `len` is 0.
pub fn array<T>(start: *const T, len: usize, parameter: &str) -> Result<NonNull<[T]>> {
    if len > isize::MAX as usize / size_of::<T>() {
        return Err(invalid(format_args!("`{parameter}` cannot have {len} elements")));
    }
    let start = if len == 0 { Some(NonNull::dangling()) } else { NonNull::new(start.cast_mut()) };
    Ok(NonNull::slice_from_raw_parts(required(start, parameter)?, len))
}

/// # Safety
///
/// `start` must be null, or point to `len` elements that do not change during `'a`.
pub unsafe fn slice<'a, T>(start: *const T, len: usize, parameter: &str) -> Result<&'a [T]> {
    // SAFETY: `array` rejects null unless `len` is 0, and the caller guarantees that any other
    // `start` is valid for `len` elements.
    Ok(unsafe { array(start, len, parameter)?.as_ref() })
}

/// # Safety
///
/// `start` must be null, or a C string that does not change during `'a`.
pub unsafe fn text<'a>(start: *const c_char, parameter: &str) -> Result<Option<&'a str>> {
    // SAFETY: the caller guarantees that a non-null `start` is a C string that is valid for `'a`.
    let text = (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) }.to_str());
    text.transpose().map_err(|_| invalid(format_args!("`{parameter}` must be UTF-8")))
}

/// # Safety
///
/// `start` must be null, or a C string that does not change during `'a`.
pub unsafe fn path<'a>(start: *const c_char, parameter: &str) -> Result<&'a Path> {
    // SAFETY: the caller guarantees that a non-null `start` is a C string that is valid for `'a`.
    let path = (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) });
    Ok(OsStr::from_bytes(required(path, parameter)?.to_bytes()).as_ref())
}

/// Converts text to a C string. Each NUL, which a name from a file may contain, is escaped as `\0`.
pub fn c_string(text: impl Display) -> CString {
    CString::new(text.to_string().replace('\0', r"\0")).unwrap_or_default()
}

/// Copies the caller's bytes so that they can outlive the call. Running out of memory is an error
/// rather than an abort.
pub fn try_copy(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut try_copy = Vec::new();
    try_copy.try_reserve_exact(bytes.len()).map_err(|_| {
        Error::new(
            ErrorKind::OutOfMemory,
            format!("the host cannot allocate {} bytes", bytes.len()),
        )
    })?;
    try_copy.extend_from_slice(bytes);
    Ok(try_copy)
}
