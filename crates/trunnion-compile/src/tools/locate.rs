//! Finds the native program behind the Python wrapper script that pip installs for each IREE tool.
//!
//! The script only starts the native program, but spends about half a second importing its package.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

/// The wrapper scripts that pip generates are a few hundred bytes long.
const MAX_SCRIPT_LEN: u64 = 4096;

/// Returns the path to run for one of IREE's programs, which is in `directory` if given, and
/// otherwise on `PATH`.
pub(super) fn program(directory: Option<&Path>, name: &str) -> PathBuf {
    let script = match directory {
        Some(directory) => Some(directory.join(name)),
        None => env::var_os("PATH").and_then(|path| {
            env::split_paths(&path)
                .map(|directory| directory.join(name))
                .find(|file| file.metadata().is_ok_and(|it| it.is_file() && it.mode() & 0o111 != 0))
        }),
    };
    let native = script.as_ref().and_then(|script| native_behind(script, name));
    native.or(script).unwrap_or_else(|| name.into())
}

/// Returns `None` unless it is certain which program the script would start.
fn native_behind(script: &Path, name: &str) -> Option<PathBuf> {
    let script = script.canonicalize().ok()?;
    let is_pip_script = script.metadata().ok()?.len() <= MAX_SCRIPT_LEN
        && fs::read_to_string(&script).ok()?.contains("from iree.compiler.tools.scripts.");
    // Either variable can make the script start another installation's program.
    let is_redirected = env::var_os("IREE_TOOL_PATH").is_some()
        || env::var_os("PYTHONPATH")
            .is_some_and(|path| env::split_paths(&path).any(|it| it.join("iree").is_dir()));
    if !is_pip_script || is_redirected {
        return None;
    }
    let libraries = fs::read_dir(script.parent()?.parent()?.join("lib")).ok()?.flatten();
    let mut candidates: Vec<_> = libraries
        .flat_map(|python| ["site-packages", "dist-packages"].map(|it| python.path().join(it)))
        .filter_map(|it| it.join("iree/compiler/_mlir_libs").join(name).canonicalize().ok())
        .collect();
    candidates.sort();
    candidates.dedup();
    candidates.pop().filter(|_| candidates.is_empty())
}
