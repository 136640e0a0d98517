//! Queries that only Vulkan needs: a shader's push constants, its specializable launch
//! configuration, and its cooperative matrices.

use std::fmt;

use spirv::{Decoration, Op, StorageClass};

use super::index::Index;
use super::inspect::size_constants;
use super::types::Type;
use super::words::{Id, damaged};
use crate::kernel::{Parameter, ParameterKind};
use crate::{Error, Result};

/// Returns the members of an entry point's push-constant block, in declaration order. A
/// `buffer_reference` member is reported as a buffer.
pub fn push_constants(words: &[u32], entry_point: &str) -> Result<Vec<Parameter>> {
    let index = Index::new(words)?;
    let function = function_of(&index, entry_point)?;
    let mut variables = index.variables_used_by(function)?.into_values();
    let Some(block) = variables.find(|v| v.class == Some(StorageClass::PushConstant)) else {
        return Ok(Vec::new());
    };
    let Type::Struct { members } = index.types.get(block.pointee)? else {
        return Err(damaged("the push constants are not a struct"));
    };
    let parameter = |(&member, position): (&Id, u32)| {
        let offset = (index.decorations.member_value(block.pointee, position, Decoration::Offset))
            .ok_or_else(|| damaged(format_args!("push constant {position} has no offset")))?;
        let kind = match index.types.get(member) {
            Ok(Type::Int { .. }) => ParameterKind::Integer,
            Ok(Type::Float { .. }) => ParameterKind::Float,
            // A pointer type may be declared after the struct that contains it.
            Ok(Type::Pointer { .. }) | Err(_) => ParameterKind::BUFFER,
            Ok(_) => ParameterKind::Value,
        };
        let len = index.types.layout(member).extent as usize;
        Ok(Parameter { kind, offset: offset as usize, len })
    };
    members.iter().zip(0..).map(parameter).collect()
}

/// Returns the id of the function that implements the named entry point.
pub fn function_of(index: &Index, entry_point: &str) -> Result<Id> {
    let mut entries = index.each(Op::EntryPoint);
    let entry = (entries.find(|entry| entry.string(2).is_ok_and(|name| name == entry_point)))
        .ok_or_else(|| Error::new(format!("the SPIR-V has no entry point {entry_point:?}")))?;
    let [_, function] = entry.first()?;
    Ok(function)
}

/// The specialization constants through which each launch can choose a shader's workgroup size and
/// amount of shared memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SpecializableLaunch {
    /// The `SpecId` of the workgroup size along each axis, where that size is specializable.
    pub size: [Option<u32>; 3],
    /// The `SpecId` of a shared array's length, and the array's element size in bytes. `None`
    /// unless exactly one shared array has a specializable length.
    pub shared: Option<(u32, u32)>,
}

impl SpecializableLaunch {
    /// Finds the constants of `entry_point`, ignoring those whose `SpecId` is below `first_free`.
    pub fn of(words: &[u32], entry_point: &str, first_free: usize) -> Result<Self> {
        let index = Index::new(words)?;
        let function = function_of(&index, entry_point)?;
        let free = |&id: &Id| {
            index.decorations.value(id, Decoration::SpecId).filter(|&n| n as usize >= first_free)
        };
        let constants = size_constants(&index, function).unwrap_or_default();
        let size = [0, 1, 2].map(|axis| constants.get(axis).and_then(free));
        let variables = index.variables_used_by(function)?.into_values();
        let shared = variables.filter(|variable| variable.class == Some(StorageClass::Workgroup));
        let mut arrays = shared.filter_map(|variable| {
            let mut types = index.each(Op::TypeArray).flat_map(|array| array.first::<3>());
            let [_, element, len] = types.find(|&[id, ..]| id == variable.pointee)?;
            let element_len = u32::try_from(index.types.layout(element).size).ok()?.max(1);
            free(&len).filter(|&id| !size.contains(&Some(id))).map(|id| (id, element_len))
        });
        Ok(Self { size, shared: arrays.next().filter(|_| arrays.next().is_none()) })
    }
}

/// The type of a matrix that is distributed across the threads of a subgroup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CooperativeMatrix {
    /// Whether the elements are floating-point numbers rather than integers.
    pub is_float: bool,
    /// The width of an element in bits.
    pub bits: u32,
    /// The numbers of rows and columns.
    pub shape: [u32; 2],
    /// The matrix's role in `A × B + C`: 0 for A, 1 for B and 2 for C.
    pub role: u32,
}

impl fmt::Display for CooperativeMatrix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { is_float, bits, shape: [rows, columns], role } = *self;
        let role = ["left factor", "right factor", "sum"].get(role as usize).unwrap_or(&"operand");
        write!(f, "{rows}x{columns}x{}{bits} as a {role}", if is_float { 'f' } else { 'i' })
    }
}

/// Returns the cooperative matrix types that a module declares.
pub fn cooperative_matrices(words: &[u32]) -> Result<Vec<CooperativeMatrix>> {
    let index = Index::new(words)?;
    let number = |id| {
        (index.integer(id).and_then(|value| u32::try_from(value).ok()))
            .ok_or_else(|| Error::new("the shape of a cooperative matrix is not a plain constant"))
    };
    let matrices = index.each(Op::TypeCooperativeMatrixKHR).map(|instruction| {
        let [_, element, _scope, rows, columns, role] = instruction.first()?;
        let (is_float, bits) = match index.types.get(element)? {
            Type::Float { bits } => (true, bits),
            Type::Int { bits } => (false, bits),
            _ => return Err(instruction.malformed()),
        };
        let shape = [number(rows)?, number(columns)?];
        Ok(CooperativeMatrix { is_float, bits, shape, role: number(role)? })
    });
    matrices.collect()
}
