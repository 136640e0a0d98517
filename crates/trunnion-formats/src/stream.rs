//! Reads a stream that may be huge or endless, but only if it starts like the expected format.

use std::io::{self, Read};

use crate::{module, npy, parameters};

/// The number of bytes that is enough to identify a file's format.
pub const HEAD_LEN: usize = 1 << 16;

/// What a file is meant to hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expected {
    /// A compiled module.
    Module,
    /// Weights.
    Parameters,
    /// numpy's arrays.
    Arrays,
}

impl Expected {
    /// Returns whether a file that starts with `head` may be of this kind.
    pub fn matches(self, head: &[u8]) -> bool {
        match self {
            Self::Module => module::has_magic(head),
            Self::Parameters => parameters::Format::of(head).is_ok(),
            Self::Arrays => npy::has_magic(head),
        }
    }
}

/// Reads all of `source` if it starts as `expected`. Otherwise reads only [`HEAD_LEN`] bytes, which
/// is enough for the parser to report what the file is.
pub fn read(mut source: impl Read, expected: Expected) -> io::Result<Vec<u8>> {
    let mut contents = Vec::new();
    source.by_ref().take(HEAD_LEN as u64).read_to_end(&mut contents)?;
    if expected.matches(&contents) {
        source.read_to_end(&mut contents)?;
    }
    Ok(contents)
}
