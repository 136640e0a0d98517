//! The types, constants and variables that the rewrite adds.

use std::collections::HashMap;

use spirv::{Decoration, Op, StorageClass};

use super::{ROOT_LEN, TABLE_ENTRY_LEN};
use crate::spirv::index::Index;
use crate::spirv::words::{Id, emit};

const BY_ADDRESS: u32 = StorageClass::PhysicalStorageBuffer as u32;

/// They follow the module's own.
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

    /// A pointer to a copy of a variable's struct. What was said of the variable is said of the
    /// copy's members, since other variables may share the original.
    pub(super) fn pointer_to_copy(
        &mut self,
        index: &Index,
        block: Id,
        members: &[Id],
        variable: Id,
        is_constant: bool,
    ) -> Id {
        use Decoration::{Coherent, NonReadable, NonWritable, Volatile};
        // Only if it is announced may a pointer to narrow types be cast, without arithmetic on them.
        let pointer = self.id();
        emit(&mut self.globals, Op::TypeForwardPointer, &[pointer, BY_ADDRESS]);
        let copy = self.add_type(Op::TypeStruct, members);
        self.decorate(copy, Decoration::Block, &[]);
        let holds = |&mark: &Decoration| {
            index.decorations.has(variable, mark) || (is_constant && mark == NonWritable)
        };
        let marks = [Coherent, NonReadable, NonWritable, Volatile].into_iter().filter(holds);
        let marks: Vec<_> = marks.map(|mark| mark as u32).collect();
        for place in 0..members.len() as u32 {
            let own = index.decorations.of(block, Some(place));
            let inherited = marks.chunks(1).filter(|mark| !own.contains(mark));
            for words in own.iter().copied().chain(inherited) {
                emit(&mut self.decorations, Op::MemberDecorate, &[&[copy, place], words].concat());
            }
        }
        emit(&mut self.globals, Op::TypePointer, &[pointer, BY_ADDRESS, copy]);
        pointer
    }

    /// A type that a module may declare only once.
    fn unique_type(&mut self, index: &Index, op: Op, operands: &[u32]) -> Id {
        let own = index.each(op).find_map(|instruction| match instruction.operands {
            [id, rest @ ..] if rest == operands => Some(*id),
            _ => None,
        });
        own.unwrap_or_else(|| self.add_type(op, operands))
    }

    /// A struct of members at their offsets.
    fn structure(&mut self, members: &[(Id, u32)]) -> Id {
        let types: Vec<_> = members.iter().map(|&(member, _)| member).collect();
        let id = self.add_type(Op::TypeStruct, &types);
        for (&(_, offset), place) in members.iter().zip(0..) {
            let operands = [id, place, Decoration::Offset as u32, offset];
            emit(&mut self.decorations, Op::MemberDecorate, &operands);
        }
        id
    }
}

/// The new push constants, and the types that lead from them through the table. An address is two
/// words, so that no 64-bit integers are needed.
pub(super) struct Root {
    pub(super) variable: Id,
    pub(super) address: Id,
    pub(super) pushed_address: Id,
    pub(super) table: Id,
    pub(super) entry_address: Id,
    pub(super) entry_len: Id,
}

impl Root {
    pub(super) fn declare(index: &Index, new: &mut Declarations) -> Self {
        const PUSHED: u32 = StorageClass::PushConstant as u32;
        let address = new.unique_type(index, Op::TypeVector, &[new.uint, 2]);
        let root = new.structure(&[(address, 0), (address, ROOT_LEN as u32 / 2)]);
        new.decorate(root, Decoration::Block, &[]);
        let (pointer, variable) = (new.add_type(Op::TypePointer, &[PUSHED, root]), new.id());
        emit(&mut new.globals, Op::Variable, &[pointer, variable, PUSHED]);

        let entry = new.structure(&[(address, 0), (new.uint, 8)]);
        let entries = new.add_type(Op::TypeRuntimeArray, &[entry]);
        new.decorate(entries, Decoration::ArrayStride, &[TABLE_ENTRY_LEN as u32]);
        let table = new.structure(&[(entries, 0)]);
        new.decorate(table, Decoration::Block, &[]);
        let read_only = [table, 0, Decoration::NonWritable as u32];
        emit(&mut new.decorations, Op::MemberDecorate, &read_only);
        Self {
            variable,
            address,
            pushed_address: new.add_type(Op::TypePointer, &[PUSHED, address]),
            table: new.add_type(Op::TypePointer, &[BY_ADDRESS, table]),
            entry_address: new.add_type(Op::TypePointer, &[BY_ADDRESS, address]),
            entry_len: new.add_type(Op::TypePointer, &[BY_ADDRESS, new.uint]),
        }
    }
}
