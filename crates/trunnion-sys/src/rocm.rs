//! Finds ROCm's libraries, whose installers put them outside the system's search path.
//! `docs/drivers/hip.md` lists the order of the search.

use std::env;
use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr;

use crate::LoadError;
use crate::table::{self, Find};

/// Returns what `fill` makes of the first library that it accepts, among those with one of `names`.
/// That library is never unloaded.
///
/// # Safety
///
/// The initializers and finalizers of each library with one of these names must be sound to run.
pub(crate) unsafe fn load<T>(
    names: &[&str],
    fill: impl Fn(Find<'_>) -> Result<T, LoadError>,
) -> Result<T, LoadError> {
    let files_in = |directories: Vec<PathBuf>| {
        let files = directories.into_iter().flat_map(|it| names.iter().map(move |n| it.join(n)));
        files.filter(|file| file.exists())
    };
    // Two ROCm releases in one process could not share memory or streams.
    let loaded = names.iter().filter(|name| table::is_loaded(name)).map(PathBuf::from);
    let candidates = loaded
        .chain(files_in(directories_from_environment()))
        // For a bare name, the dynamic loader searches the system's directories.
        .chain(names.iter().map(PathBuf::from))
        .chain(files_in(default_directories(Path::new("/opt"))));
    let mut reasons = Vec::new();
    for candidate in candidates {
        // SAFETY: `candidate` is one of `names`, or a path to a library of that name, for which the
        // caller guarantees soundness.
        match unsafe { table::open_if_fit(&candidate, &fill) } {
            Ok(table) => return Ok(table),
            Err(error @ LoadError::Symbol(_)) => {
                reasons.push(format!("{} is too old: {error}", candidate.display()));
            }
            Err(error) => reasons.push(error.to_string()),
        }
    }
    reasons.dedup();
    reasons.push("if ROCm is installed elsewhere, set ROCM_PATH".into());
    Err(LoadError::Library(reasons.join("; ")))
}

/// The directories that the user has chosen, directly or by choosing a Python environment.
fn directories_from_environment() -> Vec<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let mut directories: Vec<_> = variable("ROCM_PATH").iter().flat_map(|it| libs(it)).collect();
    directories.extend(variable("LD_LIBRARY_PATH").iter().flat_map(env::split_paths));

    let pythons = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(variable);
    let pythons = pythons.flat_map(|prefix| newest_first(&prefix.join("lib"), "python"));
    let packages = own_packages().into_iter().chain(pythons.map(|it| it.join("site-packages")));
    directories.extend(packages.map(|it| it.join("_rocm_sdk_core/lib")));
    directories
}

/// The directories of AMD's system packages. `rocm` is absent after some minimal installations.
fn default_directories(opt: &Path) -> Vec<PathBuf> {
    let roots = [opt.join("rocm")].into_iter().chain(newest_first(opt, "rocm-"));
    roots.flat_map(|root| libs(&root)).collect()
}

/// The directories in which an installation may have its libraries.
fn libs(root: &Path) -> Vec<PathBuf> {
    let prefixes = [root.into(), root.join("core")].into_iter().chain(newest_first(root, "core-"));
    prefixes.map(|prefix| prefix.join("lib")).collect()
}

/// The entries of `parent` whose names are `prefix` and a version, such as `core-7.14`.
fn newest_first(parent: &Path, prefix: &str) -> Vec<PathBuf> {
    let with_version = |path: PathBuf| {
        let version = path.file_name()?.to_str()?.strip_prefix(prefix)?;
        // A free-threaded Python's directory is named like `python3.14t`.
        let numbers = version.trim_end_matches('t').split('.').map(|it| it.parse().ok());
        Some((numbers.collect::<Option<Vec<u32>>>()?, path))
    };
    let entries = parent.read_dir().into_iter().flatten().flatten();
    let mut found: Vec<_> = entries.filter_map(|entry| with_version(entry.path())).collect();
    found.sort();
    found.into_iter().rev().map(|(_, path)| path).collect()
}

/// The directory of Python packages that this code was loaded from, if it is part of a wheel. That
/// environment need not be activated.
fn own_packages() -> Option<PathBuf> {
    unsafe extern "C" {
        /// The result is a `Dl_info`, whose first field is the file's name.
        fn dladdr(address: *const c_void, info: *mut [*const c_char; 4]) -> c_int;
    }
    let mut info = [ptr::null(); 4];
    // SAFETY: the call writes four pointers. The first is null, or a C string that is valid while
    // this code is loaded.
    let file = unsafe {
        let is_found = dladdr(own_packages as *const c_void, &mut info) != 0 && !info[0].is_null();
        is_found.then(|| CStr::from_ptr(info[0]))?
    };
    let mut directories = Path::new(OsStr::from_bytes(file.to_bytes())).ancestors();
    let packages =
        directories.find(|it| it.ends_with("site-packages") || it.ends_with("dist-packages"));
    packages.map(Into::into)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_installation_comes_before_versioned_ones() {
        let opt = trunnion_testkit::temp_dir();
        let expected = [
            "rocm/lib",
            "rocm/core/lib",
            "rocm/core-10.0/lib",
            "rocm/core-7.14/lib",
            "rocm-7.2.4/lib",
            "rocm-6.4.3/lib",
        ];
        for directory in expected.iter().chain(&["rocm-backup/lib", "rocm/core-/lib"]) {
            std::fs::create_dir_all(opt.path().join(directory)).unwrap();
        }
        let mut found = default_directories(opt.path());
        found.retain(|directory| directory.exists());
        assert_eq!(found, expected.map(|directory| opt.path().join(directory)));
    }
}
