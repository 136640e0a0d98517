//! Code for AMD GPUs: code objects, offload bundles, and IREE's executable container for HSA.

mod bundle;
mod code_object;
mod isa;

pub use bundle::Bundle;
pub use code_object::{Argument, ArgumentKind, CodeObject, Kernel};
pub use isa::Isa;

use crate::debug_info::Origin;
use crate::executable::container_root;
use crate::flatbuffer::Table;
use crate::{Error, Result};

/// An executable for HSA. Its exports have been checked against their code objects.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Executable<'a> {
    /// The code objects.
    pub modules: Vec<CodeObject<'a>>,
    /// The kernels, by ordinal.
    pub exports: Vec<Export<'a>>,
}

/// One kernel of an [`Executable`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Export<'a> {
    /// The index of the kernel's code object in [`Executable::modules`].
    pub module: usize,
    /// The kernel's metadata. An export from a container always has a [`Kernel::block`].
    pub kernel: Kernel,
    /// The kernel's debug information.
    pub origin: Origin<'a>,
}

// Field indices in the FlatBuffer schema.
pub(crate) const EXPORTS: usize = 1;
const MODULES: usize = 2;
const MODULE_IMAGE: usize = 0;
const EXPORT_SYMBOL: usize = 0;
const EXPORT_BLOCK: usize = 1;
const EXPORT_CONSTANT_COUNT: usize = 2;
pub(crate) const EXPORT_BINDINGS: usize = 3;
const EXPORT_ORIGIN: usize = 4;

impl<'a> Executable<'a> {
    /// Parses IREE's `AMD1` container, or a bare code object, all of whose kernels become exports.
    pub fn read(bytes: &'a [u8]) -> Result<Self> {
        if !bytes.starts_with(b"AMD1") {
            let module = CodeObject::read(bytes)?;
            let kernels = module.kernels.iter().cloned();
            let exports = kernels
                .map(|kernel| Export { module: 0, kernel, origin: Origin::default() })
                .collect();
            return Ok(Self { modules: vec![module], exports });
        }
        let root = container_root(bytes)?;
        let read_module = |module: Table<'a>| CodeObject::read(module.bytes(MODULE_IMAGE)?);
        let modules = root.read_each(MODULES, "module", read_module)?;
        let exports = root.read_each(EXPORTS, "export", |table| export(table, &modules))?;
        Ok(Self { modules, exports })
    }
}

fn export<'a>(table: Table<'a>, modules: &[CodeObject<'_>]) -> Result<Export<'a>> {
    let symbol = table.string(EXPORT_SYMBOL)?;
    let found = modules.iter().enumerate().find_map(|(index, module)| {
        Some((index, module.kernels.iter().find(|kernel| kernel.symbol == symbol)?))
    });
    let (module, kernel) =
        found.ok_or_else(|| Error::new(format!("no module has the kernel {symbol:?}")))?;
    let declared = (
        table.scalar::<u32>(EXPORT_CONSTANT_COUNT)? as usize,
        table.scalars::<u64>(EXPORT_BINDINGS)?.len(),
    );
    let actual = (kernel.constant_count(), kernel.binding_count());
    if declared != actual {
        return Err(Error::new(format!(
            "{symbol:?} declares {} constants and {} bindings, and its code takes {} and {}",
            declared.0, declared.1, actual.0, actual.1
        )));
    }
    let block = table.scalar(EXPORT_BLOCK)?;
    kernel.check_block(block)?;
    let origin = Origin::read(table.table(EXPORT_ORIGIN)?)?;
    Ok(Export { module, kernel: Kernel { block: Some(block), ..kernel.clone() }, origin })
}
