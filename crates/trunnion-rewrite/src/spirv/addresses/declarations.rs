//! The types, constants and variables that the address rewrite adds.

use spirv::{Decoration, Op, StorageClass};

use super::{ROOT_LEN, TABLE_ENTRY_LEN};
use crate::spirv::declarations::Declarations;
use trunnion_formats::spirv::index::Index;
use trunnion_formats::spirv::words::{Id, emit};

const BY_ADDRESS: u32 = StorageClass::PhysicalStorageBuffer as u32;

impl Declarations {
    /// Declares a copy of a variable's struct, and returns a physical pointer type to the copy. The
    /// variable's memory decorations move to the copy's members; a copy is needed because other
    /// variables may share the original struct.
    pub(super) fn pointer_to_copy(
        &mut self,
        index: &Index,
        block: Id,
        members: &[Id],
        variable: Id,
        is_constant: bool,
    ) -> Id {
        use Decoration::{Coherent, NonReadable, NonWritable, Volatile};
        // A pointer to 8- or 16-bit types may be cast without the capability for arithmetic on
        // those types only if the pointer type is forward-declared.
        let pointer = self.id();
        emit(&mut self.globals, Op::TypeForwardPointer, &[pointer, BY_ADDRESS]);
        let copy = self.add_type(Op::TypeStruct, members);
        self.decorate(copy, Decoration::Block, &[]);
        let applies = |&decoration: &Decoration| {
            index.decorations.has(variable, decoration)
                || (is_constant && decoration == NonWritable)
        };
        let variable_decorations =
            [Coherent, NonReadable, NonWritable, Volatile].into_iter().filter(applies);
        let variable_decorations: Vec<_> =
            variable_decorations.map(|decoration| decoration as u32).collect();
        for member in 0..members.len() as u32 {
            let own = index.decorations.of(block, Some(member));
            let inherited =
                variable_decorations.chunks(1).filter(|decoration| !own.contains(decoration));
            for words in own.iter().copied().chain(inherited) {
                emit(&mut self.decorations, Op::MemberDecorate, &[&[copy, member], words].concat());
            }
        }
        emit(&mut self.globals, Op::TypePointer, &[pointer, BY_ADDRESS, copy]);
        pointer
    }
}

/// The new push-constant block, and the types needed to follow it into the binding table. An
/// address is a vector of two words, so that the device needs no 64-bit integers.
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
        const PUSH_CONSTANT: u32 = StorageClass::PushConstant as u32;
        let address = new.unique_type(index, Op::TypeVector, &[new.uint, 2]);
        let root = new.structure(&[(address, 0), (address, ROOT_LEN as u32 / 2)]);
        new.decorate(root, Decoration::Block, &[]);
        let pointer = new.add_type(Op::TypePointer, &[PUSH_CONSTANT, root]);
        let variable = new.id();
        emit(&mut new.globals, Op::Variable, &[pointer, variable, PUSH_CONSTANT]);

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
            pushed_address: new.add_type(Op::TypePointer, &[PUSH_CONSTANT, address]),
            table: new.add_type(Op::TypePointer, &[BY_ADDRESS, table]),
            entry_address: new.add_type(Op::TypePointer, &[BY_ADDRESS, address]),
            entry_len: new.add_type(Op::TypePointer, &[BY_ADDRESS, new.uint]),
        }
    }
}
