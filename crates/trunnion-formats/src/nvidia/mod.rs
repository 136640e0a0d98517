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

/// The chips that some code is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// The driver compiles it, also for later chips.
    Ptx(Architecture),
    /// It is machine code.
    Cubin(Architecture),
}

impl Target {
    /// What PTX or a cubin is for.
    pub fn of(code: &[u8]) -> Result<Self> {
        match code.starts_with(cubin::MAGIC) {
            true => cubin::architecture(code).map(Self::Cubin),
            false => Ok(Self::Ptx(Header::read(code)?.target)),
        }
    }

    /// Whether a chip can run the code.
    pub fn runs_on(self, chip: Architecture) -> bool {
        match self {
            Self::Ptx(target) => chip.runs(target),
            Self::Cubin(target) => chip.runs(target) && chip.major == target.major,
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

/// Reads PTX or a cubin.
pub fn read(code: &[u8]) -> Result<Library<'_>> {
    if code.starts_with(cubin::MAGIC) { cubin::read(code) } else { declarations::read(code) }
}
