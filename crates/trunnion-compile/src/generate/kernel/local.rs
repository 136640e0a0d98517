//! The memory that a workgroup owns.
//!
//! IREE's compiler would give each CUDA kernel of an executable the shared memory of all of them
//! together. So on CUDA, all arrays are views of one block, which every variant uses from its
//! start.

use super::memory::Role;
use super::{Kernel, Memory, Type, Value};
use crate::generate::machine::Language;

/// The symbol of a CUDA executable's block of shared memory.
pub const SHARED_BLOCK: &str = "@shared";
/// Stands for the block's type, which is known once all variants of a kernel are built.
pub const SHARED_BLOCK_TYPE: &str = "<shared block>";
/// A line of shared memory's banks, and a multiple of a CPU's cache line.
const ARRAY_ALIGNMENT: i64 = 128;
/// The alignment that IREE's compiler declares for the block.
const BLOCK_ALIGNMENT: i64 = 16;

impl Kernel {
    fn local_array(&mut self, element: Type, length: i64, operation: &str) -> Memory {
        let space = if self.machine.is_gpu() {
            "#gpu.address_space<workgroup>"
        } else {
            "#iree_codegen.workgroup_local"
        };
        let memref_type = format!("memref<{length}x{}, {space}>", element.text(1));
        let value = self.fresh(element, 1, 0);
        let name = self.name(value);
        self.write(0, &format!("{name} = {operation} {memref_type}"));
        Memory {
            name,
            memref_type,
            element,
            role: Role::Local,
            is_small: true,
            least_length: length,
            vectors: None,
        }
    }

    fn view(&mut self, element: Type, length: i64, offset: Value) -> Memory {
        let operation = format!("memref.get_global {SHARED_BLOCK} : {SHARED_BLOCK_TYPE}");
        let block = self.pure(Type::I8, 1, operation, &[]);
        let [block, offset] = [block, offset].map(|value| self.name(value));
        let view = format!("memref.view {block}[{offset}][] : {SHARED_BLOCK_TYPE} to");
        self.local_array(element, length, &view)
    }

    /// An array that the threads of a workgroup share. Its elements start undefined.
    pub fn local(&mut self, element: Type, length: i64) -> Memory {
        let [memory] = self.overlaid([(element, length)], None);
        memory
    }

    /// Local arrays, as elements and lengths, that occupy the same memory. Only on CUDA can their
    /// elements differ, or their address be made a multiple of `alignment` bytes.
    pub fn overlaid<const N: usize>(
        &mut self,
        arrays: [(Type, i64); N],
        alignment: Option<i64>,
    ) -> [Memory; N] {
        let start = self.local_bytes;
        let bytes = arrays.iter().map(|(element, length)| element.bytes() * length).max();
        let bytes = bytes.unwrap_or(0) + alignment.map_or(0, |it| it - BLOCK_ALIGNMENT);
        self.local_bytes += (bytes + ARRAY_ALIGNMENT - 1) / ARRAY_ALIGNMENT * ARRAY_ALIGNMENT;
        if !self.machine.speaks(Language::Ptx) {
            let element = arrays[0].0;
            let allocation = "memref.alloc() alignment = 64 :";
            let memory = self.local_array(element, bytes / element.bytes(), allocation);
            return arrays.map(|_| memory.clone());
        }
        // The arrays are declared at the start of the kernel, even when a branch uses them first.
        let inner = self.scopes.split_off(1);
        let mut offset = self.integer(Type::Index, start);
        if let Some(alignment) = alignment {
            let unaligned = self.view(Type::I8, 1, offset);
            let address = self.byte_address(&unaligned, &0.into(), Type::I32);
            let negated = self.with_integer("muli", address, -1);
            let gap = self.with_integer("andi", negated, alignment - 1);
            let gap = self.convert(gap, Type::Index);
            offset = self.add(offset, gap);
        }
        let views = arrays.map(|(element, length)| self.view(element, length, offset));
        self.scopes.extend(inner);
        views
    }
}
