//! Finds ROCm's libraries, whose installer puts them outside the system's search path.

use std::path::Path;

use crate::{LoadError, Symbol, table};

/// Opens the first of `names` that the process has already loaded. Otherwise, tries each name on
/// the system's search path, and then under `$ROCM_PATH` or `/opt/rocm`.
///
/// # Safety
///
/// The initializers of the library of each name must be sound to run.
pub(crate) unsafe fn open(names: &[&str]) -> Result<impl Fn(&str) -> Option<Symbol>, LoadError> {
    let root = std::env::var("ROCM_PATH").ok().filter(|root| !root.is_empty());
    let root = root.as_deref().unwrap_or("/opt/rocm");
    let installed = names.iter().map(|name| format!("{root}/lib/{name}"));
    // Two ROCm releases in one process could not share memory or streams.
    let loaded = names.iter().filter(|name| table::is_loaded(name));
    let candidates = (loaded.chain(names).map(ToString::to_string))
        .chain(installed.filter(|path| Path::new(path).exists()));
    let mut reasons = Vec::new();
    for candidate in candidates {
        // SAFETY: `candidate` is one of `names`, or a path to a library of that name, and the
        // caller guarantees that those libraries' initializers are sound.
        match unsafe { table::open(&candidate) } {
            Ok(find) => return Ok(find),
            Err(error) => reasons.push(error.to_string()),
        }
    }
    Err(LoadError::Library(reasons.join("; ")))
}
