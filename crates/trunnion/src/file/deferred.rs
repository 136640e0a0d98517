//! Weights files that are indexed first, and read once each weight's destination is known.
//!
//! Reading a whole file up front would hold a GPU's weights in host memory, and copy the misaligned
//! ones twice on the CPU. So the index refers to a *placeholder*: untouched anonymous memory of the
//! file's length. [`copy`](super::copy) turns a range of the placeholder into a read of the file.
//! Unlike a mapping of the file, a placeholder cannot raise SIGBUS.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use memmap2::MmapOptions;
use trunnion_formats::parameters::Index;
use trunnion_formats::stream::Expected;

use super::read::{Version, read_open};
use super::{MIN_OPEN_LEN, Mapped, OpenFile, Pages, cannot_read, unregister};
use crate::Result;

/// A quarter of the usual file descriptor limit, and above the shard count of the largest models.
const MAX_OPEN_FILES: usize = 256;

pub(crate) enum Weights {
    Deferred(Deferred),
    /// A file that was read at once, because it is a pipe, is small, or could not be kept open.
    Read(Pages),
}

impl Weights {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).map_err(|cause| cannot_read(path, cause))?;
        let read_now = |file: &File| read_open(file, path, Expected::Parameters).map(Self::Read);
        let Some(version) = Version::of(&file).filter(|it| it.len >= MIN_OPEN_LEN) else {
            return read_now(&file);
        };
        let Ok(placeholder) = MmapOptions::new().len(version.len).no_reserve_swap().map_anon()
        else {
            tracing::debug!("reading all of {} now: no address space is free", path.display());
            return read_now(&file);
        };
        let open = OpenFile::new(placeholder, file);
        if !open.register(MAX_OPEN_FILES) {
            tracing::debug!("reading all of {} now: too many files are open", path.display());
            return read_now(&open.file);
        }
        Ok(Self::Deferred(Deferred { open, path: path.into(), version }))
    }
}

/// An open weights file. Dropping it closes the file.
pub(crate) struct Deferred {
    open: Arc<OpenFile>,
    path: PathBuf,
    version: Version,
}

impl Deferred {
    /// Reads the file's index. Each entry's data is a range of the placeholder, so the data must be
    /// read only through [`copy`](super::copy), followed by a call to [`check`](Self::check).
    pub(crate) fn index(&self) -> Result<Index> {
        let placeholder = Bytes::from_owner(Mapped(self.open.mapping.clone()));
        let read_head = |len| Ok(self.version.read(&self.open.file, &self.path, len)?.bytes());
        Index::read(&placeholder, read_head)
    }

    /// Fails unless every copy so far read the version of the file that was opened.
    pub(crate) fn check(&self) -> Result<()> {
        self.version.check(&self.open.file, &self.path, self.open.failure.get())
    }
}

impl Drop for Deferred {
    fn drop(&mut self) {
        unregister(&self.open.mapping);
    }
}
