//! What C passes, checked as far as it can be. `what` is the parameter's name in the header.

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

pub fn required<T>(given: Option<T>, what: impl Display) -> Result<T> {
    given.ok_or_else(|| invalid(format_args!("`{what}` must not be null")))
}

/// Runs the body of a function that gives an object, or null and an error.
pub fn give<T>(
    place: Option<&mut MaybeUninit<Option<Box<T>>>>,
    what: &str,
    make: impl FnOnce() -> Result<T>,
) -> Option<Box<crate::error::Error>> {
    guard(|| {
        let place = required(place, what)?.write(None);
        *place = Some(Box::new(make()?));
        Ok(())
    })
}

/// An array, in the form that a slice needs.
pub fn array<T>(start: *const T, len: usize, what: &str) -> Result<NonNull<[T]>> {
    if len > isize::MAX as usize / size_of::<T>() {
        return Err(invalid(format_args!("`{what}` cannot have {len} elements")));
    }
    let start = if len == 0 { Some(NonNull::dangling()) } else { NonNull::new(start.cast_mut()) };
    Ok(NonNull::slice_from_raw_parts(required(start, what)?, len))
}

/// # Safety
///
/// `start` is null, or has `len` elements that nothing changes for `'a`.
pub unsafe fn slice<'a, T>(start: *const T, len: usize, what: &str) -> Result<&'a [T]> {
    // SAFETY: the caller's promise is the same.
    Ok(unsafe { array(start, len, what)?.as_ref() })
}

/// # Safety
///
/// `start` is null, or a C string that nothing changes for `'a`.
pub unsafe fn text<'a>(start: *const c_char, what: &str) -> Result<Option<&'a str>> {
    // SAFETY: the caller's promise is the same.
    let text = (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) }.to_str());
    text.transpose().map_err(|_| invalid(format_args!("`{what}` must be UTF-8")))
}

/// # Safety
///
/// As for [`text`].
pub unsafe fn path<'a>(start: *const c_char, what: &str) -> Result<&'a Path> {
    // SAFETY: the caller's promise is the same.
    let path = (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) });
    Ok(OsStr::from_bytes(required(path, what)?.to_bytes()).as_ref())
}

/// Spells out each NUL, which a name in a file may have.
pub fn c_string(text: impl Display) -> CString {
    CString::new(text.to_string().replace('\0', r"\0")).unwrap_or_default()
}

/// A copy that may outlive the call.
pub fn copy(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut copy = Vec::new();
    copy.try_reserve_exact(bytes.len()).map_err(|_| {
        Error::new(
            ErrorKind::OutOfMemory,
            format!("the host cannot allocate {} bytes", bytes.len()),
        )
    })?;
    copy.extend_from_slice(bytes);
    Ok(copy)
}
