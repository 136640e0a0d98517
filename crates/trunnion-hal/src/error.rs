use std::fmt;
use std::sync::Arc;

/// The result of anything that can fail.
pub type Result<T> = std::result::Result<T, Error>;

/// What was wrong, what was expected, and what to do. Cheap to clone, as one failure may reach
/// many waiters.
///
/// Its text is safe to print: control codes that it quotes from a file are escaped.
#[derive(Clone)]
pub struct Error(Arc<(ErrorKind, String)>);

/// The kinds of [`Error`] that a program may want to tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The call was refused, and changed nothing.
    InvalidArgument,
    /// A module, executable, tensor or weights file is damaged, or is not what it should be.
    InvalidData,
    /// No function, kernel, parameter or driver has the name that was given.
    NotFound,
    /// The device, or the vendor's library for it, is not on this machine.
    Unavailable,
    /// The request is valid, but this device or this release cannot serve it.
    Unsupported,
    /// Memory ran out. The device still works.
    OutOfMemory,
    /// A wait ran out of time. The work goes on.
    TimedOut,
    /// Work faulted on the device, which stays unusable. Opening it again gives a new one, unless
    /// the vendor needs a new process for that, as CUDA does.
    DeviceLost,
    /// A file could not be read or written.
    Io,
    /// A program or a vendor's library reported a failure of its own.
    Failed,
}

impl Error {
    /// An error of one's own, as for [`Semaphore::fail`](crate::Semaphore::fail).
    #[cold]
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self(Arc::new((kind, trunnion_formats::escaped(message).to_string())))
    }

    /// Which kind of error this is.
    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }

    /// The same error, preceded by what was being done.
    #[cold]
    #[must_use]
    pub fn context(self, doing: impl fmt::Display) -> Self {
        Self::new(self.kind(), format_args!("{doing}: {self}"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.1)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {}

impl From<trunnion_formats::ParseElementTypeError> for Error {
    fn from(error: trunnion_formats::ParseElementTypeError) -> Self {
        Self::new(ErrorKind::InvalidArgument, error)
    }
}

// No user can name or obtain what this converts.
#[doc(hidden)]
impl From<trunnion_formats::Error> for Error {
    fn from(error: trunnion_formats::Error) -> Self {
        Self::new(ErrorKind::InvalidData, error)
    }
}

/// Makes an [`Error`] from the name of its kind and a format string.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format_args!($($message)+))
    };
}

/// Returns an [`Error`], as [`error!`] makes it, unless a condition holds.
#[macro_export]
macro_rules! ensure {
    ($holds:expr, $($error:tt)+) => {
        if !$holds {
            return Err($crate::error!($($error)+));
        }
    };
}
