//! AMD's HSA runtime, ROCr. All of these functions are in ROCm 6.0 and later.

#[allow(missing_docs, nonstandard_style)]
mod generated;

pub use generated::*;

use crate::{LoadError, Symbol, rocm};

impl Api {
    /// Loads the library from the system's search path, or else from where ROCm is installed:
    /// `$ROCM_PATH` or `/opt/rocm`.
    pub fn load() -> Result<Self, LoadError> {
        // SAFETY: `libhsa-runtime64.so.1` is AMD's HSA runtime, so its initializers are sound and
        // its symbols are the functions of their names. `open` never unloads it.
        unsafe { Self::from_symbols(rocm::open(&["libhsa-runtime64.so.1"])?) }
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
