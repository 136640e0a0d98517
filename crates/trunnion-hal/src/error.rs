use std::fmt;
use std::panic::RefUnwindSafe;
use std::sync::Arc;

/// The result of anything that can fail.
pub type Result<T> = std::result::Result<T, Error>;

/// What was wrong, what was expected, and what to do. Cheap to clone, as one failure may reach
/// many waiters.
///
/// Its text is safe to print: control codes that it quotes from a file are escaped.
///
/// The text is complete, so it includes the text of the [`source`](std::error::Error::source). The
/// source is there to be inspected, for example by downcasting it to an [`std::io::Error`].
#[derive(Clone)]
pub struct Error(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
    vendor_status: Option<i64>,
}

// The source is never mutated, so a panic cannot leave it inconsistent.
impl RefUnwindSafe for Details {}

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
        let message = trunnion_formats::escaped(message).to_string();
        Self(Arc::new(Details { kind, message, source: None, vendor_status: None }))
    }

    /// An error that has the text of `source`, and keeps it as its source.
    #[cold]
    pub fn from_source(
        kind: ErrorKind,
        source: impl std::error::Error + Send + Sync + 'static,
    ) -> Self {
        Self::new(kind, &source).with_source(source)
    }

    /// Which kind of error this is.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The status code of the vendor's call that failed, if one caused this error: a `CUresult`,
    /// `hipError_t`, `hsa_status_t`, `ze_result_t` or `VkResult`, depending on the device's driver.
    pub fn vendor_status(&self) -> Option<i64> {
        self.0.vendor_status
    }

    /// The same error, preceded by what was being done.
    #[cold]
    #[must_use]
    pub fn context(self, doing: impl fmt::Display) -> Self {
        self.with_message(format_args!("{doing}: {self}"))
    }
}

/// Not part of the stable API. Each method changes one part of the error and keeps the others.
#[doc(hidden)]
impl Error {
    #[cold]
    #[must_use]
    pub fn with_source(mut self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Arc::make_mut(&mut self.0).source = Some(Arc::new(source));
        self
    }

    #[cold]
    #[must_use]
    pub fn with_vendor_status(mut self, status: impl Into<i64>) -> Self {
        Arc::make_mut(&mut self.0).vendor_status = Some(status.into());
        self
    }

    #[cold]
    #[must_use]
    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        Arc::make_mut(&mut self.0).kind = kind;
        self
    }

    #[cold]
    #[must_use]
    pub fn with_message(&self, message: impl fmt::Display) -> Self {
        let message = trunnion_formats::escaped(message).to_string();
        Self(Arc::new(Details { message, source: self.0.source.clone(), ..*self.0 }))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.0.source.as_deref()?)
    }
}

impl From<trunnion_formats::ParseElementTypeError> for Error {
    fn from(error: trunnion_formats::ParseElementTypeError) -> Self {
        Self::from_source(ErrorKind::InvalidArgument, error)
    }
}

// No user can name or obtain what this converts.
#[doc(hidden)]
impl From<trunnion_formats::Error> for Error {
    fn from(error: trunnion_formats::Error) -> Self {
        Self::from_source(ErrorKind::InvalidData, error)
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
