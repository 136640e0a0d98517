//! Reads what may be huge, or have no end, only if it starts as it should.

use std::io::{self, Read};

use crate::{module, npy, parameters};

/// Enough to tell what a file is.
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
    /// Whether a file that starts with `head` may hold this.
    pub fn matches(self, head: &[u8]) -> bool {
        match self {
            Self::Module => module::starts_right(head),
            Self::Parameters => parameters::Format::of(head).is_ok(),
            Self::Arrays => npy::starts_right(head),
        }
    }
}

/// All of `source`; or, if it is something else than expected, enough for its parser to say what.
pub fn read(mut source: impl Read, expected: Expected) -> io::Result<Vec<u8>> {
    let mut contents = Vec::new();
    source.by_ref().take(HEAD_LEN as u64).read_to_end(&mut contents)?;
    if expected.matches(&contents) {
        source.read_to_end(&mut contents)?;
    }
    Ok(contents)
}
