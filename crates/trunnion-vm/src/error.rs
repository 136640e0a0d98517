use std::fmt;

use crate::NativeError;

/// Why a module could not be loaded, linked or run.
pub struct Error(Box<Details>);

/// The result of loading, linking or running a module.
pub type Result<T> = std::result::Result<T, Error>;

struct Details {
    cause: Cause,
    /// The names of the functions that were running, innermost first: the failing import, if any,
    /// and the bytecode function. The callers of the bytecode function are not recorded.
    functions: Vec<String>,
    /// The location of the failing op in the module's source, if the module has a source map.
    location: Option<String>,
}

enum Cause {
    Message(String),
    Failure { status: i32, message: String },
    WrongObject { expected: String, found: String },
    Native(NativeError),
}

/// Creates an [`Error`] from `format!` arguments.
macro_rules! error {
    ($($message:tt)*) => { $crate::Error::message(format_args!($($message)*)) };
}

/// Returns early with an [`Error`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err($crate::error::error!($($message)*));
        }
    };
}

pub(crate) use {ensure, error};

impl Error {
    fn new(cause: Cause) -> Self {
        Self(Box::new(Details { cause, functions: Vec::new(), location: None }))
    }

    #[cold]
    pub(crate) fn message(message: fmt::Arguments<'_>) -> Self {
        Self::new(Cause::Message(message.to_string()))
    }

    #[cold]
    pub(crate) fn failed(status: i32, message: &str) -> Self {
        Self::new(Cause::Failure { status, message: message.into() })
    }

    #[cold]
    pub(crate) fn wrong_type(expected: String, found: String) -> Self {
        Self::new(Cause::WrongObject { expected, found })
    }

    /// Wraps a native function's error, or unboxes it if it is already a VM [`Error`].
    #[cold]
    pub(crate) fn from_native(error: NativeError) -> Self {
        error.downcast().map_or_else(|other| Self::new(Cause::Native(other)), |vm_error| *vm_error)
    }

    /// Records the name of a function that the error propagated through. Call this for the
    /// innermost function first.
    #[cold]
    pub(crate) fn in_function(mut self, function: &str) -> Self {
        self.0.functions.push(function.into());
        self
    }

    #[cold]
    pub(crate) fn with_location(mut self, location: Option<String>) -> Self {
        self.0.location = location;
        self
    }

    /// Returns the status code and message, if the error came from the module's own `vm.fail` op.
    pub fn failure(&self) -> Option<(i32, &str)> {
        match &self.0.cause {
            Cause::Failure { status, message } => Some((*status, message)),
            _ => None,
        }
    }

    /// Returns the names of the expected and the actual type, if the error is a type mismatch.
    pub fn type_mismatch(&self) -> Option<(&str, &str)> {
        match &self.0.cause {
            Cause::WrongObject { expected, found } => Some((expected, found)),
            _ => None,
        }
    }

    /// Returns the underlying error of a native function, if that error is an `E`.
    pub fn downcast_ref<E: std::error::Error + 'static>(&self) -> Option<&E> {
        match &self.0.cause {
            Cause::Native(error) => error.downcast_ref(),
            _ => None,
        }
    }
}

/// The names of the status codes of `vm.fail`, indexed by code.
const STATUS_NAMES: [&str; 19] = [
    "ok",
    "cancelled",
    "unknown",
    "invalid argument",
    "deadline exceeded",
    "not found",
    "already exists",
    "permission denied",
    "resource exhausted",
    "failed precondition",
    "aborted",
    "out of range",
    "unimplemented",
    "internal",
    "unavailable",
    "data loss",
    "unauthenticated",
    "deferred",
    "incompatible",
];

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0.cause {
            Cause::Message(message) => f.write_str(message)?,
            Cause::WrongObject { expected, found } => {
                write!(f, "expected {expected}, but got {found}")?
            }
            Cause::Native(error) => write!(f, "{error}")?,
            Cause::Failure { status, message } => {
                write!(f, "the module failed with status {status}")?;
                if let Some(name) = STATUS_NAMES.get(*status as usize) {
                    write!(f, ", {name}")?;
                }
                if !message.is_empty() {
                    write!(f, ": {message}")?;
                }
            }
        }
        if !self.0.functions.is_empty() {
            let functions: Vec<_> =
                self.0.functions.iter().map(|name| name.escape_debug().to_string()).collect();
            let source = self.0.location.as_ref().map(|source| format!(" at {source}"));
            write!(
                f,
                " (in `{}`{})",
                functions.join("`, called by `"),
                source.unwrap_or_default()
            )?;
        }
        Ok(())
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

impl From<trunnion_formats::Error> for Error {
    fn from(error: trunnion_formats::Error) -> Self {
        error!("{error}")
    }
}
