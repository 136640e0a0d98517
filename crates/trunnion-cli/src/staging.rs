//! Collects a command's output files, and then writes either all of them or none.
//!
//! Contents stay in memory until [`Staging::commit`], which defers terminating signals until it has
//! either finished or rolled back.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::{self, File};
use std::io::{self, IoSlice, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result, ensure};
use trunnion::Bytes;

use crate::append::Appends;
use crate::interrupt::defer_every_termination;
use crate::replace::{self, Replacement};

/// Paths under these prefixes name an open file descriptor. Replacing such a file would disconnect
/// the output from the descriptor, so the file is written directly.
const DESCRIPTORS: [&str; 4] = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"];

/// Pending outputs, keyed by canonical path. Dropping this value leaves regular files unchanged.
#[derive(Default)]
pub struct Staging(BTreeMap<PathBuf, StagedFile>);

enum StagedFile {
    Replace(Vec<Bytes>),
    Append(Vec<Bytes>),
    /// A pipe, device or descriptor, which is written immediately.
    Direct(File),
}

/// Appends to the staged contents of one file.
pub struct StagedWriter<'a>(&'a mut StagedFile);

impl Staging {
    /// Returns a writer that replaces the contents of `path`, or extends them if `appends` is true.
    /// Fails if the file is not writable.
    pub fn open(&mut self, path: &Path, appends: bool) -> io::Result<StagedWriter<'_>> {
        let is_direct = is_direct(path);
        let path = if is_direct { path.into() } else { real_path(path)? };
        Ok(StagedWriter(match self.0.entry(path) {
            Entry::Occupied(entry) if appends || is_direct => entry.into_mut(),
            entry => {
                let staged = if is_direct {
                    StagedFile::Direct(File::options().append(true).open(entry.key())?)
                } else {
                    replace::check_writable(entry.key(), appends)?;
                    if appends {
                        StagedFile::Append(Vec::new())
                    } else {
                        StagedFile::Replace(Vec::new())
                    }
                };
                entry.insert_entry(staged).into_mut()
            }
        }))
    }

    pub fn commit(self) -> Result<()> {
        defer_every_termination(|is_interrupted| self.write_files(&is_interrupted))
    }

    fn write_files(&self, is_interrupted: &AtomicBool) -> Result<()> {
        let check_signals = || {
            ensure!(!is_interrupted.load(Relaxed), "interrupted by a signal; no file was changed");
            Ok(())
        };
        let mut replacements = Vec::new();
        let mut additions = Vec::new();
        for (path, staged) in &self.0 {
            match staged {
                StagedFile::Replace(parts) => {
                    let replacement = Replacement::prepare(path, parts);
                    replacements.push((path, replacement.with_context(|| cannot_write(path))?));
                }
                StagedFile::Append(parts) => additions.push((path.as_path(), parts.as_slice())),
                StagedFile::Direct(_) => {}
            }
            check_signals()?;
        }
        // Appends go first, because they can be rolled back and replacements cannot.
        let appends = Appends::write(&additions)?;
        check_signals()?;
        for (path, replacement) in replacements {
            replacement.finish().with_context(|| cannot_write(path))?;
        }
        appends.commit();
        Ok(())
    }
}

impl StagedWriter<'_> {
    /// Adds `parts` without copying them.
    pub fn push(&mut self, parts: &[Bytes]) -> io::Result<()> {
        match self.0 {
            StagedFile::Replace(all) | StagedFile::Append(all) => all.extend_from_slice(parts),
            StagedFile::Direct(file) => write_parts(file, parts, &mut 0)?,
        }
        Ok(())
    }
}

impl Write for StagedWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut copy = Vec::new();
        copy.try_reserve_exact(bytes.len())?;
        copy.extend_from_slice(bytes);
        self.push(&[copy.into()]).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Whether `path` is a pipe, a device or a descriptor, which is written and never replaced.
pub fn is_direct(path: &Path) -> bool {
    DESCRIPTORS.iter().any(|prefix| path.starts_with(prefix))
        || fs::metadata(path).is_ok_and(|metadata| !metadata.is_file())
}

pub fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// Writes `parts` in one system call where possible, so that an array's header and data stay
/// adjacent even if another process appends without the lock. `written` counts the bytes written,
/// including those before a failure.
pub fn write_parts(mut file: &File, parts: &[Bytes], written: &mut u64) -> io::Result<()> {
    let mut slices: Vec<_> =
        parts.iter().filter(|part| !part.is_empty()).map(|part| IoSlice::new(part)).collect();
    let mut rest = &mut slices[..];
    while !rest.is_empty() {
        let len = match file.write_vectored(rest) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            outcome => outcome?,
        };
        *written += len as u64;
        IoSlice::advance_slices(&mut rest, len);
    }
    Ok(())
}

/// Like [`fs::canonicalize`], but the file need not exist yet. Writing to the resolved path
/// preserves symbolic links, including dangling ones.
pub fn real_path(path: &Path) -> io::Result<PathBuf> {
    match fs::canonicalize(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let path = std::path::absolute(path)?;
            let (Some(directory), Some(name)) = (path.parent(), path.file_name()) else {
                return Err(error);
            };
            match fs::read_link(&path) {
                Ok(target) => real_path(&directory.join(target)),
                Err(_) => Ok(fs::canonicalize(directory)?.join(name)),
            }
        }
        found => found,
    }
}
