//! AMD's HSA runtime, ROCr. All of these functions are in ROCm 6.0 and later.

#[allow(missing_docs, nonstandard_style)]
mod generated;

pub use generated::*;

use crate::table::Find;
use crate::{LoadError, Symbol, rocm};

/// A function that is never called, and only tells the releases apart. ROCm 5's library has the
/// same name, and all the functions in the table.
const FIRST_IN_ROCM_6: &str = "hsa_amd_vmem_address_reserve";

impl Api {
    /// Loads the library. A copy that the process has already loaded is preferred, then one under
    /// `$ROCM_PATH`, then the other usual locations.
    pub fn load() -> Result<Self, LoadError> {
        let fill = |find: Find<'_>| {
            find(FIRST_IN_ROCM_6).ok_or(LoadError::Symbol(FIRST_IN_ROCM_6))?;
            // SAFETY: the symbols of AMD's HSA runtime are the functions of their names, and the
            // copy that is accepted stays loaded.
            unsafe { Self::from_symbols(find) }
        };
        // SAFETY: a library of this name is AMD's HSA runtime, which is sound to load and unload.
        unsafe { rocm::load(&["libhsa-runtime64.so.1"], fill) }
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
