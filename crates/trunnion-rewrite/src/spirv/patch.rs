//! Small changes to a module, made before it is inspected.

use spirv::{Decoration, Op, StorageClass};

use trunnion_formats::spirv::index::Index;
use trunnion_formats::spirv::words::{HEADER_WORDS, Id, Instruction, emit, parse};
use trunnion_formats::{Error, Result};

/// Makes `constants` the defaults of the specialization constants with the ids 0, 1 and so on, so
/// that all which is read from the module, as its workgroup size, follows them.
pub fn specialize(words: &[u32], constants: &[u32]) -> Result<Vec<u32>> {
    specialize_by(words, |number| constants.get(number as usize).copied())
}

/// The same, where `value_of` may give a value for an id.
pub fn specialize_by(words: &[u32], value_of: impl Fn(u32) -> Option<u32>) -> Result<Vec<u32>> {
    let index = Index::new(words)?;
    let (_, instructions) = parse(words)?;
    let mut out = words[..HEADER_WORDS].to_vec();
    for instruction in instructions {
        let given = |id| {
            let number = index.decorations.value(id, Decoration::SpecId)?;
            Some((number, value_of(number)?))
        };
        match (instruction.op(), instruction.operands) {
            (Some(Op::SpecConstantTrue | Op::SpecConstantFalse), &[kind, id])
                if let Some((_, value)) = given(id) =>
            {
                let op = if value == 0 { Op::SpecConstantFalse } else { Op::SpecConstantTrue };
                emit(&mut out, op, &[kind, id]);
            }
            (Some(Op::SpecConstant), &[kind, id, ..]) if let Some((number, value)) = given(id) => {
                let bits = 8 * index.types.layout(kind).size;
                if bits != 32 {
                    return Err(Error::new(format!(
                        "specialization constant {number} has {bits} bits, and only those of 32 \
                         can be set"
                    )));
                }
                emit(&mut out, Op::SpecConstant, &[kind, id, value]);
            }
            _ => instruction.copy_to(&mut out),
        }
    }
    Ok(out)
}

/// Leaves out what came only with version 1.4 from a module of an earlier one, where the compiler
/// emits it all the same: hints that integers do not wrap, and buffers in an entry point's list.
pub fn repair(words: &[u32]) -> Result<Vec<u32>> {
    let index = Index::new(words)?;
    if index.header.version >= (1, 4) {
        return Ok(words.into());
    }
    let mut out = words[..HEADER_WORDS].to_vec();
    for instruction in parse(words)?.1 {
        match (instruction.op(), instruction.operands) {
            (Some(Op::Decorate), &[_, mark])
                if mark == Decoration::NoSignedWrap as u32
                    || mark == Decoration::NoUnsignedWrap as u32 => {}
            (Some(Op::Extension), _)
                if instruction.string(0)? == "SPV_KHR_no_integer_wrap_decoration" => {}
            (Some(Op::EntryPoint), _) => {
                let kept = entry_point_with(&instruction, |id| {
                    let class = index.variables.get(&id).and_then(|variable| variable.class);
                    matches!(class, Some(StorageClass::Input | StorageClass::Output))
                })?;
                emit(&mut out, Op::EntryPoint, &kept);
            }
            _ => instruction.copy_to(&mut out),
        }
    }
    Ok(out)
}

/// The operands of an `OpEntryPoint`, with only those of its variables that are to be kept.
pub(super) fn entry_point_with(
    entry: &Instruction,
    keeps: impl Fn(Id) -> bool,
) -> Result<Vec<u32>> {
    let (head, listed) = entry.operands.split_at(3 + entry.string(2)?.len() / 4);
    Ok(head.iter().chain(listed.iter().filter(|&&id| keeps(id))).copied().collect())
}
