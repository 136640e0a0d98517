//! AMD's HIP runtime. All of these functions are in ROCm 6.0 and later.

#[allow(missing_docs, nonstandard_style)]
mod generated;

pub use generated::*;

use crate::{LoadError, Symbol, rocm};

impl Api {
    /// Loads the library of ROCm 7 or 6: one that the program has loaded already, or else from the
    /// system's search path, `$ROCM_PATH` or `/opt/rocm`.
    pub fn load() -> Result<Self, LoadError> {
        // SAFETY: a library of either name is AMD's, and `open` never unloads it.
        unsafe { Self::from_symbols(rocm::open(&["libamdhip64.so.7", "libamdhip64.so.6"])?) }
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
