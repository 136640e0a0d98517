use std::fmt;
use std::ops::Range;

/// Why some bytes or text were refused: what was wrong, and what was expected.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    message: Box<str>,
    /// If the input ended too soon: from its end to the end of what was being read.
    pub(crate) missing: Option<Range<u64>>,
}

/// The result of reading a format.
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn new(message: impl Into<Box<str>>) -> Self {
        Self { message: message.into(), missing: None }
    }

    pub(crate) fn cut_short(message: String, missing: Range<u64>) -> Self {
        Self { message: message.into(), missing: Some(missing) }
    }

    /// Says what was being read when this went wrong.
    pub fn within(self, place: impl fmt::Display) -> Self {
        Self { message: format!("{place}: {self}").into(), ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
