//! AMD's HIP runtime. All of these functions are in ROCm 6.0 and later.

#[allow(missing_docs, nonstandard_style)]
mod generated;

pub use generated::*;

use crate::{LoadError, Symbol, rocm};

impl Api {
    /// Loads the HIP library of ROCm 7 or 6. A library that the process has already loaded is
    /// preferred, then one on the system's search path, then one under `$ROCM_PATH` or `/opt/rocm`.
    pub fn load() -> Result<Self, LoadError> {
        // SAFETY: a library of either name is AMD's HIP runtime, so its initializers are sound and
        // its symbols are the functions of their names. `open` never unloads it.
        unsafe { Self::from_symbols(rocm::open(&["libamdhip64.so.7", "libamdhip64.so.6"])?) }
    }

    /// Builds the function table, calling `find` to look up each name.
    ///
    /// # Safety
    ///
    /// Each symbol that `find` returns must have the signature and behaviour of AMD's function of
    /// that name, and must stay loaded.
    pub unsafe fn from_symbols(find: impl Fn(&str) -> Option<Symbol>) -> Result<Self, LoadError> {
        // SAFETY: the caller guarantees that each symbol is the named function and stays loaded.
        unsafe { Self::fill(find) }
    }
}
