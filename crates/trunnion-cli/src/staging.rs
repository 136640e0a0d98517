//! Collects what a command writes to files, and then changes all of them or none.
//!
//! Contents wait in memory, so nothing is on disk until [`Staging::commit`]. That holds back the
//! signals which end a process until it has finished, or undone its work.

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

/// These name a descriptor that the caller holds open, which a new file would not reach.
const DESCRIPTORS: [&str; 4] = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"];

/// Unwritten files by their real paths. Dropping it leaves the old ones as they were.
#[derive(Default)]
pub struct Staging(BTreeMap<PathBuf, Draft>);

enum Draft {
    Replace(Vec<Bytes>),
    Append(Vec<Bytes>),
    /// A pipe or a device, which is written at once.
    Direct(File),
}

/// Adds to the contents of one file.
pub struct DraftWriter<'a>(&'a mut Draft);

impl Staging {
    /// Where to write the contents of `path`, or the rest of them if `appends`. Fails if the file
    /// cannot be written.
    pub fn open(&mut self, path: &Path, appends: bool) -> io::Result<DraftWriter<'_>> {
        let is_direct = is_direct(path);
        let path = if is_direct { path.into() } else { real_path(path)? };
        Ok(DraftWriter(match self.0.entry(path) {
            Entry::Occupied(entry) if appends || is_direct => entry.into_mut(),
            entry => {
                let draft = if is_direct {
                    Draft::Direct(File::options().append(true).open(entry.key())?)
                } else {
                    replace::check_writable(entry.key(), appends)?;
                    if appends { Draft::Append(Vec::new()) } else { Draft::Replace(Vec::new()) }
                };
                entry.insert_entry(draft).into_mut()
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
        let (mut replacements, mut additions) = (Vec::new(), Vec::new());
        for (path, draft) in &self.0 {
            match draft {
                Draft::Replace(parts) => {
                    let replacement = Replacement::prepare(path, parts);
                    replacements.push((path, replacement.with_context(|| cannot_write(path))?));
                }
                Draft::Append(parts) => additions.push((path.as_path(), parts.as_slice())),
                Draft::Direct(_) => {}
            }
            check_signals()?;
        }
        // An append can be undone, and a replacement cannot.
        let appends = Appends::write(&additions)?;
        check_signals()?;
        for (path, replacement) in replacements {
            replacement.finish().with_context(|| cannot_write(path))?;
        }
        appends.keep();
        Ok(())
    }
}

impl DraftWriter<'_> {
    /// Adds `parts` without copying them.
    pub fn push(&mut self, parts: &[Bytes]) -> io::Result<()> {
        match self.0 {
            Draft::Replace(all) | Draft::Append(all) => all.extend_from_slice(parts),
            Draft::Direct(file) => write_parts(file, parts, &mut 0)?,
        }
        Ok(())
    }
}

impl Write for DraftWriter<'_> {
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

/// Writes in one system call where possible, so that an array's header and data stay together even
/// beside a writer that takes no lock. Adds to `written` as it goes.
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

/// Follows links, even to a file that does not exist yet, so that they are kept.
pub fn real_path(path: &Path) -> io::Result<PathBuf> {
    match fs::canonicalize(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let path = std::path::absolute(path)?;
            let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
                return Err(error);
            };
            match fs::read_link(&path) {
                Ok(target) => real_path(&folder.join(target)),
                Err(_) => Ok(fs::canonicalize(folder)?.join(name)),
            }
        }
        found => found,
    }
}
