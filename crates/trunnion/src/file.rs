//! Files as bytes.

use std::fs::File;
use std::io;
use std::path::Path;

use bytes::Bytes;
use memmap2::{Advice, MmapOptions};
use trunnion_formats::stream::{self, Expected};
use trunnion_hal::error;

use crate::Result;

/// Maps a file, or reads it if it cannot be mapped, as a pipe cannot.
///
/// The mapping is copy-on-write, because the compiler emits some kernels that write to a constant,
/// as when one behind an optimisation barrier is updated.
///
/// # Safety
///
/// The file must not change while the bytes are alive.
pub(crate) unsafe fn map(path: &Path, expected: Expected) -> Result<Bytes> {
    let open = || -> io::Result<Bytes> {
        let file = File::open(path)?;
        // SAFETY: the caller promises that the file does not change.
        match unsafe { MmapOptions::new().no_reserve_swap().map_copy(&file) } {
            Ok(mapping) if !mapping.is_empty() => {
                // Kernels stream through weights faster in large pages. Not every system has them.
                let _ = mapping.advise(Advice::HugePage);
                Ok(Bytes::from_owner(mapping))
            }
            _ => Ok(stream::read(file, expected)?.into()),
        }
    };
    open().map_err(|cause| error!(Io, "cannot read {}: {cause}", path.display()))
}
