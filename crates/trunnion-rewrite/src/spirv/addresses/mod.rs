//! Rewrites shaders to access their buffers and push constants by device address.
//!
//! Every variable that was bound to a descriptor or to the push constants is removed, and each
//! function that used it loads a physical pointer instead. The rest of the code is unchanged.

mod code;
mod declarations;

use std::collections::BTreeMap;

use spirv::{AddressingModel, Capability, Decoration, Op, StorageClass};

use super::declarations::Declarations;
use super::patch::entry_point_with;
use declarations::Root;
use trunnion_formats::spirv::Descriptor;
use trunnion_formats::spirv::descriptor;
use trunnion_formats::spirv::index::Index;
use trunnion_formats::spirv::types::Type;
use trunnion_formats::spirv::words::{HEADER_WORDS, Id, Instruction, damaged, emit, parse};
use trunnion_formats::{Error, Result};

/// The size of a rewritten shader's push constants, which hold two addresses: that of the binding
/// table, and that of the original push constants.
pub const ROOT_LEN: usize = 16;

/// The size of a binding table entry: a buffer's 64-bit address, its 32-bit length, and padding.
pub const TABLE_ENTRY_LEN: usize = 16;

/// The required alignment of each buffer, of the table, and of the original push constants.
pub const ADDRESS_ALIGNMENT: usize = 16;

const EXTENSION: &[u8] = b"SPV_KHR_physical_storage_buffer\0";

/// The storage classes that become `PhysicalStorageBuffer`.
const REPLACED_CLASSES: [StorageClass; 3] =
    [StorageClass::StorageBuffer, StorageClass::Uniform, StorageClass::PushConstant];

/// A variable that the rewrite replaces with a pointer.
#[derive(Clone, Copy)]
struct Replaced {
    /// The index of the variable's table entry, or `None` for the push constants.
    entry: Option<u32>,
    block: Id,
    /// The type of the replacement pointer.
    pointer: Id,
    is_aliased: bool,
}

/// Rewrites a module to read the buffer of `descriptors[i]` from entry `i` of the binding table.
/// Only entry points that use no other descriptors may be run afterwards.
///
/// Returns an error if the module uses a buffer's pointer in a way that the rewrite does not
/// support.
pub fn to_addresses(words: &[u32], descriptors: &[Descriptor]) -> Result<Vec<u32>> {
    let index = Index::new(words)?;
    let mut new = Declarations::new(&index);
    let root = Root::declare(&index, &mut new);
    let mut replaced = BTreeMap::new();
    for (&id, &variable) in &index.variables {
        let entry = match descriptor(&index, id, variable)? {
            Some(used) => Some(descriptors.iter().position(|&it| it == used).unwrap_or(0) as u32),
            None if variable.class == Some(StorageClass::PushConstant) => None,
            None => continue,
        };
        let block = variable.pointee;
        let Type::Struct { members } = index.types.get(block)? else {
            return Err(damaged(format_args!("the variable %{id} is not a struct")));
        };
        let is_constant = variable.class == Some(StorageClass::PushConstant);
        let pointer = new.pointer_to_copy(&index, block, members, id, is_constant);
        let is_aliased = index.decorations.has(id, Decoration::Aliased);
        replaced.insert(id, Replaced { entry, block, pointer, is_aliased });
    }

    let mut functions = Vec::new();
    let (_, instructions) = parse(words)?;
    let all_code = &instructions[index.preamble.len()..];
    for function in all_code.split_inclusive(|last| last.op() == Some(Op::FunctionEnd)) {
        code::rewrite(&index, &replaced, &root, &mut new, function, &mut functions)?;
    }

    let mut out = words[..HEADER_WORDS].to_vec();
    // The extension needs SPIR-V 1.3, which is backward compatible with earlier versions.
    out[1] = out[1].max(0x0001_0300);
    out[3] = new.bound();
    write_preamble(&index, &replaced, &root, &new, &mut out)?;
    out.extend(new.globals);
    out.extend(functions);
    Ok(out)
}

fn write_preamble(
    index: &Index,
    replaced: &BTreeMap<Id, Replaced>,
    root: &Root,
    new: &Declarations,
    out: &mut Vec<u32>,
) -> Result<()> {
    write_capabilities(index, out)?;
    let extension: Vec<_> =
        EXTENSION.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
    if !index.each(Op::Extension).any(|instruction| instruction.operands == extension) {
        emit(out, Op::Extension, &extension);
    }
    let mut decorations = Some(&new.decorations);
    for instruction in &index.preamble {
        if instruction.op().is_some_and(|op| op.is_type() || op == Op::Line) {
            out.extend(decorations.take().into_iter().flatten());
        }
        match (instruction.op(), instruction.operands) {
            (Some(Op::Capability), _) => {}
            (Some(Op::MemoryModel), &[_, model]) => {
                emit(
                    out,
                    Op::MemoryModel,
                    &[AddressingModel::PhysicalStorageBuffer64 as u32, model],
                );
            }
            (Some(Op::EntryPoint), _) => {
                let mut all = entry_point_with(instruction, |id| !replaced.contains_key(&id))?;
                // From SPIR-V 1.4, an entry point must list every variable that it uses.
                all.extend((index.header.version >= (1, 4)).then_some(root.variable));
                if all.len() >= u16::MAX.into() {
                    return Err(unsupported_use(instruction));
                }
                emit(out, Op::EntryPoint, &all);
            }
            (Some(Op::Name | Op::Decorate | Op::DecorateId | Op::DecorateString), [id, ..])
            | (Some(Op::Variable), [_, id, ..])
                if replaced.contains_key(id) => {}
            (Some(Op::Decorate), &[id, decoration])
                if decoration == Decoration::BufferBlock as u32 =>
            {
                emit(out, Op::Decorate, &[id, Decoration::Block as u32]);
            }
            (Some(Op::TypePointer), &[id, class, pointee])
                if REPLACED_CLASSES.iter().any(|&it| it as u32 == class) =>
            {
                emit(
                    out,
                    Op::TypePointer,
                    &[id, StorageClass::PhysicalStorageBuffer as u32, pointee],
                );
            }
            (Some(Op::DecorationGroup), _) => return Err(unsupported_use(instruction)),
            (Some(Op::ExtInst), [_, _, _, _, ids @ ..])
                if ids.iter().any(|id| replaced.contains_key(id)) =>
            {
                return Err(unsupported_use(instruction));
            }
            _ => instruction.copy_to(out),
        }
    }
    Ok(())
}

fn write_capabilities(index: &Index, out: &mut Vec<u32>) -> Result<()> {
    use Capability::*;
    let mut all = vec![PhysicalStorageBufferAddresses as u32];
    for instruction in index.each(Op::Capability) {
        let [number] = instruction.first()?;
        all.push(match Capability::from_u32(number) {
            // With variable pointers, a pointer can flow to places that this rewrite does not
            // track.
            Some(capability @ (VariablePointers | VariablePointersStorageBuffer)) => {
                return Err(Error::new(format!(
                    "the rewrite to addresses does not support {capability:?}"
                )));
            }
            Some(StoragePushConstant8) => StorageBuffer8BitAccess as u32,
            Some(StoragePushConstant16) => StorageBuffer16BitAccess as u32,
            _ => number,
        });
    }
    all.sort_unstable();
    all.dedup();
    all.into_iter().for_each(|number| emit(out, Op::Capability, &[number]));
    Ok(())
}

fn unsupported_use(instruction: &Instruction) -> Error {
    Error::new(format!(
        "the rewrite to addresses does not support this use of {}",
        instruction.name()
    ))
}
