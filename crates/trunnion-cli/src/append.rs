//! Appends to files in place, while other runs may be appending to the same ones.
//!
//! A run holds the lock of every file until it has written to all of them. So its records are
//! adjacent, the files list the runs in the same order, and a failed run can cut its records off.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::Path;

use anyhow::{Context, Result};
use trunnion::Bytes;

use crate::overwrite::identity;
use crate::staging::{cannot_write, write_parts};

/// Locked files that have been appended to. Dropping it undoes the appends.
pub struct Appends<'a>(Vec<Target<'a>>);

struct Target<'a> {
    path: &'a Path,
    parts: Vec<Bytes>,
    file: File,
    identity: (u64, u64),
    /// Whether this run created the file.
    is_new: bool,
    /// The file's length before this run's bytes, and how many of those are written.
    start: u64,
    written: u64,
}

impl<'a> Appends<'a> {
    pub fn write(additions: &[(&'a Path, &[Bytes])]) -> Result<Self> {
        let mut appends = loop {
            let appends = Self::lock(additions)?;
            // While this run waited, another may have replaced a file, or removed an empty one.
            if appends.0.iter().all(Target::is_at_its_path) {
                break appends;
            }
        };
        for target in &mut appends.0 {
            target.write().with_context(|| cannot_write(target.path))?;
        }
        Ok(appends)
    }

    fn lock(additions: &[(&'a Path, &[Bytes])]) -> Result<Self> {
        let mut targets: Vec<Target> = Vec::new();
        for &(path, parts) in additions {
            let target = Target::open(path, parts).with_context(|| cannot_write(path))?;
            // A second lock on a file, through a hard link, would wait for the first for ever.
            match targets.iter_mut().find(|earlier| earlier.identity == target.identity) {
                Some(earlier) => earlier.parts.extend_from_slice(parts),
                None => targets.push(target),
            }
        }
        // Every run locks in the same order, so none can deadlock with another.
        targets.sort_by_key(|target| target.identity);
        for Target { file, path, .. } in &targets {
            match file.lock() {
                // Some network file systems have no locks. The file is in append mode all the same.
                Err(error) if is_unsupported(&error) => {}
                locked => locked.with_context(|| format!("cannot lock {}", path.display()))?,
            }
        }
        Ok(Self(targets))
    }

    pub fn keep(mut self) {
        for target in &mut self.0 {
            (target.is_new, target.written) = (false, 0);
        }
    }
}

fn is_unsupported(error: &io::Error) -> bool {
    error.kind() == ErrorKind::Unsupported || error.raw_os_error() == Some(libc::ENOLCK)
}

impl<'a> Target<'a> {
    fn open(path: &'a Path, parts: &[Bytes]) -> io::Result<Self> {
        let is_new = !path.exists();
        let file = File::options().append(true).create(true).open(path)?;
        let identity = identity(&file.metadata()?);
        Ok(Self { path, parts: parts.into(), file, identity, is_new, start: 0, written: 0 })
    }

    fn is_at_its_path(&self) -> bool {
        fs::metadata(self.path).is_ok_and(|file| identity(&file) == self.identity)
    }

    fn has_len(&self, len: u64) -> bool {
        self.file.metadata().is_ok_and(|file| file.len() == len)
    }

    fn write(&mut self) -> io::Result<()> {
        self.start = self.file.metadata()?.len();
        write_parts(&self.file, &self.parts, &mut self.written)?;
        // Some file systems report a full disk only here.
        self.file.sync_data()
    }
}

impl Drop for Target<'_> {
    /// Failures are ignored, because the error that led here is the one to report.
    fn drop(&mut self) {
        // Any other length means that a writer with no lock has appended too, whose bytes must stay.
        if self.written > 0 && self.has_len(self.start + self.written) {
            let _ = self.file.set_len(self.start);
        }
        if self.is_new
            && !matches!(self.file.try_lock(), Err(TryLockError::WouldBlock))
            && self.has_len(0)
            && self.is_at_its_path()
        {
            let _ = fs::remove_file(self.path);
        }
    }
}
