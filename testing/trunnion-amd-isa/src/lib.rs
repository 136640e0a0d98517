//! Interprets the machine code of AMD's gfx1100 and gfx942.
//!
//! LLVM's disassembler turns an instruction into text, and a table of mnemonics turns that into a
//! closure, once. An opcode, operand or modifier that no table knows is [`Fault::Unsupported`] when
//! a wave reaches it: nothing is skipped or guessed.
//!
//! Each instruction completes before the next starts, so the counters that `s_waitcnt` waits on and
//! the pipeline's hazards, which are the compiler's business, have no model.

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

/// The start of the 4 GiB of flat addresses that stand for the workgroup's LDS.
pub const SHARED_APERTURE: u64 = 1 << 48;
/// The same for a work-item's private memory.
pub const PRIVATE_APERTURE: u64 = 2 << 48;

/// An instruction set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chip {
    /// RDNA 3.
    Gfx1100,
    /// CDNA 3.
    Gfx942,
}

impl Chip {
    /// The chip that LLVM calls `name`.
    pub fn named(name: &str) -> Option<Self> {
        [Self::Gfx1100, Self::Gfx942].into_iter().find(|chip| chip.name() == name)
    }

    /// What LLVM calls it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Gfx1100 => "gfx1100",
            Self::Gfx942 => "gfx942",
        }
    }
}

/// Whether an access may be served by a cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caching {
    /// An ordinary access.
    Cached,
    /// A volatile or atomic one.
    Coherent,
}

/// The global address space, as one dispatch sees it.
pub trait Memory {
    /// Reads a word of code.
    fn fetch(&mut self, address: u64) -> Outcome<u32>;
    /// Reads data.
    fn read(&mut self, address: u64, into: &mut [u8], caching: Caching) -> Outcome;
    /// Reads an equal part of `into` from each address, for the lanes whose bits are set.
    fn gather(
        &mut self,
        addresses: &[u64; 64],
        lanes: u64,
        into: &mut [u8],
        caching: Caching,
    ) -> Outcome;
    /// Writes data.
    fn write(&mut self, address: u64, from: &[u8], caching: Caching) -> Outcome;
    /// Atomically replaces the aligned value of 4 or 8 `bytes`, and returns the old one.
    fn update(&mut self, address: u64, bytes: usize, change: &dyn Fn(u64) -> u64) -> Outcome<u64>;
    /// The kernel ran an acquire fence that reaches beyond its workgroup.
    fn acquire(&mut self);
    /// The kernel ran a release fence that may reach the host.
    fn release(&mut self);
    /// The device's clock.
    fn clock(&self) -> u64;
}

/// Boxed, so that success costs one register.
pub type Outcome<T = ()> = Result<T, Box<Fault>>;

/// What stops a wave.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The page tables refused this address.
    Page(u64, Refusal),
    /// This address is in no aperture, or is misaligned for an atomic.
    Violation(u64),
    /// The bytes are no instruction.
    Illegal,
    /// The kernel ran `s_trap`.
    Trap,
    /// An access past the end of LDS or private memory, where a chip would carry on regardless.
    OutOfRange(String),
    /// The interpreter lacks this.
    Unsupported(String),
}

/// Why the page tables refused an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// Nothing is mapped there for this GPU.
    NotPresent,
    /// The page cannot be written.
    ReadOnly,
    /// The page cannot be run.
    NoExecute,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Page(address, refusal) => write!(f, "page fault at {address:#x} ({refusal:?})"),
            Self::Violation(address) => write!(f, "memory violation at {address:#x}"),
            Self::Illegal => write!(f, "illegal instruction"),
            Self::Trap => write!(f, "trap"),
            Self::OutOfRange(what) => write!(f, "out of range: {what}"),
            Self::Unsupported(what) => write!(f, "not simulated: {what}"),
        }
    }
}

/// A fault, and where it happened.
#[derive(Clone, Debug)]
pub struct Failure {
    /// What happened.
    pub fault: Fault,
    /// The instruction's text.
    pub instruction: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, in `{}`", self.fault, self.instruction)
    }
}

fn unsupported<T>(what: impl Into<String>) -> Outcome<T> {
    Err(Fault::Unsupported(what.into()).into())
}
