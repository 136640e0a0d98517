//! Fallible allocations for sizes that come from a file. The standard allocations abort when memory
//! runs out.

use crate::{Error, Result};

/// Returns an empty vector with capacity for `len` bytes. `purpose` completes the error message
/// "there is no memory for the N bytes ...".
pub(crate) fn with_capacity(len: usize, purpose: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes
        .try_reserve_exact(len)
        .map_err(|_| Error::new(format!("there is no memory for the {len} bytes {purpose}")))?;
    Ok(bytes)
}

/// Adds an entry to a file's table of contents.
pub(crate) fn push<T>(entries: &mut Vec<T>, entry: T) -> Result<()> {
    entries.try_reserve(1).map_err(|_| {
        Error::new(format!("there is no memory for more than {} entries", entries.len()))
    })?;
    entries.push(entry);
    Ok(())
}

/// Collects a file's table of contents, stopping at the first error.
pub(crate) fn collect<T>(mut source: impl Iterator<Item = Result<T>>) -> Result<Vec<T>> {
    let mut entries = Vec::new();
    source.try_for_each(|entry| push(&mut entries, entry?))?;
    Ok(entries)
}
