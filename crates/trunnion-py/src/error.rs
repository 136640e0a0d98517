//! Our errors as Python's own exceptions.

use std::fmt::Display;

use pyo3::exceptions::{
    PyLookupError, PyMemoryError, PyOSError, PyRuntimeError, PyTimeoutError, PyValueError,
};
use pyo3::prelude::*;
use trunnion::{Error, ErrorKind};

/// Converts an error to an exception, which has the attribute `vendor_status`.
pub fn raise(error: Error) -> PyErr {
    let message = error.to_string();
    let exception = match error.kind() {
        ErrorKind::InvalidArgument | ErrorKind::InvalidData => PyValueError::new_err(message),
        ErrorKind::NotFound => PyLookupError::new_err(message),
        ErrorKind::OutOfMemory => PyMemoryError::new_err(message),
        ErrorKind::TimedOut => PyTimeoutError::new_err(message),
        ErrorKind::Io => PyOSError::new_err(message),
        _ => PyRuntimeError::new_err(message),
    };
    // The exception matters more than an attribute that cannot be set.
    let _ =
        Python::attach(|py| exception.value(py).setattr("vendor_status", error.vendor_status()));
    exception
}

pub fn invalid(message: impl Display) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}

/// Says where an exception arose, and keeps its type, which may be another library's.
pub fn noted(py: Python<'_>, error: PyErr, place: impl Display) -> PyErr {
    // The exception matters more than a note that cannot be added.
    let _ = error.add_note(py, format!("in {place}"));
    error
}
