//! Replaces a file's contents by renaming a temporary file over it, or by writing in place where
//! renaming is impossible.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::NamedTempFile;
use trunnion::Bytes;

use crate::interrupt::defer_every_termination;
use crate::staging::write_parts;

/// A file's new contents, ready to replace the old contents.
pub struct Replacement<'a> {
    path: &'a Path,
    parts: &'a [Bytes],
    /// `None` if the file exists but no temporary file can be created in its directory.
    temporary: Option<NamedTempFile>,
}

/// Fails if `path` is a read-only file, or cannot be created.
pub fn check_writable(path: &Path, appends: bool) -> io::Result<()> {
    match File::options().write(true).append(appends).open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            defer_every_termination(|_| temporary_beside(path).map(drop))
        }
        opened => opened.map(drop),
    }
}

fn temporary_beside(path: &Path) -> io::Result<NamedTempFile> {
    tempfile::Builder::new()
        .prefix(".trunnion-")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(path.parent().unwrap_or(path))
}

/// Whether a file may still be writable after this failure to create or rename its replacement. A
/// bind-mounted file cannot be renamed over, and its directory is often read-only.
fn allows_writing_in_place(error: &io::Error) -> bool {
    use ErrorKind::{CrossesDevices, PermissionDenied, ReadOnlyFilesystem, ResourceBusy};
    matches!(error.kind(), ResourceBusy | CrossesDevices | PermissionDenied | ReadOnlyFilesystem)
}

impl<'a> Replacement<'a> {
    /// Writes the new contents to a temporary file. The file at `path` does not change yet.
    pub fn prepare(path: &'a Path, parts: &'a [Bytes]) -> io::Result<Self> {
        let old = fs::metadata(path).ok();
        let temporary = match temporary_beside(path) {
            Err(error) if old.is_some() && allows_writing_in_place(&error) => None,
            created => Some(created?),
        };
        if let Some(file) = temporary.as_ref().map(NamedTempFile::as_file) {
            old.map_or(Ok(()), |old| file.set_permissions(old.permissions()))?;
            write_parts(file, parts, &mut 0)?;
            // Some file systems report a full disk only here.
            file.sync_data()?;
        }
        Ok(Self { path, parts, temporary })
    }

    pub fn finish(self) -> io::Result<()> {
        if let Some(temporary) = self.temporary {
            match temporary.persist(self.path).map_err(|failure| failure.error) {
                Err(error) if allows_writing_in_place(&error) => {}
                renamed => return renamed.map(drop),
            }
        }
        let file = File::options().write(true).open(self.path)?;
        let len = self.parts.iter().map(|part| part.len() as u64).sum();
        reserve(&file, len)?;
        write_parts(&file, self.parts, &mut 0)?;
        file.set_len(len)?;
        file.sync_data()
    }
}

/// Preallocates `len` bytes, to detect a full disk before the old contents are overwritten. Does
/// nothing on a file system without `fallocate`.
fn reserve(file: &File, len: u64) -> io::Result<()> {
    // SAFETY: `file` keeps the descriptor open, and `fallocate` takes no pointers.
    let status =
        unsafe { libc::fallocate(file.as_raw_fd(), libc::FALLOC_FL_KEEP_SIZE, 0, len as _) };
    let error = io::Error::last_os_error();
    let is_full = matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded);
    if status != 0 && is_full { Err(error) } else { Ok(()) }
}
