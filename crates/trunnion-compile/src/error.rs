//! Why a model was not compiled.

use std::fmt;

/// The result of a compiler stage.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a model was not compiled.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    /// The details that the message leaves out.
    log: Option<String>,
}

/// The causes of an [`Error`] that a caller may handle differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The options contradict each other.
    InvalidArgument,
    /// The model is damaged, or breaks a rule of its format.
    InvalidData,
    /// The model is valid, but cannot be compiled correctly for the target.
    Unsupported,
    /// IREE's compiler is not installed.
    Unavailable,
    /// A file could not be read or written.
    Io,
    /// One of IREE's programs reported a failure, or crashed.
    Failed,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string(), log: None }
    }

    pub(crate) fn with_log(self, log: String) -> Self {
        Self { log: Some(log), ..self }
    }

    pub(crate) fn log(&self) -> Option<&str> {
        self.log.as_deref()
    }

    /// The cause of the error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Prefixes the message with its subject, such as a node.
    pub(crate) fn context(self, subject: impl fmt::Display) -> Self {
        Self { message: format!("{subject}: {self}"), ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Makes an [`Error`] from the name of its kind and a format string.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format_args!($($message)+))
    };
}

/// Returns an [`Error`] unless a condition holds.
macro_rules! ensure {
    ($holds:expr, $($error:tt)+) => {
        if !$holds {
            return Err($crate::error::error!($($error)+));
        }
    };
}

pub(crate) use {ensure, error};
