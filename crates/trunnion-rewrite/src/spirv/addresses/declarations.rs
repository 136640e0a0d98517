//! The types, constants and variables that the rewrite adds.

use spirv::{Decoration, Op, StorageClass};

use super::{ROOT_LEN, TABLE_ENTRY_LEN};
use crate::spirv::declarations::Declarations;
use trunnion_formats::spirv::index::Index;
use trunnion_formats::spirv::words::{Id, emit};

const BY_ADDRESS: u32 = StorageClass::PhysicalStorageBuffer as u32;

impl Declarations {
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
