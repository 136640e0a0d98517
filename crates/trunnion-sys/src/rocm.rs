//! Finds ROCm's libraries, whose installer puts them outside the system's search path.

use std::path::Path;

use crate::{LoadError, Symbol, table};

/// Opens the first of `names` that the program has loaded already. Failing that, it looks on the
/// search path, and then under `$ROCM_PATH` or `/opt/rocm`.
///
/// # Safety
///
/// As for [`table::open`], for each name.
pub(crate) unsafe fn open(names: &[&str]) -> Result<impl Fn(&str) -> Option<Symbol>, LoadError> {
    let home = std::env::var("ROCM_PATH").ok().filter(|home| !home.is_empty());
    let home = home.as_deref().unwrap_or("/opt/rocm");
    let installed = names.iter().map(|name| format!("{home}/lib/{name}"));
    // Two releases in one process would know nothing of each other's memory and streams.
    let loaded = names.iter().filter(|name| table::is_loaded(name));
    let places = (loaded.chain(names).map(ToString::to_string))
        .chain(installed.filter(|path| Path::new(path).exists()));
    let mut reasons = Vec::new();
    for place in places {
        // SAFETY: the caller's promise is the same.
        match unsafe { table::open(&place) } {
            Ok(find) => return Ok(find),
            Err(error) => reasons.push(error.to_string()),
        }
    }
    Err(LoadError::Library(reasons.join("; ")))
}
