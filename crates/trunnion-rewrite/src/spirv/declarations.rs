//! The types, constants and variables that a rewrite adds to a module.

use std::collections::HashMap;

use spirv::{Decoration, Op};

use trunnion_formats::spirv::index::Index;
use trunnion_formats::spirv::words::{Id, emit};

/// New declarations, which are emitted after the module's own.
pub(super) struct Declarations {
    pub(super) decorations: Vec<u32>,
    pub(super) globals: Vec<u32>,
    pub(super) uint: Id,
    numbers: HashMap<u32, Id>,
    next: Id,
}

impl Declarations {
    pub(super) fn new(index: &Index) -> Self {
        let (decorations, globals, numbers) = Default::default();
        let mut new = Self { decorations, globals, uint: 0, numbers, next: index.header.bound };
        new.uint = new.unique_type(index, Op::TypeInt, &[32, 0]);
        new
    }

    pub(super) fn id(&mut self) -> Id {
        self.next += 1;
        self.next - 1
    }

    pub(super) fn bound(&self) -> Id {
        self.next
    }

    pub(super) fn number(&mut self, value: u32) -> Id {
        if let Some(&id) = self.numbers.get(&value) {
            return id;
        }
        let id = self.id();
        emit(&mut self.globals, Op::Constant, &[self.uint, id, value]);
        self.numbers.insert(value, id);
        id
    }

    pub(super) fn add_type(&mut self, op: Op, operands: &[u32]) -> Id {
        let id = self.id();
        emit(&mut self.globals, op, &[&[id], operands].concat());
        id
    }

    pub(super) fn decorate(&mut self, id: Id, decoration: Decoration, operands: &[u32]) {
        emit(&mut self.decorations, Op::Decorate, &[&[id, decoration as u32], operands].concat());
    }

    /// Returns the module's own declaration of a type that may be declared only once, or adds one.
    pub(super) fn unique_type(&mut self, index: &Index, op: Op, operands: &[u32]) -> Id {
        let existing = index.each(op).find_map(|instruction| match instruction.operands {
            [id, rest @ ..] if rest == operands => Some(*id),
            _ => None,
        });
        existing.unwrap_or_else(|| self.add_type(op, operands))
    }

    /// Declares a struct, given the type and offset of each member.
    pub(super) fn structure(&mut self, members: &[(Id, u32)]) -> Id {
        let types: Vec<_> = members.iter().map(|&(member, _)| member).collect();
        let id = self.add_type(Op::TypeStruct, &types);
        for (&(_, offset), position) in members.iter().zip(0..) {
            let operands = [id, position, Decoration::Offset as u32, offset];
            emit(&mut self.decorations, Op::MemberDecorate, &operands);
        }
        id
    }
}
