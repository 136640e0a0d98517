//! Writes files beside their places, and moves them there once all are complete.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

/// These name a descriptor that the caller holds open, which a new file would not reach.
const DESCRIPTORS: [&str; 4] = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"];

/// Unfinished files by their real paths. Dropping it leaves the old ones as they were.
#[derive(Default)]
pub struct Staging(BTreeMap<PathBuf, Draft>);

enum Draft {
    Beside(NamedTempFile),
    /// A pipe or a device, which cannot be replaced.
    Direct(File),
}

impl Staging {
    /// Where to write the contents of `path`, or the rest of them if `appends`.
    pub fn open(&mut self, path: &Path, appends: bool) -> io::Result<&File> {
        let is_direct = DESCRIPTORS.iter().any(|prefix| path.starts_with(prefix))
            || fs::metadata(path).is_ok_and(|metadata| !metadata.is_file());
        let path = if is_direct { path.into() } else { real_path(path)? };
        let draft = match self.0.entry(path) {
            Entry::Occupied(entry) if appends || is_direct => entry.into_mut(),
            entry => {
                let draft = match is_direct {
                    true => Draft::Direct(File::options().append(true).open(entry.key())?),
                    false => Draft::Beside(start_beside(entry.key(), appends)?),
                };
                entry.insert_entry(draft).into_mut()
            }
        };
        Ok(match draft {
            Draft::Beside(file) => file.as_file(),
            Draft::Direct(file) => file,
        })
    }

    pub fn commit(self) -> Result<()> {
        let failed = |path: &Path| format!("cannot write {}", path.display());
        let mut complete = Vec::new();
        for (path, draft) in self.0 {
            if let Draft::Beside(file) = draft {
                // Some file systems report a full disk only here.
                file.as_file().sync_data().with_context(|| failed(&path))?;
                complete.push((file, path));
            }
        }
        complete.into_iter().try_for_each(|(file, path)| {
            file.persist(&path).map(drop).map_err(|e| e.error).with_context(|| failed(&path))
        })
    }
}

/// Follows links, even to a file that does not exist yet, so that they are kept.
fn real_path(path: &Path) -> io::Result<PathBuf> {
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

fn start_beside(path: &Path, keeps_contents: bool) -> io::Result<NamedTempFile> {
    let mut draft = tempfile::Builder::new()
        .prefix(".trunnion-")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(path.parent().unwrap_or(path))?;
    // Opened for writing too, so that a read-only file is refused.
    match File::options().read(keeps_contents).write(true).open(path) {
        Ok(mut old) => {
            draft.as_file().set_permissions(old.metadata()?.permissions())?;
            if keeps_contents {
                io::copy(&mut old, draft.as_file_mut())?;
            }
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        Err(error) => return Err(error),
    }
    Ok(draft)
}
