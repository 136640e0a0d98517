//! Reads the tables of a module's FlatBuffer.
//!
//! A field is identified by its index in its table, in the order of IREE's schema,
//! `bytecode_module_def.fbs`.

use std::cell::Cell;

use bytes::Bytes;

use super::container::{Container, cut_short};
use super::source_map::{self, first_mapped};
use super::{
    Attributes, Dependency, Export, Function, Import, Module, RECOMPILE, Rodata, SourceMap,
};
use crate::flatbuffer::Table;
use crate::{Error, Result};

const BYTECODE_MAJOR: u32 = 17;
const BYTECODE_MINOR: u32 = 0;
/// The feature bits for f32, f64, yielding and unwinding.
const KNOWN_FEATURES: u32 = 0b1111;
/// The bit that marks an import or a dependency as optional.
const OPTIONAL_FLAG: u32 = 0b10;

/// The fields of the root table.
pub(super) mod root {
    pub(super) const NAME: usize = 0;
    pub(super) const VERSION: usize = 1;
    pub(super) const FEATURES: usize = 2;
    pub(super) const ATTRIBUTES: usize = 3;
    pub(super) const TYPES: usize = 4;
    pub(super) const DEPENDENCIES: usize = 5;
    pub(super) const IMPORTS: usize = 6;
    pub(super) const EXPORTS: usize = 7;
    pub(super) const SIGNATURES: usize = 8;
    pub(super) const RODATA: usize = 9;
    pub(super) const STATE: usize = 11;
    pub(super) const DESCRIPTORS: usize = 12;
    pub(super) const BYTECODE_VERSION: usize = 13;
    pub(super) const BYTECODE: usize = 14;
    pub const DEBUG_DATABASE: usize = 15;
}

pub(super) fn read(file: &Bytes) -> Result<Module> {
    let container = Container::open(file)?;
    let root = Table::root(container.flatbuffer)?;
    check_compatible(root)?;
    let budget = Cell::new(16 * container.flatbuffer.len() + (1 << 20));
    Reader { file, container, root, budget }.module()
}

fn check_compatible(root: Table<'_>) -> Result<()> {
    let version: u32 = root.scalar(root::BYTECODE_VERSION)?;
    let major = version >> 16;
    let minor = version & 0xFFFF;
    if major != BYTECODE_MAJOR || minor > BYTECODE_MINOR {
        return Err(Error::new(format!(
            "the module has bytecode version {major}.{minor}, and this runtime runs version \
             {BYTECODE_MAJOR}.{BYTECODE_MINOR}; {RECOMPILE}"
        )));
    }
    match root.scalar::<u32>(root::FEATURES)? & !KNOWN_FEATURES {
        0 => Ok(()),
        bits => {
            Err(Error::new(format!("the module needs unknown features ({bits:#x}); {RECOMPILE}")))
        }
    }
}

struct Reader<'a> {
    file: &'a Bytes,
    container: Container<'a>,
    root: Table<'a>,
    /// How many more bytes the parsed module may take. Many offsets may point to the same table, so
    /// without a limit a small file could expand into a huge module.
    budget: Cell<usize>,
}

impl<'a> Reader<'a> {
    /// Deducts `bytes` from the budget, or returns an error if the budget is exhausted.
    fn spend(&self, bytes: usize) -> Result<()> {
        let left = self.budget.get().checked_sub(bytes).ok_or_else(|| {
            Error::new("the module is damaged: its tables describe far more than the file holds")
        })?;
        self.budget.set(left);
        Ok(())
    }

    fn text(&self, text: &str) -> Result<String> {
        self.spend(text.len())?;
        Ok(text.into())
    }

    fn string(&self, table: Table<'a>, field: usize) -> Result<String> {
        self.text(table.string(field)?)
    }

