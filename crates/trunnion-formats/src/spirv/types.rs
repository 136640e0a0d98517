//! A module's types, and the room that each takes.

use std::collections::HashMap;

use spirv::{Decoration, Op, StorageClass};

use super::index::Decorations;
use super::words::{Id, Instruction, damaged};
use crate::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type<'a> {
    Void,
    Bool,
    Int {
        bits: u32,
    },
    Float {
        bits: u32,
    },
    Vector {
        element: Id,
        len: u32,
    },
    /// A run-time array has no length, nor has one whose length is an expression.
    Array {
        element: Id,
        len: Option<u64>,
    },
    Struct {
        members: &'a [Id],
    },
    Pointer {
        class: Option<StorageClass>,
        pointee: Id,
    },
    /// A matrix, a function, an image and the like.
    Other(Option<Op>),
}

/// Sizes saturate, as a damaged module may declare any.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Room {
    /// The size that OpenCL C gives the type.
    pub size: u64,
    /// The alignment that OpenCL C gives it.
    pub alignment: u64,
    /// Where its last byte ends, by the offsets and strides that a shader states.
    pub extent: u64,
}

impl Room {
    fn scalar(size: u64) -> Self {
        Self { size, alignment: size.max(1), extent: size }
    }
}

#[derive(Default)]
pub struct Types<'a>(HashMap<Id, (Type<'a>, Room)>);

impl<'a> Types<'a> {
    pub fn get(&self, id: Id) -> Result<Type<'a>> {
        let found = self.0.get(&id).map(|&(kind, _)| kind);
        found.ok_or_else(|| damaged(format_args!("%{id} is not a type")))
    }

    /// An id that is not declared yet is a pointer that was announced ahead.
    pub fn room(&self, id: Id) -> Room {
        self.0.get(&id).map_or(Room::scalar(8), |&(_, room)| room)
    }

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
        let room = match (kind, operands) {
            (Type::Bool, _) => Room::scalar(1),
            (Type::Int { bits } | Type::Float { bits }, _) => Room::scalar((bits / 8).into()),
            (Type::Pointer { .. }, _) => Room::scalar(8),
            (Type::Vector { element, len }, _) => {
                let (element, len) = (self.room(element).size, u64::from(len));
                let size = element.saturating_mul(len.next_power_of_two());
                Room { extent: element.saturating_mul(len), ..Room::scalar(size) }
            }
            (Type::Array { element, len }, _) => {
                let stride = decorations.value(id, Decoration::ArrayStride);
                self.array(element, len.unwrap_or(0), stride)
            }
            (Type::Other(Some(Op::TypeMatrix)), &[column, len]) => {
                self.array(column, len.into(), None)
            }
            (Type::Struct { members }, _) => self.structure(id, members, decorations),
            (Type::Void | Type::Other(_), _) => Room::scalar(0),
        };
        match self.0.insert(id, (kind, room)) {
            Some(_) => Err(damaged(format_args!("the type %{id} is declared twice"))),
            None => Ok(()),
        }
    }

    fn array(&self, element: Id, len: u64, stride: Option<u32>) -> Room {
        let element = self.room(element);
        let stride = stride.map_or(element.size, u64::from);
        let end = |last: u64| last.saturating_mul(stride).saturating_add(element.extent);
        let extent = len.checked_sub(1).map_or(0, end);
        Room { size: element.size.saturating_mul(len), alignment: element.alignment, extent }
    }

    fn structure(&self, id: Id, members: &[Id], decorations: &Decorations) -> Room {
        let round_up = |size: u64, to| size.checked_next_multiple_of(to).unwrap_or(u64::MAX);
        let is_packed = decorations.has(id, Decoration::CPacked);
        let mut whole = Room::scalar(0);
        for (&member, place) in members.iter().zip(0..) {
            let room = self.room(member);
            let alignment = if is_packed { 1 } else { room.alignment };
            let natural = round_up(whole.size, alignment);
            let stated = decorations.member_value(id, place, Decoration::Offset);
            whole = Room {
                size: natural.saturating_add(room.size),
                alignment: whole.alignment.max(alignment),
                extent: whole
                    .extent
                    .max(stated.map_or(natural, u64::from).saturating_add(room.extent)),
            };
        }
        Room { size: round_up(whole.size, whole.alignment), ..whole }
    }
}
