//! Reads what may be huge, or have no end, only if it starts as it should.

use std::io::{self, Read};

use crate::{module, npy, parameters};

/// Enough to tell what a file is.
pub(crate) const HEAD_LEN: usize = 1 << 16;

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

/// All of `source`; or, if it is something else than expected, enough for its parser to say what.
pub fn read(mut source: impl Read, expected: Expected) -> io::Result<Vec<u8>> {
    let mut contents = Vec::new();
    source.by_ref().take(HEAD_LEN as u64).read_to_end(&mut contents)?;
    let starts_right = match expected {
        Expected::Module => module::starts_right(&contents),
        Expected::Parameters => parameters::Format::of(&contents).is_ok(),
        Expected::Arrays => npy::starts_right(&contents),
    };
    if starts_right {
        source.read_to_end(&mut contents)?;
    }
    Ok(contents)
}
