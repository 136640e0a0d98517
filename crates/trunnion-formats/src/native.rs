//! IREE's executables for CUDA and HIP. Both have the same layout: modules of the vendor's code,
//! and the kernels that they export.

use crate::debug_info::{Origin, SourceFile};
use crate::executable::container_root;
use crate::flatbuffer::Table;
use crate::kernel::{Declaration, Parameter};
use crate::{Error, Result};

/// IREE's name for the format whose modules are PTX or cubins.
pub const CUDA_FORMAT: &str = "cuda-nvptx-fb";
/// IREE's name for the format whose modules are AMD code objects.
pub const HIP_FORMAT: &str = "rocm-hsaco-fb";

/// An executable for CUDA or HIP. Every export refers to a module that exists.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Executable<'a> {
    /// The code of each module, never empty.
    pub modules: Vec<&'a [u8]>,
    /// The kernels, by ordinal.
    pub exports: Vec<Export<'a>>,
    /// The source files that the exports' debug information refers to.
    pub source_files: Vec<SourceFile<'a>>,
}

/// One kernel of an [`Executable`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Export<'a> {
    /// The name by which a program looks up the kernel.
    pub name: &'a str,
    /// The kernel's name in the code, where characters such as `$` and `.` have been replaced.
    pub symbol: &'a str,
    /// The index of the kernel's module in [`Executable::modules`].
    pub module: usize,
    /// The workgroup size. No axis is 0.
    pub block: [u32; 3],
    /// The bytes of dynamic shared memory that a workgroup needs.
    pub shared_memory: u32,
    /// The number of 32-bit constant parameters, which follow the buffers.
    pub constant_count: usize,
    /// The number of buffer parameters, which come first.
    pub binding_count: usize,
    /// The kernel's debug information.
    pub origin: Origin<'a>,
}

// Field indices in the FlatBuffer schema.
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
    /// Parses an executable. `bytes` must start with its 64-byte header.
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
                .ok_or_else(|| Error::new("the module has no code"))
        })?;
        let exports = root.read_each(EXPORTS, "export", |table| export(table, modules.len()))?;
        let source_files = root.read_each(SOURCE_FILES, "source file", SourceFile::read)?;
        Ok(Self { modules, exports, source_files })
    }
}

impl Export<'_> {
    /// Rejects a kernel whose code cannot be launched as this export declares. A vendor's driver
    /// reads as many arguments as the code takes, however many were passed, so the code may take
    /// fewer arguments than the export but never more.
    pub fn check_against(&self, code: &Declaration) -> Result<()> {
        let Self { block, constant_count, binding_count, .. } = *self;
        let mut given = (std::iter::repeat_n(Parameter::ADDRESS_LEN, binding_count))
            .chain(std::iter::repeat_n(size_of::<u32>(), constant_count));
        let mismatch = code.parameters.iter().position(|taken| given.next() != Some(taken.len));
        let threads = block.into_iter().fold(1, u32::saturating_mul);
        let problem = match (mismatch, code.workgroup_size, code.max_threads) {
            (Some(index), ..) => format!(
                "the export declares {binding_count} bindings and {constant_count} constants, and \
                 parameter {index} of its code is a {}",
                code.parameters[index]
            ),
            (_, Some(fixed), _) if fixed != block => {
                format!(
                    "the export has workgroups of {block:?} threads, and its code needs {fixed:?}"
                )
            }
            (.., Some(limit)) if threads > limit => {
                format!(
                    "the export has workgroups of {block:?} threads, and its code allows {limit}"
                )
            }
            _ => return Ok(()),
        };
        Err(Error::new(problem))
    }
}

fn export(table: Table<'_>, module_count: usize) -> Result<Export<'_>> {
    let symbol = table.string(EXPORT_SYMBOL)?;
    let name = table.string(EXPORT_NAME)?;
    // Older compilers record only the symbol.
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
    let problem = if symbol.is_empty() {
        "the kernel has no name".into()
    } else if module >= module_count {
        format!("{name:?} is in module {module}, and there are only {module_count}")
    } else if block.contains(&0) {
        format!("{name:?} has an empty workgroup of {block:?} threads")
    } else {
        return Ok(export);
    };
    Err(Error::new(problem))
}
