//! NVIDIA's driver API.

#[allow(missing_docs, nonstandard_style)]
mod generated;

pub use generated::*;

use crate::{LoadError, Symbol, table};

/// Pairs of a function's current name and its name in drivers before CUDA 12. The older functions
/// accept the same struct, and read only the fields that it had at the time.
const OLDER_NAMES: [(&str, &str); 2] = [
    ("cuGraphAddKernelNode_v2", "cuGraphAddKernelNode"),
    ("cuGraphExecKernelNodeSetParams_v2", "cuGraphExecKernelNodeSetParams"),
];

/// The fallback for `cuGraphAddDependencies_v2`, which drivers before CUDA 12.3 lack.
extern "C" fn no_edge_data(
    _: CUgraph,
    _: *const CUgraphNode,
    _: *const CUgraphNode,
    _: *const CUgraphEdgeData,
    _: usize,
) -> CUresult {
    CUDA_ERROR_NOT_SUPPORTED
}

impl Api {
    /// Loads the library that NVIDIA's driver installs.
    pub fn load() -> Result<Self, LoadError> {
        // SAFETY: `libcuda.so.1` is NVIDIA's driver library, so its initializers are sound and its
        // symbols are the functions of their names. `open` never unloads it.
        unsafe { Self::from_symbols(table::open("libcuda.so.1")?) }
    }

    /// Builds the function table, calling `find` to look up each name.
    ///
    /// # Safety
    ///
    /// Each symbol that `find` returns must have the signature and behaviour of NVIDIA's function
    /// of that name, and must stay loaded.
    pub unsafe fn from_symbols(find: impl Fn(&str) -> Option<Symbol>) -> Result<Self, LoadError> {
        let older = |name: &str| find(OLDER_NAMES.iter().find(|(newer, _)| *newer == name)?.1);
        let fallback = |name: &str| {
            Symbol::new(no_edge_data as *mut _).filter(|_| name == "cuGraphAddDependencies_v2")
        };
        // SAFETY: the caller guarantees that each symbol from `find` is the named function and
        // stays loaded. Each older function, and `no_edge_data`, has the signature of the function
        // that it replaces.
        unsafe { Self::fill(|name| find(name).or_else(|| older(name)).or_else(|| fallback(name))) }
    }
}
