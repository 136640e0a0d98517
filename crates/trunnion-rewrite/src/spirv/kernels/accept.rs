//! Checks a shader's declarations against the lists of what the rewrite supports.

use spirv::{AddressingModel, Capability, Decoration, ExecutionMode, MemoryModel, Op};

use super::{Result, name_of, unsupported};
use trunnion_formats::spirv::index::Index;

const CAPABILITIES: &[Capability] = {
    use Capability::*;
    &[
        Shader,
        // The compiler declares `Matrix` in every shader. Matrix types and instructions are still
        // rejected where they are used.
        Matrix,
        Int8,
        Int16,
        Int64,
        Int64Atomics,
        Float16,
        Float64,
        StorageBuffer8BitAccess,
        StorageBuffer16BitAccess,
        UniformAndStorageBuffer8BitAccess,
        UniformAndStorageBuffer16BitAccess,
        PhysicalStorageBufferAddresses,
        GroupNonUniform,
        GroupNonUniformArithmetic,
        GroupNonUniformClustered,
        GroupNonUniformShuffle,
        GroupNonUniformShuffleRelative,
    ]
};

const EXTENSIONS: &[&str] = &[
    "SPV_KHR_8bit_storage",
    "SPV_KHR_16bit_storage",
    "SPV_KHR_no_integer_wrap_decoration",
    "SPV_KHR_physical_storage_buffer",
    "SPV_KHR_storage_buffer_storage_class",
];

const DECORATIONS: &[Decoration] = {
    use Decoration::*;
    &[
        // The rewrite honours these decorations.
        ArrayStride,
        Offset,
        Block,
        BufferBlock,
        Binding,
        DescriptorSet,
        BuiltIn,
        SpecId,
        NoContraction,
        // These can be ignored: each permits an optimization, or forbids one that is not made.
        Aliased,
        AliasedPointer,
        Restrict,
        RestrictPointer,
        NonReadable,
        NonWritable,
        NoSignedWrap,
        NoUnsignedWrap,
        RelaxedPrecision,
    ]
};

fn check_listed<T: PartialEq + std::fmt::Debug>(
    list: &[T],
    what: &str,
    from_u32: fn(u32) -> Option<T>,
    number: u32,
) -> Result<()> {
    match from_u32(number) {
        Some(supported) if list.contains(&supported) => Ok(()),
        _ => Err(unsupported(format_args!("the {what} {}", name_of(from_u32, number)))),
    }
}

/// Rejects unsupported declarations. Types, constants and variables are checked later, on use.
pub(super) fn check(index: &Index) -> Result<()> {
    for instruction in &index.preamble {
        match instruction.op() {
            Some(Op::Capability) => {
                let [number] = instruction.first()?;
                check_listed(CAPABILITIES, "capability", Capability::from_u32, number)?;
            }
            Some(Op::Extension) => {
                let name = instruction.string(0)?;
                if !EXTENSIONS.contains(&&*name) {
                    return Err(unsupported(format_args!("the extension {name:?}")));
                }
            }
            Some(Op::ExtInstImport) => {
                let name = instruction.string(1)?;
                if name != "GLSL.std.450" {
                    return Err(unsupported(format_args!("the instruction set {name:?}")));
                }
            }
            Some(Op::MemoryModel) => {
                let [addressing, model] = instruction.first()?;
                let supported =
                    [AddressingModel::Logical, AddressingModel::PhysicalStorageBuffer64];
                check_listed(
                    &supported,
                    "addressing model",
                    AddressingModel::from_u32,
                    addressing,
                )?;
                check_listed(
                    &[MemoryModel::GLSL450],
                    "memory model",
                    MemoryModel::from_u32,
                    model,
                )?;
            }
            Some(Op::ExecutionMode | Op::ExecutionModeId) => {
                let [_, mode] = instruction.first()?;
                let supported = [ExecutionMode::LocalSize, ExecutionMode::LocalSizeId];
                check_listed(&supported, "execution mode", ExecutionMode::from_u32, mode)?;
            }
            Some(Op::Decorate) => {
                let [_, number] = instruction.first()?;
                check_listed(DECORATIONS, "decoration", Decoration::from_u32, number)?;
            }
            Some(Op::MemberDecorate) => {
                let [_, _, number] = instruction.first()?;
                check_listed(DECORATIONS, "decoration", Decoration::from_u32, number)?;
            }
            Some(Op::EntryPoint | Op::Variable | Op::Undef) => {}
            Some(op) if op.is_type() || op.is_constant() || op.is_debug() => {}
            _ => return Err(unsupported(instruction.name())),
        }
    }
    Ok(())
}

/// Returns whether the kernel may fuse floating-point operations. A shader forbids contraction per
/// instruction, but a kernel can only forbid it everywhere.
pub(super) fn may_contract(index: &Index) -> bool {
    let forbids = |operands: &[u32]| operands.get(1) == Some(&(Decoration::NoContraction as u32));
    !index.each(Op::Decorate).any(|instruction| forbids(instruction.operands))
}
