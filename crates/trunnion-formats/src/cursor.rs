//! Reads little-endian fields in order, with bounds checks.

use bytemuck::Pod;

use crate::{Error, Result};

/// Returns the `len` bytes at `offset`. Both numbers come from a file, so they may be anything.
pub(crate) fn range(bytes: &[u8], offset: u64, len: u64) -> Result<&[u8]> {
    let within = || bytes.get(usize::try_from(offset).ok()?..)?.get(..usize::try_from(len).ok()?);
    within().ok_or_else(|| {
        let message = format!(
            "the file is cut short or damaged: {len} bytes were expected at offset {offset} of {}",
            bytes.len()
        );
        Error::cut_short(message, bytes.len() as u64..offset.saturating_add(len))
    })
}

pub(crate) struct Cursor<'a> {
    bytes: &'a [u8],
    position: u64,
}

impl<'a> Cursor<'a> {
    pub(crate) fn new(bytes: &'a [u8], position: u64) -> Self {
        Self { bytes, position }
    }

    pub(crate) fn position(&self) -> u64 {
        self.position
    }

    pub(crate) fn take(&mut self, len: u64) -> Result<&'a [u8]> {
        let taken = range(self.bytes, self.position, len)?;
        self.position += len;
        Ok(taken)
    }

    pub(crate) fn read<T: Pod>(&mut self) -> Result<T> {
        self.take(size_of::<T>() as u64).map(bytemuck::pod_read_unaligned)
    }
}
