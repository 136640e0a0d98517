//! Finds the native program behind the Python script that pip installs under its name.
//!
//! The script only starts that program, but importing its package takes about half a second.

use std::path::{Path, PathBuf};
use std::{env, fs};

/// A script of pip's is a few hundred bytes long.
const MAX_SCRIPT_LEN: u64 = 4096;

/// The path to run for one of IREE's programs, which is in `folder` or else on `PATH`.
pub(super) fn program(folder: Option<&Path>, name: &str) -> PathBuf {
    let script = match folder {
        Some(folder) => Some(folder.join(name)),
        None => env::var_os("PATH").and_then(|path| {
            env::split_paths(&path).map(|folder| folder.join(name)).find(|file| file.is_file())
        }),
    };
    let native = script.and_then(|script| native_behind(&script, name));
    native.unwrap_or_else(|| folder.unwrap_or(Path::new("")).join(name))
}

/// Returns `None` unless it is certain which program the script would start.
fn native_behind(script: &Path, name: &str) -> Option<PathBuf> {
    let script = script.canonicalize().ok()?;
    let is_pips = script.metadata().ok()?.len() <= MAX_SCRIPT_LEN
        && fs::read_to_string(&script).ok()?.contains("from iree.compiler.tools.scripts.");
    // Either variable can make the script start another installation's program.
    let is_redirected = env::var_os("IREE_TOOL_PATH").is_some()
        || env::var_os("PYTHONPATH")
            .is_some_and(|path| env::split_paths(&path).any(|it| it.join("iree").is_dir()));
    if !is_pips || is_redirected {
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
