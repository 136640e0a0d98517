use std::fmt;
use std::panic::RefUnwindSafe;
use std::sync::Arc;

/// The result of a fallible operation.
pub type Result<T> = std::result::Result<T, Error>;

/// An error with a [kind](Self::kind), and a message that says what was wrong and how to fix it.
/// Cloning is cheap, because one failure may reach many waiters.
///
/// The message is safe to print: control characters that it quotes from a file are escaped.
///
/// The message already includes the text of the [`source`](std::error::Error::source). The source
/// is there to be inspected, for example by downcasting it to an [`std::io::Error`].
///
/// # Examples
///
/// ```
/// use trunnion::{Device, ErrorKind};
///
/// let buffer = Device::open("cpu")?.upload(&[0; 4])?;
/// let error = buffer.slice(2, 8).unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::InvalidArgument);
/// assert_eq!(error.to_string(), "8 bytes at offset 2 do not fit a buffer of 4 bytes");
/// # Ok::<(), trunnion::Error>(())
/// ```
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

/// The kinds of [`Error`] that a program may want to handle differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The call was rejected, and changed nothing.
    InvalidArgument,
    /// A module, executable, tensor or weights file is damaged, or has the wrong format.
    InvalidData,
    /// No function, kernel, parameter or driver has the requested name.
    NotFound,
    /// The device, or the vendor's library for it, is not on this machine.
    Unavailable,
    /// The request is valid, but this device or this release does not support it.
    Unsupported,
    /// Memory ran out. The device still works.
    OutOfMemory,
    /// A wait timed out. The work keeps running.
    TimedOut,
    /// Work faulted on the device, which stays unusable. Opening the device again returns a working
    /// one, unless the vendor requires a new process for that, as CUDA does.
    DeviceLost,
    /// A file could not be read or written.
    Io,
    /// A program or a vendor's library reported a failure that fits no other kind.
    Failed,
}

impl Error {
    /// Creates an error, for example to pass to [`Semaphore::fail`](crate::Semaphore::fail).
    #[cold]
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        let message = trunnion_formats::escaped(message).to_string();
        Self(Arc::new(Details { kind, message, source: None, vendor_status: None }))
    }

    /// Creates an error that has the message of `source`, and keeps `source` as its cause.
    #[cold]
    pub fn from_source(
        kind: ErrorKind,
        source: impl std::error::Error + Send + Sync + 'static,
    ) -> Self {
        Self::new(kind, &source).with_source(source)
    }

    /// Returns the kind of the error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The status code of the vendor's call that failed, if one caused this error: a `CUresult`,
    /// `hipError_t`, `hsa_status_t`, `ze_result_t` or `VkResult`, depending on the device's driver.
    pub fn vendor_status(&self) -> Option<i64> {
        self.0.vendor_status
    }

    /// Prefixes the message with a description of the operation that failed.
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

// Hidden, because users can neither name nor obtain a `trunnion_formats::Error`.
#[doc(hidden)]
impl From<trunnion_formats::Error> for Error {
    fn from(error: trunnion_formats::Error) -> Self {
        Self::from_source(ErrorKind::InvalidData, error)
    }
}

/// Creates an [`Error`] from the name of its kind and a format string.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format_args!($($message)+))
    };
}

/// Returns early with an [`error!`] unless a condition holds.
#[macro_export]
macro_rules! ensure {
    ($holds:expr, $($error:tt)+) => {
        if !$holds {
            return Err($crate::error!($($error)+));
        }
    };
}
