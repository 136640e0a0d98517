//! The compiler's executables for CUDA: modules of PTX, and the kernels that they export.

use crate::debug_info::{Origin, SourceFile};
use crate::executable::container_root;
use crate::flatbuffer::Table;
use crate::{Error, Result};

/// The compiler's name for the format.
pub const FORMAT: &str = "cuda-nvptx-fb";

/// An executable whose exports all name one of its modules.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Executable<'a> {
    /// The code of each module, which is not empty.
    pub modules: Vec<&'a [u8]>,
    /// The kernels, by ordinal.
    pub exports: Vec<Export<'a>>,
    /// The files that the exports' origins name.
    pub source_files: Vec<SourceFile<'a>>,
}

/// One kernel of an [`Executable`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Export<'a> {
    /// The name that a program looks it up by.
    pub name: &'a str,
    /// Its name in the code, where characters such as `$` and `.` have been replaced.
    pub symbol: &'a str,
    /// Its place in [`Executable::modules`].
    pub module: usize,
    /// The threads of a workgroup along each axis, none of them 0.
    pub block: [u32; 3],
    /// The bytes of dynamic shared memory that a workgroup needs.
    pub shared_memory: u32,
    /// How many 32-bit constants follow the buffers in its parameters.
    pub constant_count: usize,
    /// How many buffers its parameters start with.
    pub binding_count: usize,
    /// Where it came from.
    pub origin: Origin<'a>,
}

// The fields' indices in the schema.
const EXPORTS: usize = 0;
const MODULES: usize = 1;
const SOURCE_FILES: usize = 2;
const MODULE_IMAGE: usize = 0;
const EXPORT_MODULE: usize = 0;
const EXPORT_SYMBOL: usize = 1;
const EXPORT_BLOCK: usize = 2;
const EXPORT_SHARED_MEMORY: usize = 3;
const EXPORT_CONSTANT_COUNT: usize = 4;
const EXPORT_BINDINGS: usize = 5;
const EXPORT_ORIGIN: usize = 6;
const EXPORT_NAME: usize = 7;

impl<'a> Executable<'a> {
    /// Reads an executable, from its 64-byte header on.
    pub fn read(bytes: &'a [u8]) -> Result<Self> {
        if !bytes.starts_with(b"CDA1") {
            return Err(Error::new("not a CUDA executable: it does not start with CDA1"));
        }
        Self::from_root(container_root(bytes)?)
    }

    pub(crate) fn from_root(root: Table<'a>) -> Result<Self> {
        let modules = root.read_each(MODULES, "module", |module| {
            Some(module.bytes(MODULE_IMAGE)?)
                .filter(|image| !image.is_empty())
                .ok_or_else(|| Error::new("it has no code"))
        })?;
        let exports = root.read_each(EXPORTS, "export", |table| export(table, modules.len()))?;
        let source_files = root.read_each(SOURCE_FILES, "source file", SourceFile::read)?;
        Ok(Self { modules, exports, source_files })
    }
}

fn export(table: Table<'_>, module_count: usize) -> Result<Export<'_>> {
    let (symbol, name) = (table.string(EXPORT_SYMBOL)?, table.string(EXPORT_NAME)?);
    // Older compilers give only the symbol.
    let name = if name.is_empty() { symbol } else { name };
    let export = Export {
        name,
        symbol,
        module: table.scalar::<u32>(EXPORT_MODULE)? as usize,
        block: table.scalar(EXPORT_BLOCK)?,
        shared_memory: table.scalar(EXPORT_SHARED_MEMORY)?,
        constant_count: table.scalar::<u32>(EXPORT_CONSTANT_COUNT)? as usize,
        binding_count: table.scalars::<u64>(EXPORT_BINDINGS)?.len(),
        origin: (table.table(EXPORT_ORIGIN).and_then(Origin::read))
            .map_err(|error| error.within(format_args!("the debug information of {name:?}")))?,
    };
    let Export { module, block, .. } = export;
    let fault = if symbol.is_empty() {
        "it has no name".into()
    } else if module >= module_count {
        format!("{name:?} is in module {module}, and there are only {module_count}")
    } else if block.contains(&0) {
        format!("{name:?} has an empty workgroup of {block:?} threads")
    } else {
        return Ok(export);
    };
    Err(Error::new(fault))
}
