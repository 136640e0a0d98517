//! What a shader may declare.

use spirv::{AddressingModel, Capability, Decoration, ExecutionMode, MemoryModel, Op};

use super::{Result, name_of, unknown};
use trunnion_formats::spirv::index::Index;

const CAPABILITIES: &[Capability] = {
    use Capability::*;
    &[
        Shader,
        // The compiler declares it in every shader. No type or instruction for matrices is known.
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
        // These are obeyed.
        ArrayStride,
        Offset,
        Block,
        BufferBlock,
        Binding,
        DescriptorSet,
        BuiltIn,
        SpecId,
        NoContraction,
        // These only permit optimizations, or forbid ones that are not made.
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

fn listed<T: PartialEq + std::fmt::Debug>(
    list: &[T],
    what: &str,
    from_u32: fn(u32) -> Option<T>,
    number: u32,
) -> Result<()> {
    match from_u32(number) {
        Some(known) if list.contains(&known) => Ok(()),
        _ => Err(unknown(format_args!("the {what} {}", name_of(from_u32, number)))),
    }
}

/// Types, constants and variables are checked when the code uses them.
pub(super) fn check(index: &Index) -> Result<()> {
    for instruction in &index.preamble {
        match instruction.op() {
            Some(Op::Capability) => {
                let [number] = instruction.first()?;
                listed(CAPABILITIES, "capability", Capability::from_u32, number)?;
            }
            Some(Op::Extension) => {
                let name = instruction.string(0)?;
                if !EXTENSIONS.contains(&&*name) {
                    return Err(unknown(format_args!("the extension {name:?}")));
                }
            }
            Some(Op::ExtInstImport) => {
                let name = instruction.string(1)?;
                if name != "GLSL.std.450" {
                    return Err(unknown(format_args!("the instruction set {name:?}")));
                }
            }
            Some(Op::MemoryModel) => {
                let [addressing, model] = instruction.first()?;
                let known = [AddressingModel::Logical, AddressingModel::PhysicalStorageBuffer64];
                listed(&known, "addressing model", AddressingModel::from_u32, addressing)?;
                listed(&[MemoryModel::GLSL450], "memory model", MemoryModel::from_u32, model)?;
            }
            Some(Op::ExecutionMode | Op::ExecutionModeId) => {
                let [_, mode] = instruction.first()?;
                let known = [ExecutionMode::LocalSize, ExecutionMode::LocalSizeId];
                listed(&known, "execution mode", ExecutionMode::from_u32, mode)?;
            }
            Some(Op::Decorate) => {
                let [_, number] = instruction.first()?;
                listed(DECORATIONS, "decoration", Decoration::from_u32, number)?;
            }
            Some(Op::MemberDecorate) => {
                let [_, _, number] = instruction.first()?;
                listed(DECORATIONS, "decoration", Decoration::from_u32, number)?;
            }
            Some(Op::EntryPoint | Op::Variable | Op::Undef) => {}
            Some(op) if op.is_type() || op.is_constant() || op.is_debug() => {}
            _ => return Err(unknown(instruction.name())),
        }
    }
    Ok(())
}

/// A shader forbids fused operations one at a time, and a kernel only as a whole.
pub(super) fn may_contract(index: &Index) -> bool {
    let forbids = |operands: &[u32]| operands.get(1) == Some(&(Decoration::NoContraction as u32));
    !index.each(Op::Decorate).any(|instruction| forbids(instruction.operands))
}
