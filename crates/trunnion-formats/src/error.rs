use std::fmt;
use std::ops::Range;

/// A parse error. The message says what was wrong with the input, and what was expected.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    message: Box<str>,
    /// Set if the input was truncated: the range from the end of the input to the end of the item
    /// being read.
    pub(crate) missing: Option<Range<u64>>,
}

/// The result of parsing.
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// Creates an error with the given message.
    pub fn new(message: impl Into<Box<str>>) -> Self {
        Self { message: message.into(), missing: None }
    }

    pub(crate) fn cut_short(message: String, missing: Range<u64>) -> Self {
        Self { message: message.into(), missing: Some(missing) }
    }

    /// Prefixes the message with `context`, which names what was being read.
    pub fn within(self, context: impl fmt::Display) -> Self {
        Self { message: format!("{context}: {self}").into(), ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
