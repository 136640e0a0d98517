//! Converts trunnion's errors to Python's built-in exceptions.

use std::fmt::Display;

use pyo3::exceptions::{
    PyLookupError, PyMemoryError, PyOSError, PyRuntimeError, PyTimeoutError, PyValueError,
};
use pyo3::prelude::*;
use trunnion::{Error, ErrorKind};

/// Converts an error to an exception, which has the attribute `vendor_status`.
pub fn to_exception(error: Error) -> PyErr {
    let message = error.to_string();
    let exception = match error.kind() {
        ErrorKind::InvalidArgument | ErrorKind::InvalidData => PyValueError::new_err(message),
        ErrorKind::NotFound => PyLookupError::new_err(message),
        ErrorKind::OutOfMemory => PyMemoryError::new_err(message),
        ErrorKind::TimedOut => PyTimeoutError::new_err(message),
        ErrorKind::Io => PyOSError::new_err(message),
        _ => PyRuntimeError::new_err(message),
    };
    // If the attribute cannot be set, the original exception is still the one to raise.
    let _ =
        Python::attach(|py| exception.value(py).setattr("vendor_status", error.vendor_status()));
    exception
}

pub fn invalid(message: impl Display) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}

/// Adds a note that says where an exception arose. Unlike wrapping the exception, a note preserves
/// its type, which may belong to another library.
pub fn with_note(py: Python<'_>, error: PyErr, location: impl Display) -> PyErr {
    // If the note cannot be added, the original exception is still the one to raise.
    let _ = error.add_note(py, format!("in {location}"));
    error
}
