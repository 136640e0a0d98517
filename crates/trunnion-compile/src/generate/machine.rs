//! What the kernel templates need to know of a target.

use super::kernel::Type;
use crate::Precision;

#[derive(Clone, Copy, Debug)]
pub enum Machine {
    Cpu(Cpu),
    Gpu(Gpu),
}

#[derive(Clone, Copy, Debug)]
pub struct Cpu {
    pub vector_bytes: i64,
    pub vector_registers: i64,
    pub dot_product: Option<DotProduct>,
}

/// An x86 instruction that sums several products of small integers into each 32-bit lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DotProduct {
    /// `vpmaddwd`: two products of 16-bit integers.
    Pairs,
    /// `vpdpbusd`: four products of an unsigned and a signed byte.
    Bytes,
}

#[derive(Clone, Copy, Debug)]
pub struct Gpu {
    pub language: Language,
    /// The most threads that a generated kernel puts in a workgroup.
    pub max_threads: i64,
    /// The most shared memory that a workgroup may have.
    pub shared_bytes: i64,
    /// The device's count of multiprocessors, or a typical one for its architecture.
    pub multiprocessors: i64,
    /// The shared memory that the workgroups on one multiprocessor divide.
    pub multiprocessor_shared_bytes: i64,
    /// Whether generated kernels use NVIDIA's `mma.sync` instructions.
    pub has_tensor_cores: bool,
    /// Whether the code is for `sm_90a`, which has clusters and `wgmma`.
    pub is_hopper: bool,
    /// The operand types for which IREE's own products use matrix instructions and ours do not.
    pub compiler_product_types: &'static [Type],
    pub precision: Precision,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Ptx,
    AmdGcn,
    SpirV,
}

impl Machine {
    pub fn gpu(&self) -> Option<&Gpu> {
        match self {
            Self::Gpu(gpu) => Some(gpu),
            Self::Cpu(_) => None,
        }
    }

    pub fn is_gpu(&self) -> bool {
        self.gpu().is_some()
    }

    pub fn speaks(&self, language: Language) -> bool {
        self.gpu().is_some_and(|gpu| gpu.language == language)
    }

    /// How many elements a thread processes together.
    pub fn lanes(&self, element: Type) -> i64 {
        match self {
            Self::Cpu(cpu) => cpu.vector_bytes / element.bytes().max(4),
            Self::Gpu(_) => 4,
        }
    }
}
