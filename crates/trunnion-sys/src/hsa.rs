//! AMD's HSA runtime, ROCr. All of these functions are in ROCm 6.0 and later.

#[allow(missing_docs, nonstandard_style)]
mod generated;

pub use generated::*;

use crate::{LoadError, Symbol, rocm};

impl Api {
    /// Loads the library. A copy that the process has already loaded is preferred, then one under
    /// `$ROCM_PATH`, then the other usual locations.
    pub fn load() -> Result<Self, LoadError> {
        // SAFETY: `libhsa-runtime64.so.1` is AMD's HSA runtime, so it is sound to load and unload,
        // and its symbols are the functions of their names. The one that is used stays loaded.
        unsafe { rocm::load(&["libhsa-runtime64.so.1"], |find| Self::from_symbols(find)) }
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
