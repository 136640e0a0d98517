//! NVIDIA's driver API.

#[allow(missing_docs, nonstandard_style)]
mod generated;

pub use generated::*;

use crate::{LoadError, Symbol, table};

/// What a driver before CUDA 12 calls these. The older functions take the same struct, and read
/// only the fields that it had then.
const OLDER_NAMES: [(&str, &str); 2] = [
    ("cuGraphAddKernelNode_v2", "cuGraphAddKernelNode"),
    ("cuGraphExecKernelNodeSetParams_v2", "cuGraphExecKernelNodeSetParams"),
];

/// Stands in for the function that a driver before CUDA 12.3 lacks.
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
        // SAFETY: the system's library of this name is NVIDIA's, and `open` never unloads it.
        unsafe { Self::from_symbols(table::open("libcuda.so.1")?) }
    }

    /// Fills the table with what `find` gives for each name.
    ///
    /// # Safety
    ///
    /// Each symbol must behave as NVIDIA's function of that name, and stay loaded.
    pub unsafe fn from_symbols(find: impl Fn(&str) -> Option<Symbol>) -> Result<Self, LoadError> {
        let older = |name: &str| find(OLDER_NAMES.iter().find(|(newer, _)| *newer == name)?.1);
        let stand_in = |name: &str| {
            Symbol::new(no_edge_data as *mut _).filter(|_| name == "cuGraphAddDependencies_v2")
        };
        // SAFETY: the caller's promise is the same, and what takes a function's place has its
        // signature.
        unsafe { Self::fill(|name| find(name).or_else(|| older(name)).or_else(|| stand_in(name))) }
    }
}
