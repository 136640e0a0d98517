//! Appends to files in place, while other runs may be appending to the same files.
//!
//! A run holds the lock of every file until it has written to all of them. As a result, a run's
//! records are adjacent, all files list the runs in the same order, and a failed run can remove its
//! records by truncating the files.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::Path;

use anyhow::{Context, Result};
use trunnion::Bytes;

use crate::overwrite::file_id;
use crate::staging::{cannot_write, write_parts};

/// Locked files that have been appended to. Dropping this value undoes the appends.
pub struct Appends<'a>(Vec<Target<'a>>);

struct Target<'a> {
    path: &'a Path,
    parts: Vec<Bytes>,
    file: File,
    file_id: (u64, u64),
    /// Whether this run created the file.
    is_new: bool,
    /// The file's length before this run appended to it.
    start: u64,
    /// How many bytes this run has appended so far.
    written: u64,
}

impl<'a> Appends<'a> {
    pub fn write(additions: &[(&'a Path, &[Bytes])]) -> Result<Self> {
        let mut appends = loop {
            let appends = Self::lock(additions)?;
            // While this run waited for a lock, another run may have replaced one of the files, or
            // removed an empty one. The lock is then on a stale file, so open the paths again.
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
            // Two paths may be hard links to one file, and locking that file twice would deadlock.
            match targets.iter_mut().find(|earlier| earlier.file_id == target.file_id) {
                Some(earlier) => earlier.parts.extend_from_slice(parts),
                None => targets.push(target),
            }
        }
        // Every run locks files in the same order, which prevents deadlocks between runs.
        targets.sort_by_key(|target| target.file_id);
        for Target { file, path, .. } in &targets {
            match file.lock() {
                // Some network file systems have no locks. Append mode still applies there.
                Err(error) if is_unsupported(&error) => {}
                locked => locked.with_context(|| format!("cannot lock {}", path.display()))?,
            }
        }
        Ok(Self(targets))
    }

    /// Makes the appends permanent, and releases the locks.
    pub fn commit(mut self) {
        for target in &mut self.0 {
            target.is_new = false;
            target.written = 0;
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
        let file_id = file_id(&file.metadata()?);
        Ok(Self { path, parts: parts.into(), file, file_id, is_new, start: 0, written: 0 })
    }

    fn is_at_its_path(&self) -> bool {
        fs::metadata(self.path).is_ok_and(|file| file_id(&file) == self.file_id)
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
    /// Undoes the append. Failures are ignored, so that the error which caused the rollback is the
    /// one that is reported.
    fn drop(&mut self) {
        // A different length means that a process without the lock has also appended, and
        // truncating would destroy its bytes.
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
