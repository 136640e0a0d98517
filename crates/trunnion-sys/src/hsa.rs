//! AMD's HSA runtime, ROCr. All of these functions are in ROCm 6.0 and later.

#[allow(missing_docs, nonstandard_style)]
mod generated;

pub use generated::*;

use crate::{LoadError, Symbol, table};

const LIBRARY: &str = "libhsa-runtime64.so.1";

impl Api {
    /// Loads the library from the system's search path, or else from where ROCm is installed:
    /// `$ROCM_PATH` or `/opt/rocm`.
    pub fn load() -> Result<Self, LoadError> {
        let home = std::env::var("ROCM_PATH").ok().filter(|home| !home.is_empty());
        let installed = format!("{}/lib/{LIBRARY}", home.as_deref().unwrap_or("/opt/rocm"));
        // SAFETY: a library of this name is AMD's, and `open` never unloads it.
        let load = |name: &str| unsafe { Self::from_symbols(table::open(name)?) };
        load(LIBRARY).or_else(|error| match std::path::Path::new(&installed).exists() {
            true => load(&installed),
            false => Err(error),
        })
    }

    /// Fills the table with what `find` gives for each name.
    ///
    /// # Safety
    ///
    /// Each symbol must behave as AMD's function of that name, and stay loaded.
    pub unsafe fn from_symbols(find: impl Fn(&str) -> Option<Symbol>) -> Result<Self, LoadError> {
        // SAFETY: the caller's promise is the same.
        unsafe { Self::fill(find) }
    }
}
