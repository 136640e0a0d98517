//! Code for NVIDIA's GPUs: PTX, cubins, and fatbins of both.

mod cubin;
mod declarations;
mod fatbin;
pub mod ptx;

use std::fmt;

pub use fatbin::Fatbin;
use ptx::{Architecture, Header};

use crate::Result;
use crate::kernel::Library;

/// The kind of some code, and the architecture that it targets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// PTX, which NVIDIA's driver compiles, also for later architectures.
    Ptx(Architecture),
    /// Machine code.
    Cubin(Architecture),
}

impl Target {
    /// Returns the target of PTX or a cubin.
    pub fn of(code: &[u8]) -> Result<Self> {
        if code.starts_with(cubin::MAGIC) {
            cubin::architecture(code).map(Self::Cubin)
        } else {
            Ok(Self::Ptx(Header::read(code)?.target))
        }
    }

    /// Returns whether a GPU of the architecture `gpu` can run the code.
    pub fn runs_on(self, gpu: Architecture) -> bool {
        match self {
            Self::Ptx(target) => gpu.runs(target),
            Self::Cubin(target) => gpu.runs(target) && gpu.major == target.major,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ptx(target) => write!(f, "PTX for {target}"),
            Self::Cubin(target) => write!(f, "a cubin for {target}"),
        }
    }
}

/// Parses PTX or a cubin.
pub fn read(code: &[u8]) -> Result<Library<'_>> {
    if code.starts_with(cubin::MAGIC) { cubin::read(code) } else { declarations::read(code) }
}
