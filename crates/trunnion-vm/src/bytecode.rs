//! The instruction set: how each op is encoded, checked and run.
//!
//! [`ops`] is the single table that defines every op. The types of an op's fields, in [`fields`],
//! determine how each field is verified while [`translate`] decodes a function, and how the
//! [`Interpreter`] fetches the field at run time.

mod constants;
mod define;
mod effects;
mod fields;
mod interpreter;
mod moves;
mod ops;
mod segments;
mod translate;

use trunnion_formats::module as format;

pub(crate) use constants::{count_calls, import_calls};
pub(crate) use effects::may_store_globals;
pub(crate) use interpreter::{Exit, Interpreter};
pub(crate) use translate::translate;

use crate::{Buffer, ElementType, Ref, Result, Signature, ValueType, limits};

/// Everything that a module's bytecode can refer to by ordinal.
pub(crate) struct Declarations {
    pub(crate) file: format::Module,
    pub(crate) import_signatures: Vec<Signature>,
    pub(crate) function_signatures: Vec<Signature>,
    types: Vec<ElementType>,
    rodata: Vec<Ref>,
}

impl Declarations {
    pub(crate) fn new(file: format::Module) -> Result<Self> {
        let size = file.global_bytes + file.global_refs * size_of::<Option<Ref>>();
        limits::check("the size of the module's globals", size, limits::GLOBAL_BYTES)?;
        let imports = file.imports.iter().map(|import| import.convention.parse());
        let functions = file.functions.iter().map(|function| function.convention.parse());
        let buffers = file.rodata.iter().map(|segment| Buffer::read_only(segment.data.clone()));
        Ok(Self {
            import_signatures: imports.collect::<Result<_>>()?,
            function_signatures: functions.collect::<Result<_>>()?,
            types: file.types.iter().map(|name| ElementType::parse(name)).collect::<Result<_>>()?,
            rodata: buffers.map(Ref::new).collect(),
            file,
        })
    }

    /// Returns the signature of a verified call's callee, which is a function or an import.
    fn signature(&self, callee: u32) -> &Signature {
        match as_import(callee) {
            Some(import) => &self.import_signatures[import],
            None => &self.function_signatures[callee as usize],
        }
    }

    pub(crate) fn function_name(&self, ordinal: usize) -> String {
        match &self.file.functions[ordinal].name {
            Some(name) => format!("{}.{name}", self.file.name),
            None => format!("{}.<function {ordinal}>", self.file.name),
        }
    }
}

/// A verified function: every register, ordinal and branch target is in range, every call matches
/// its callee's signature, and execution cannot run past the last op.
#[derive(Default)]
pub(crate) struct Function {
    pub(crate) word_registers: usize,
    pub(crate) ref_registers: usize,
    /// The register in which each argument arrives.
    pub(crate) parameters: Vec<(u16, ValueType)>,
    pub(crate) results: Vec<ValueType>,
    /// The messages of the function's `vm.fail` ops.
    pub(crate) messages: Vec<String>,
    ops: Vec<ops::Op>,
    /// The bytecode offset of each op's instruction, for looking the op up in the source map.
    pub(crate) offsets: Vec<u32>,
    /// The storage of every [`RegisterList`]: a length followed by that many registers.
    lists: Vec<u16>,
    edges: Vec<Edge>,
}

impl Function {
    #[inline]
    pub(crate) fn list(&self, RegisterList(at): RegisterList) -> &[u16] {
        let at = at as usize;
        &self.lists[at + 1..][..self.lists[at].into()]
    }

    #[inline]
    fn moves(&self, edge: Edge) -> &[[u16; 2]] {
        self.list(edge.moves).as_chunks().0
    }
}

/// The offset of a list of registers in [`Function::lists`]. Lists are stored out of line so that
/// every op has the same small size.
#[derive(Clone, Copy)]
pub(crate) struct RegisterList(u32);

/// A control-flow edge from one basic block to another.
#[derive(Clone, Copy)]
struct Edge {
    /// The index of the target block's first op.
    target: u32,
    /// A (source, target) pair of registers for each block argument, to be copied in order.
    moves: RegisterList,
}

/// A call of an import, or of a function in the same module.
#[derive(Clone, Copy)]
pub(crate) struct CallSite {
    callee: u32,
    /// The argument registers. Each variadic group is preceded by two counts: its number of
    /// repeats, and its total number of registers.
    pub(crate) operands: RegisterList,
    pub(crate) results: RegisterList,
}

/// Returns the import's ordinal if `callee` refers to an import, or `None` if `callee` refers to a
/// function in the same module.
#[inline]
fn as_import(callee: u32) -> Option<usize> {
    const IMPORT_BIT: u32 = 1 << 31;
    (callee & IMPORT_BIT != 0).then_some((callee & !IMPORT_BIT) as usize)
}
