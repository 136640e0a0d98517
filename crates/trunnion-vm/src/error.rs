use std::fmt;

use crate::NativeError;

/// Why a module could not be loaded, linked or run.
pub struct Error(Box<Details>);

/// The result of loading, linking or running a module.
pub type Result<T> = std::result::Result<T, Error>;

struct Details {
    cause: Cause,
    /// The functions that were running, innermost first.
    places: Vec<String>,
    /// The place in the module's source.
    source: Option<String>,
}

enum Cause {
    Message(String),
    Failure { status: i32, message: String },
    WrongObject { expected: String, found: String },
    Native(NativeError),
}

/// Makes an [`Error`] as `format!` makes a string.
macro_rules! error {
    ($($message:tt)*) => { $crate::Error::message(format_args!($($message)*)) };
}

/// Returns an [`Error`] unless the condition holds.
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
        Self(Box::new(Details { cause, places: Vec::new(), source: None }))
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

    #[cold]
    pub(crate) fn from_native(error: NativeError) -> Self {
        error.downcast().map_or_else(|other| Self::new(Cause::Native(other)), |own| *own)
    }

    /// Adds the function in which this happened, or the one that called it.
    #[cold]
    pub(crate) fn within(mut self, function: &str) -> Self {
        self.0.places.push(function.into());
        self
    }

    #[cold]
    pub(crate) fn at(mut self, source: Option<String>) -> Self {
        self.0.source = source;
        self
    }

    /// The status code and message, if the module itself failed, with `vm.fail`.
    pub fn failure(&self) -> Option<(i32, &str)> {
        match &self.0.cause {
            Cause::Failure { status, message } => Some((*status, message)),
            _ => None,
        }
    }

    /// The names of the type that was expected and of the one found, if that was the mistake.
    pub fn wrong_object(&self) -> Option<(&str, &str)> {
        match &self.0.cause {
            Cause::WrongObject { expected, found } => Some((expected, found)),
            _ => None,
        }
    }

    /// The error that a native function returned, if it is an `E`.
    pub fn downcast_ref<E: std::error::Error + 'static>(&self) -> Option<&E> {
        match &self.0.cause {
            Cause::Native(error) => error.downcast_ref(),
            _ => None,
        }
    }
}

/// The status codes of `vm.fail`, from 0.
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
        if !self.0.places.is_empty() {
            let places: Vec<_> =
                self.0.places.iter().map(|p| p.escape_debug().to_string()).collect();
            let source = self.0.source.as_ref().map(|source| format!(" at {source}"));
            write!(f, " (in `{}`{})", places.join("`, called by `"), source.unwrap_or_default())?;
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
