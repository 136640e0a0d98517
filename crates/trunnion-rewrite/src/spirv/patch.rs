//! Small changes that are made to a module before it is inspected.

use spirv::{Decoration, Op, StorageClass};
use tracing::debug;

use trunnion_formats::spirv::index::Index;
use trunnion_formats::spirv::words::{HEADER_WORDS, Id, Instruction, emit, parse};
use trunnion_formats::{Error, Result};

/// Sets the defaults of the specialization constants with ids 0, 1 and so on to `constants`, so
/// that everything read from the module afterwards, such as its workgroup size, reflects them. A
/// value for an id that the module does not declare is ignored.
pub fn specialize(words: &[u32], constants: &[u32]) -> Result<Vec<u32>> {
    let index = Index::new(words)?;
    let is_declared = |spec_id| {
        index
            .constants
            .keys()
            .any(|&id| index.decorations.value(id, Decoration::SpecId) == Some(spec_id))
    };
    if tracing::enabled!(tracing::Level::DEBUG) {
        for spec_id in (0..constants.len() as u32).filter(|&spec_id| !is_declared(spec_id)) {
            let kernels: Vec<_> = index.each(Op::EntryPoint).flat_map(|it| it.string(2)).collect();
            let reason = "the module declares no constant with this id";
            debug!(?kernels, spec_id, reason, "specialization skipped");
        }
    }
    set_defaults(words, &index, |spec_id| constants.get(spec_id as usize).copied())
}

/// Like [`specialize`], but `value_of` returns the value, if any, for each `SpecId`.
pub fn specialize_by(words: &[u32], value_of: impl Fn(u32) -> Option<u32>) -> Result<Vec<u32>> {
    set_defaults(words, &Index::new(words)?, value_of)
}

fn set_defaults(
    words: &[u32],
    index: &Index,
    value_of: impl Fn(u32) -> Option<u32>,
) -> Result<Vec<u32>> {
    let (_, instructions) = parse(words)?;
    let mut out = words[..HEADER_WORDS].to_vec();
    for instruction in instructions {
        let given = |id| {
            let number = index.decorations.value(id, Decoration::SpecId)?;
            Some((number, value_of(number)?))
        };
        match (instruction.op(), instruction.operands) {
            (Some(Op::SpecConstantTrue | Op::SpecConstantFalse), &[type_id, id])
                if let Some((_, value)) = given(id) =>
            {
                let op = if value == 0 { Op::SpecConstantFalse } else { Op::SpecConstantTrue };
                emit(&mut out, op, &[type_id, id]);
            }
            (Some(Op::SpecConstant), &[type_id, id, ..])
                if let Some((number, value)) = given(id) =>
            {
                let bits = 8 * index.types.layout(type_id).size;
                if bits != 32 {
                    return Err(Error::new(format!(
                        "specialization constant {number} has {bits} bits, and only those of 32 \
                         can be set"
                    )));
                }
                emit(&mut out, Op::SpecConstant, &[type_id, id, value]);
            }
            _ => instruction.copy_to(&mut out),
        }
    }
    Ok(out)
}

/// Removes two SPIR-V 1.4 features that the compiler also emits in modules of earlier versions: the
/// no-wrap decorations on integers, and buffers in an entry point's interface list.
pub fn repair(words: &[u32]) -> Result<Vec<u32>> {
    let index = Index::new(words)?;
    if index.header.version >= (1, 4) {
        return Ok(words.into());
    }
    let mut out = words[..HEADER_WORDS].to_vec();
    for instruction in parse(words)?.1 {
        match (instruction.op(), instruction.operands) {
            (Some(Op::Decorate), &[_, decoration])
                if decoration == Decoration::NoSignedWrap as u32
                    || decoration == Decoration::NoUnsignedWrap as u32 => {}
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

/// Returns the operands of an `OpEntryPoint`, with only the interface variables that `keeps`
/// accepts.
pub(super) fn entry_point_with(
    entry: &Instruction,
    keeps: impl Fn(Id) -> bool,
) -> Result<Vec<u32>> {
    let (head, listed) = entry.operands.split_at(3 + entry.string(2)?.len() / 4);
    Ok(head.iter().chain(listed.iter().filter(|&&id| keeps(id))).copied().collect())
}
