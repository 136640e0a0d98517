//! A module's types, and the size and alignment of each.

use std::collections::HashMap;

use spirv::{Decoration, Op, StorageClass};

use super::index::Decorations;
use super::words::{Id, Instruction, damaged};
use crate::Result;

/// A declared type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type<'a> {
    /// `OpTypeVoid`.
    Void,
    /// `OpTypeBool`.
    Bool,
    /// A signed or unsigned integer.
    Int {
        /// The width.
        bits: u32,
    },
    /// A floating-point number.
    Float {
        /// The width.
        bits: u32,
    },
    /// A vector of scalars.
    Vector {
        /// The type of each component.
        element: Id,
        /// The number of components.
        len: u32,
    },
    /// A fixed-size or run-time array.
    Array {
        /// The type of each element.
        element: Id,
        /// `None` for a run-time array, or if the length is a constant expression.
        len: Option<u64>,
    },
    /// A struct.
    Struct {
        /// The type of each member.
        members: &'a [Id],
    },
    /// A pointer.
    Pointer {
        /// The storage class, or `None` if the `spirv` crate does not know it.
        class: Option<StorageClass>,
        /// The type pointed to.
        pointee: Id,
    },
    /// Any other type, such as a matrix, a function or an image, with its opcode.
    Other(Option<Op>),
}

/// The memory layout of a type, in bytes. Sizes saturate, because a malformed module may declare
/// arbitrarily large types.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    /// The size under OpenCL C's layout rules.
    pub size: u64,
    /// The alignment under OpenCL C's layout rules.
    alignment: u64,
    /// The end of the last byte, under the explicit offsets and strides that a shader declares.
    pub(super) extent: u64,
}

impl Layout {
    fn scalar(size: u64) -> Self {
        Self { size, alignment: size.max(1), extent: size }
    }
}

/// The types of a module, by id.
#[derive(Default)]
pub struct Types<'a>(HashMap<Id, (Type<'a>, Layout)>);

impl<'a> Types<'a> {
    /// Returns the type `id`, or an error if no such type is declared.
    pub fn get(&self, id: Id) -> Result<Type<'a>> {
        let found = self.0.get(&id).map(|&(kind, _)| kind);
        found.ok_or_else(|| damaged(format_args!("%{id} is not a type")))
    }

    /// Returns the layout of the type `id`. An id that is not declared yet is assumed to be a
    /// forward-declared pointer.
    pub fn layout(&self, id: Id) -> Layout {
        self.0.get(&id).map_or(Layout::scalar(8), |&(_, layout)| layout)
    }

    /// Returns the type that the pointer type `id` points to.
    pub fn pointee(&self, id: Id) -> Result<Id> {
        match self.get(id)? {
            Type::Pointer { pointee, .. } => Ok(pointee),
            _ => Err(damaged(format_args!("%{id} is not a pointer type"))),
        }
    }

    pub(super) fn declare(
        &mut self,
        instruction: Instruction<'a>,
        decorations: &Decorations,
        integer: impl Fn(Id) -> Option<u64>,
    ) -> Result<()> {
        let ([id], operands) = instruction.split()?;
        let kind = match (instruction.op(), operands) {
            (Some(Op::TypeVoid), []) => Type::Void,
            (Some(Op::TypeBool), []) => Type::Bool,
            (Some(Op::TypeInt), &[bits, _]) => Type::Int { bits },
            (Some(Op::TypeFloat), &[bits, ..]) => Type::Float { bits },
            (Some(Op::TypeVector), &[element, len]) => Type::Vector { element, len },
            (Some(Op::TypeArray), &[element, len]) => Type::Array { element, len: integer(len) },
            (Some(Op::TypeRuntimeArray), &[element]) => Type::Array { element, len: None },
            (Some(Op::TypeStruct), members) => Type::Struct { members },
            (Some(Op::TypePointer), &[class, pointee]) => {
                Type::Pointer { class: StorageClass::from_u32(class), pointee }
            }
            (op, _) => Type::Other(op),
        };
        let layout = match (kind, operands) {
            (Type::Bool, _) => Layout::scalar(1),
            (Type::Int { bits } | Type::Float { bits }, _) => Layout::scalar((bits / 8).into()),
            (Type::Pointer { .. }, _) => Layout::scalar(8),
            (Type::Vector { element, len }, _) => {
                let element = self.layout(element).size;
                let len = u64::from(len);
                let size = element.saturating_mul(len.next_power_of_two());
                Layout { extent: element.saturating_mul(len), ..Layout::scalar(size) }
            }
            (Type::Array { element, len }, _) => {
                let stride = decorations.value(id, Decoration::ArrayStride);
                self.array(element, len.unwrap_or(0), stride)
            }
            (Type::Other(Some(Op::TypeMatrix)), &[column, len]) => {
                self.array(column, len.into(), None)
            }
            (Type::Struct { members }, _) => self.structure(id, members, decorations),
            (Type::Void | Type::Other(_), _) => Layout::scalar(0),
        };
        match self.0.insert(id, (kind, layout)) {
            Some(_) => Err(damaged(format_args!("the type %{id} is declared twice"))),
            None => Ok(()),
        }
    }

    fn array(&self, element: Id, len: u64, stride: Option<u32>) -> Layout {
        let element = self.layout(element);
        let stride = stride.map_or(element.size, u64::from);
        let end = |last: u64| last.saturating_mul(stride).saturating_add(element.extent);
        let extent = len.checked_sub(1).map_or(0, end);
        Layout { size: element.size.saturating_mul(len), alignment: element.alignment, extent }
    }

    fn structure(&self, id: Id, members: &[Id], decorations: &Decorations) -> Layout {
        let round_up = |size: u64, to| size.checked_next_multiple_of(to).unwrap_or(u64::MAX);
        let is_packed = decorations.has(id, Decoration::CPacked);
        let mut whole = Layout::scalar(0);
        for (&member, position) in members.iter().zip(0..) {
            let layout = self.layout(member);
            let alignment = if is_packed { 1 } else { layout.alignment };
            let natural = round_up(whole.size, alignment);
            let explicit = decorations.member_value(id, position, Decoration::Offset);
            whole = Layout {
                size: natural.saturating_add(layout.size),
                alignment: whole.alignment.max(alignment),
                extent: whole
                    .extent
                    .max(explicit.map_or(natural, u64::from).saturating_add(layout.extent)),
            };
        }
        Layout { size: round_up(whole.size, whole.alignment), ..whole }
    }
}
