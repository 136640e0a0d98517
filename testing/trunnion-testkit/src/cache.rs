//! The cache outside the checkout, shared by every test process.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

/// The directory in the environment variable `name`, unless the variable is unset or empty.
pub fn dir_from_env(name: &str) -> Option<PathBuf> {
    std::path::absolute(std::env::var_os(name)?).ok()
}

/// The directory of prebuilt tools and modules, if the tests are running from a pack.
pub fn prebuilt() -> Option<PathBuf> {
    dir_from_env("TRUNNION_PREBUILT")
}

pub fn root() -> Result<PathBuf, String> {
    let home = || Some(dir_from_env("HOME")?.join(".cache"));
    let base = dir_from_env("XDG_CACHE_HOME").or_else(home);
    Ok(base
        .ok_or("cannot locate the cache directory: set HOME or XDG_CACHE_HOME")?
        .join("trunnion"))
}

/// A hash of `parts`, for use in a file name. It is the same on every machine.
pub fn key<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    let mut hash = sha1_smol::Sha1::new();
    for part in parts {
        hash.update(&(part.len() as u64).to_le_bytes());
        hash.update(part.as_bytes());
    }
    hash.digest().to_string()[..20].to_owned()
}

/// Calls `fill` to populate `directory`, unless an earlier call has completed it.
///
/// The directory is built in place, because virtual environments and flagfiles contain their own
/// paths. A marker file, written last, distinguishes a complete directory from an interrupted one.
pub fn fill_once(
    directory: &Path,
    fill: impl FnOnce() -> Result<(), String>,
) -> Result<(), String> {
    let marker = directory.join(".complete");
    if marker.exists() {
        return Ok(());
    }
    fs::create_dir_all(directory.parent().unwrap_or(directory)).map_err(at(directory))?;
    let lock = File::create(directory.with_added_extension("lock")).map_err(at(directory))?;
    lock.lock().map_err(at(directory))?;
    if marker.exists() {
        return Ok(());
    }
    if directory.exists() {
        fs::remove_dir_all(directory).map_err(at(directory))?;
    }
    fs::create_dir(directory).map_err(at(directory))?;
    fill()?;
    fs::write(&marker, "").map_err(at(&marker))
}

/// Calls `write` with a temporary path and renames that to `file`, so that no reader sees a
/// partly written file.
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

/// Returns a function that formats an I/O error with the `path` at which it happened.
pub fn at(path: &Path) -> impl Fn(io::Error) -> String {
    move |error| format!("{}: {error}", path.display())
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use super::*;

    #[test]
    fn a_key_depends_on_the_boundaries_between_parts() {
        assert_ne!(key(["ab", "c"]), key(["a", "bc"]));
    }

    #[test]
    fn an_incomplete_directory_is_rebuilt_from_scratch() {
        let scratch = crate::temp_dir();
        let directory = scratch.path().join("venv");
        let interrupted = fill_once(&directory, || {
            fs::write(directory.join("half"), "").unwrap();
            Err("interrupted".into())
        });
        assert_eq!(interrupted, Err("interrupted".into()));
        fill_once(&directory, || fs::write(directory.join("whole"), "").map_err(at(&directory)))
            .unwrap();
        assert!(directory.join("whole").exists() && !directory.join("half").exists());
    }

    #[test]
    fn racing_callers_build_once() {
        let scratch = crate::temp_dir();
        let directory = scratch.path().join("venv");
        let builds = AtomicUsize::new(0);
        let build = || {
            builds.fetch_add(1, Relaxed);
            Ok(())
        };
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| fill_once(&directory, build).unwrap());
            }
        });
        assert_eq!(builds.into_inner(), 1);
    }
}
