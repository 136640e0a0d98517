use std::fmt;

/// Why some bytes or text were refused: what was wrong, and what was expected.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<str>);

/// The result of reading a format.
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn new(message: impl Into<Box<str>>) -> Self {
        Self(message.into())
    }

    /// Says what was being read when this went wrong.
    pub(crate) fn within(self, place: impl fmt::Display) -> Self {
        Self::new(format!("{place}: {self}"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}
