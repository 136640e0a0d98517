//! The cache outside the tree, shared by every test process.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

/// The folder that the variable `name` gives, unless it is unset or empty.
pub fn folder_from_env(name: &str) -> Option<PathBuf> {
    std::path::absolute(std::env::var_os(name)?).ok()
}

/// The folder that stands in for the tools on a machine that cannot install them.
pub fn prebuilt() -> Option<PathBuf> {
    folder_from_env("TRUNNION_PREBUILT")
}

pub fn root() -> Result<PathBuf, String> {
    let home = || Some(folder_from_env("HOME")?.join(".cache"));
    let base = folder_from_env("XDG_CACHE_HOME").or_else(home);
    Ok(base.ok_or("no place for a cache: set HOME or XDG_CACHE_HOME")?.join("trunnion"))
}

/// A name that is the same on every machine for the same `parts`.
pub fn key<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    let mut hash = sha1_smol::Sha1::new();
    for part in parts {
        hash.update(&(part.len() as u64).to_le_bytes());
        hash.update(part.as_bytes());
    }
    hash.digest().to_string()[..20].to_owned()
}

/// Has `fill` build `folder`, unless an earlier call ran to its end.
///
/// The folder is built in place, as virtual environments and flagfiles hold their own paths. A
/// mark written last tells a whole folder from one whose builder was interrupted.
pub fn fill_once(folder: &Path, fill: impl FnOnce() -> Result<(), String>) -> Result<(), String> {
    let mark = folder.join(".complete");
    if mark.exists() {
        return Ok(());
    }
    fs::create_dir_all(folder.parent().unwrap_or(folder)).map_err(at(folder))?;
    let lock = File::create(folder.with_added_extension("lock")).map_err(at(folder))?;
    lock.lock().map_err(at(folder))?;
    if mark.exists() {
        return Ok(());
    }
    if folder.exists() {
        fs::remove_dir_all(folder).map_err(at(folder))?;
    }
    fs::create_dir(folder).map_err(at(folder))?;
    fill()?;
    fs::write(&mark, "").map_err(at(&mark))
}

/// Has `write` make `file` under another name, so that no reader sees a part of it.
pub fn write_atomically(
    file: &Path,
    write: impl FnOnce(&Path) -> Result<(), String>,
) -> Result<(), String> {
    let parent = file.parent().unwrap_or(file);
    fs::create_dir_all(parent).map_err(at(parent))?;
    let scratch = tempfile::tempdir_in(parent).map_err(at(parent))?;
    let draft = scratch.path().join("draft");
    write(&draft)?;
    fs::rename(&draft, file).map_err(at(file))
}

/// Names `path` in an I/O error.
pub fn at(path: &Path) -> impl Fn(io::Error) -> String {
    move |error| format!("{}: {error}", path.display())
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use super::*;

    #[test]
    fn a_key_tells_where_parts_end() {
        assert_ne!(key(["ab", "c"]), key(["a", "bc"]));
    }

    #[test]
    fn an_unfinished_folder_is_built_again_from_nothing() {
        let scratch = crate::temp_dir();
        let folder = scratch.path().join("venv");
        let interrupted = fill_once(&folder, || {
            fs::write(folder.join("half"), "").unwrap();
            Err("interrupted".into())
        });
        assert_eq!(interrupted, Err("interrupted".into()));
        fill_once(&folder, || fs::write(folder.join("whole"), "").map_err(at(&folder))).unwrap();
        assert!(folder.join("whole").exists() && !folder.join("half").exists());
    }

    #[test]
    fn racing_callers_build_once() {
        let scratch = crate::temp_dir();
        let folder = scratch.path().join("venv");
        let builds = AtomicUsize::new(0);
        let build = || {
            builds.fetch_add(1, Relaxed);
            Ok(())
        };
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| fill_once(&folder, build).unwrap());
            }
        });
        assert_eq!(builds.into_inner(), 1);
    }
}
