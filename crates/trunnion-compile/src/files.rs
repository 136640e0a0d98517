//! Keeps a compilation's outputs from destroying its inputs, and saves separate weights.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::Result;
use crate::error::error;

/// If `path` is a file that compiling `source` with `flags` reads, or a link to one, returns the
/// name by which that file is read.
pub fn find_input(source: &Path, flags: &[String], path: &Path) -> Result<Option<PathBuf>> {
    let Some(wanted) = regular_file_id(path) else { return Ok(None) };
    let data = external_data(source)?.into_iter().map(|name| source.with_file_name(name));
    let mut inputs = [source.into()].into_iter().chain(named_in(flags)).chain(data);
    Ok(inputs.find(|input| regular_file_id(input) == Some(wanted)))
}

/// Returns each part of a flag that may name an input file, as the end of
/// `--iree-parameter-import=model=weights.irpa` does.
pub fn named_in(flags: &[String]) -> impl Iterator<Item = PathBuf> {
    flags.iter().flat_map(|flag| flag.match_indices('=').map(|(at, _)| flag[at + 1..].into()))
}

/// Returns the device and inode numbers, which are the same for all links to one file.
fn regular_file_id(path: &Path) -> Option<(u64, u64)> {
    fs::metadata(path).ok().filter(Metadata::is_file).map(|file| (file.dev(), file.ino()))
}

/// Returns the external data files of an ONNX model, relative to its directory, by scanning for
/// their `location` entries.
pub fn external_data(source: &Path) -> Result<BTreeSet<PathBuf>> {
    /// How protobuf encodes the key of a tensor's `location` entry, and the tag of its value.
    const KEY: &[u8] = b"\x0a\x08location\x12";
    if !source.is_file() {
        return Ok(BTreeSet::new());
    }
    let model = fs::read(source)
        .map_err(|cause| error!(Io, "cannot read {}: {cause}", source.display()))?;
    let value_at = |at: usize| match model.get(at..)? {
        // The length is a varint. Two bytes are enough for the length of any path.
        [len @ ..0x80, rest @ ..] => rest.get(..usize::from(*len)),
        [low, high, rest @ ..] => rest.get(..usize::from(low & 0x7F) | usize::from(*high) << 7),
        _ => None,
    };
    let keys = model.windows(KEY.len()).enumerate().filter(|(_, window)| *window == KEY);
    let locations = keys.filter_map(|(at, _)| value_at(at + KEY.len()));
    Ok(locations.map(|location| OsStr::from_bytes(location).into()).collect())
}

/// Checks that [`save`] could write to `path`. This leaves no file behind.
pub fn check_writable(path: &Path) -> Result<()> {
    temporary_for(path).map(drop).map_err(|cause| cannot_write(path, &cause))
}

/// Replaces the file at `path` in one step. A failure leaves the old contents, and a model that has
/// mapped the old file keeps its weights.
pub fn save(path: &Path, contents: &[u8]) -> Result<()> {
    let replace = || {
        let (mut temporary, destination) = temporary_for(path)?;
        temporary.write_all(contents)?;
        // Some file systems report a full disk only here.
        temporary.as_file().sync_data()?;
        temporary.persist(destination).map(drop).map_err(|failure| failure.error)
    };
    replace().map_err(|cause| cannot_write(path, &cause))
}

/// Returns a temporary file, and the path to rename it to, which has no symbolic links if the file
/// exists.
fn temporary_for(path: &Path) -> io::Result<(NamedTempFile, PathBuf)> {
    let destination = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let old = fs::metadata(&destination).ok();
    if old.as_ref().is_some_and(|old| !old.is_file() || old.permissions().readonly()) {
        return Err(io::Error::other("it is read-only, or is not a regular file"));
    }
    let temporary = tempfile::Builder::new()
        .prefix(".trunnion-")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(destination.parent().unwrap_or(&destination))?;
    old.map_or(Ok(()), |old| temporary.as_file().set_permissions(old.permissions()))?;
    Ok((temporary, destination))
}

fn cannot_write(path: &Path, cause: &io::Error) -> crate::Error {
    error!(Io, "cannot write {}: {cause}", path.display())
}