    /// Reads each table of the vector in `field`.
    fn each<T>(
        &self,
        table: Table<'a>,
        field: usize,
        mut read: impl FnMut(Table<'a>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let items = table.tables(field)?;
        self.spend(items.len() * size_of::<T>())?;
        items.map(|item| read(item?)).collect()
    }

    fn attributes(&self, table: Table<'a>, field: usize) -> Result<Attributes> {
        self.each(table, field, |pair| Ok((self.string(pair, 0)?, self.string(pair, 1)?)))
            .map(Attributes)
    }

    fn module(&self) -> Result<Module> {
        let is_optional = |table: Table<'_>| Ok(table.scalar::<u32>(2)? & OPTIONAL_FLAG != 0);
        let state = self.root.table(root::STATE)?;
        let count = |field| state.map_or(Ok(0), |state| state.scalar::<u32>(field));
        let mut functions = self.functions()?;
        let flatbuffer = self.file.slice_ref(self.container.flatbuffer);
        let source_map = SourceMap { flatbuffer, function_count: functions.len() };
        Ok(Module {
            name: self.string(self.root, root::NAME)?,
            version: self.root.scalar(root::VERSION)?,
            attributes: self.attributes(self.root, root::ATTRIBUTES)?,
            types: self.each(self.root, root::TYPES, |table| self.string(table, 0))?,
            dependencies: self.each(self.root, root::DEPENDENCIES, |table| {
                Ok(Dependency {
                    name: self.string(table, 0)?,
                    minimum_version: table.scalar(1)?,
                    optional: is_optional(table)?,
                })
            })?,
            imports: self.each(self.root, root::IMPORTS, |table| {
                let convention = table.table(1)?.map(|signature| self.string(signature, 0));
                Ok(Import {
                    name: self.string(table, 0)?,
                    convention: convention.transpose()?.unwrap_or_default(),
                    optional: is_optional(table)?,
                })
            })?,
            exports: self.each(self.root, root::EXPORTS, |t| self.export(t, &mut functions))?,
            functions,
            rodata: self.each(self.root, root::RODATA, |table| self.rodata(table))?,
            global_bytes: count(0)? as usize,
            global_refs: count(1)? as usize,
            source_map,
            weight_checksums: self.container.weight_checksums.clone(),
        })
    }

    fn export(&self, table: Table<'a>, functions: &mut [Function]) -> Result<Export> {
        let name = self.string(table, 0)?;
        let function = table.scalar::<u32>(1)? as usize;
        let target = functions.get_mut(function).ok_or_else(|| {
            Error::new(format!("the module is damaged: its export `{name}` names no function"))
        })?;
        target.name = Some(name.clone());
        Ok(Export { name, function })
    }

    fn functions(&self) -> Result<Vec<Function>> {
        let damaged = || Error::new("the module is damaged: a function has no bytecode");
        let all_bytecode = self.root.bytes(root::BYTECODE)?;
        let mut descriptors = self.root.scalars::<[u32; 5]>(root::DESCRIPTORS)?;
        let source_names = match self.root.table(root::DEBUG_DATABASE)? {
            Some(database) => {
                self.each(database, source_map::FUNCTIONS, |source| self.string(source, 0))?
            }
            None => Vec::new(),
        };
        let unnamed = first_mapped(source_names.len(), descriptors.len());
        let mut source_names = std::iter::repeat_n(String::new(), unnamed).chain(source_names);
        self.each(self.root, root::SIGNATURES, |signature| {
            let [offset, len, _features, _blocks, registers] =
                descriptors.next().ok_or_else(damaged)?;
            let rest = all_bytecode.get(offset as usize..);
            let bytecode = rest.and_then(|rest| rest.get(..len as usize)).ok_or_else(damaged)?;
            self.spend(bytecode.len())?;
            Ok(Function {
                name: source_names.next().filter(|name| !name.is_empty()),
                convention: self.string(signature, 0)?,
                attributes: self.attributes(signature, 1)?,
                bytecode: self.file.slice_ref(bytecode),
                word_registers: registers as u16,
                ref_registers: (registers >> 16) as u16,
            })
        })
    }

    fn rodata(&self, table: Table<'a>) -> Result<Rodata> {
        // The tag of a FlatBuffer union, which is 0 if the union is absent.
        const UNCOMPRESSED: u8 = 1;
        if table.scalar::<u8>(0)? > UNCOMPRESSED {
            return Err(Error::new("the module has constant data in an unknown compression"));
        }
        // The data is either inside the FlatBuffer (field 2), or after it at an offset (field 3)
        // with a length (field 4).
        let len = table.scalar::<u64>(4)? as usize;
        if len == 0 {
            return Ok(Rodata { name: None, data: self.file.slice_ref(table.bytes(2)?) });
        }
        let start = self.container.external_base.saturating_add(table.scalar::<u64>(3)? as usize);
        let end = start.saturating_add(len);
        if end > self.file.len() {
            return Err(cut_short(self.file, end));
        }
        let name = self.container.names.get(&start).map(|name| self.text(name)).transpose()?;
        Ok(Rodata { name, data: self.file.slice(start..end) })
    }
}
