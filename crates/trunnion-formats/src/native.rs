//! The compiler's executables for CUDA and for HIP, which are laid out alike: modules of the
//! vendor's code, and the kernels that they export.

use crate::debug_info::{Origin, SourceFile};
use crate::executable::container_root;
use crate::flatbuffer::Table;
use crate::kernel::{Declaration, Parameter};
use crate::{Error, Result};

/// The compiler's name for the format whose modules are PTX or cubins.
pub const CUDA_FORMAT: &str = "cuda-nvptx-fb";
/// The same for that whose modules are code objects.
pub const HIP_FORMAT: &str = "rocm-hsaco-fb";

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
pub(crate) const EXPORTS: usize = 0;
const MODULES: usize = 1;
const SOURCE_FILES: usize = 2;
const MODULE_IMAGE: usize = 0;
const EXPORT_MODULE: usize = 0;
const EXPORT_SYMBOL: usize = 1;
const EXPORT_BLOCK: usize = 2;
const EXPORT_SHARED_MEMORY: usize = 3;
const EXPORT_CONSTANT_COUNT: usize = 4;
pub(crate) const EXPORT_BINDINGS: usize = 5;
const EXPORT_ORIGIN: usize = 6;
const EXPORT_NAME: usize = 7;

impl<'a> Executable<'a> {
    /// Reads an executable, from its 64-byte header on.
    pub fn read(bytes: &'a [u8]) -> Result<Self> {
        if !matches!(bytes.get(..4), Some(b"CDA1" | b"HIP1")) {
            return Err(Error::new(
                "not a native executable: it starts with neither CDA1 nor HIP1",
            ));
        }
        let root = container_root(bytes)?;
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

impl Export<'_> {
    /// Refuses a kernel that cannot be launched as this export says. A vendor reads as many arguments
    /// as the code takes, whatever it was given, so the code may take fewer but never more.
    pub fn check_against(&self, code: &Declaration) -> Result<()> {
        let Self { block, constant_count, binding_count, .. } = *self;
        let mut given = (std::iter::repeat_n(Parameter::ADDRESS_LEN, binding_count))
            .chain(std::iter::repeat_n(size_of::<u32>(), constant_count));
        let misfit = code.parameters.iter().position(|taken| given.next() != Some(taken.len));
        let threads = block.into_iter().fold(1, u32::saturating_mul);
        let fault = match (misfit, code.workgroup_size, code.max_threads) {
            (Some(index), ..) => format!(
                "it is said to take {binding_count} bindings and {constant_count} constants, and \
                 parameter {index} of its code is a {}",
                code.parameters[index]
            ),
            (_, Some(fixed), _) if fixed != block => {
                format!("it has workgroups of {block:?} threads, and its code needs {fixed:?}")
            }
            (.., Some(most)) if threads > most => {
                format!("it has workgroups of {block:?} threads, and its code allows {most}")
            }
            _ => return Ok(()),
        };
        Err(Error::new(fault))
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
