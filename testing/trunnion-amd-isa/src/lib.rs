//! Interprets the machine code of AMD's gfx1100, gfx1201 and gfx942.
//!
//! Each instruction is decoded once: LLVM's disassembler turns it into text, and a table of
//! mnemonics turns the text into a closure. An opcode, operand or modifier that is in no table
//! raises [`Fault::Unsupported`] when a wave reaches it, so nothing is skipped or guessed.
//!
//! Each instruction completes before the next starts. The interpreter therefore models neither the
//! counters that `s_waitcnt` and `s_wait_*` wait on nor pipeline hazards, both of which the
//! compiler is responsible for.

mod barrier;
mod code;
mod disassembler;
mod grid;
mod launch;
mod memory;
mod scalar;
mod syntax;
mod vector;
mod wave;

use std::fmt;

pub use code::Interpreter;
pub use grid::Grid;
pub use launch::{Descriptor, Launch};
pub use wave::lanes_of;

/// The start of the 4 GiB of flat addresses that map to the workgroup's LDS.
pub const SHARED_APERTURE: u64 = 1 << 48;
/// The start of the 4 GiB of flat addresses that map to a work-item's private memory.
pub const PRIVATE_APERTURE: u64 = 2 << 48;

/// A GPU architecture, which determines the instruction set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arch {
    /// RDNA 3.
    Gfx1100,
    /// RDNA 4.
    Gfx1201,
    /// CDNA 3.
    Gfx942,
}

impl Arch {
    /// Returns the architecture that LLVM calls `name`.
    pub fn from_name(name: &str) -> Option<Self> {
        [Self::Gfx1100, Self::Gfx1201, Self::Gfx942].into_iter().find(|arch| arch.name() == name)
    }

    /// Returns LLVM's name for the architecture.
    pub fn name(self) -> &'static str {
        match self {
            Self::Gfx1100 => "gfx1100",
            Self::Gfx1201 => "gfx1201",
            Self::Gfx942 => "gfx942",
        }
    }

    fn is_rdna(self) -> bool {
        self != Self::Gfx942
    }
}

/// Whether an access may be served by a cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caching {
    /// An ordinary access.
    Cached,
    /// A volatile or atomic access.
    Coherent,
}

/// The global address space, as one dispatch sees it.
pub trait Memory {
    /// Reads a word of code.
    fn fetch(&mut self, address: u64) -> FaultResult<u32>;
    /// Reads data.
    fn read(&mut self, address: u64, into: &mut [u8], caching: Caching) -> FaultResult;
    /// Splits `into` into 64 equal parts, and fills the part of each lane in the mask `lanes` from
    /// that lane's address.
    fn gather(
        &mut self,
        addresses: &[u64; 64],
        lanes: u64,
        into: &mut [u8],
        caching: Caching,
    ) -> FaultResult;
    /// Writes data.
    fn write(&mut self, address: u64, from: &[u8], caching: Caching) -> FaultResult;
    /// Atomically applies `change` to the aligned value of 4 or 8 `bytes` at `address`, and returns
    /// the old value.
    fn update(
        &mut self,
        address: u64,
        bytes: usize,
        change: &dyn Fn(u64) -> u64,
    ) -> FaultResult<u64>;
    /// Called when the kernel runs an acquire fence whose scope is wider than its workgroup.
    fn acquire(&mut self);
    /// Called when the kernel runs a release fence whose scope may include the host.
    fn release(&mut self);
    /// Reads the GPU's clock.
    fn clock(&self) -> u64;
}

/// The result of an operation that can fault. The fault is boxed so that the result of an
/// instruction fits in one register.
pub type FaultResult<T = ()> = Result<T, Box<Fault>>;

/// An error that stops a wave.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The page tables rejected an access to this address.
    Page(u64, PageFaultReason),
    /// This address is in no aperture, or is misaligned for an atomic.
    Violation(u64),
    /// The bytes do not encode an instruction.
    Illegal,
    /// The kernel ran `s_trap`.
    Trap,
    /// An access past the end of LDS, private memory or the vector registers. Hardware would
    /// continue without an error.
    OutOfRange(String),
    /// The interpreter does not implement the named feature.
    Unsupported(String),
}

/// Why the page tables rejected an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PageFaultReason {
    /// The page is not mapped for this GPU.
    NotPresent,
    /// The page cannot be written.
    ReadOnly,
    /// The page is not executable.
    NoExecute,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Page(address, reason) => write!(f, "page fault at {address:#x} ({reason:?})"),
            Self::Violation(address) => write!(f, "memory violation at {address:#x}"),
            Self::Illegal => write!(f, "illegal instruction"),
            Self::Trap => write!(f, "trap"),
            Self::OutOfRange(what) => write!(f, "out of range: {what}"),
            Self::Unsupported(what) => write!(f, "not simulated: {what}"),
        }
    }
}

/// A fault, and the instruction that caused it.
#[derive(Clone, Debug)]
pub struct InstructionFault {
    /// The fault.
    pub fault: Fault,
    /// The instruction's disassembly.
    pub instruction: String,
}

impl fmt::Display for InstructionFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, in `{}`", self.fault, self.instruction)
    }
}

fn unsupported<T>(what: impl Into<String>) -> FaultResult<T> {
    Err(Fault::Unsupported(what.into()).into())
}
