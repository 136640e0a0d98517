//! Loaded modules and their exports, and what can be learned about a module without running it.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use trunnion_formats::module as format;

use crate::bytecode::{self, Declarations, Function};
use crate::{Attributes, Dependency, Import, Result, Rodata, Signature, Value};

/// A compiled module that has been verified and translated. Cloning a `Module` only clones a
/// handle.
#[derive(Clone)]
pub struct Module(Arc<Program>);

pub(crate) struct Program {
    pub(crate) declarations: Declarations,
    pub(crate) functions: Vec<Function>,
}

/// One call site of an import, with what static analysis could determine about the call.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ImportCall {
    /// The qualified name (`module.function`) of the calling function.
    pub caller: String,
    /// The value of each argument that is the same constant on every path to the call, and `None`
    /// for the other arguments. Variadic groups are flattened, and constant data appears as a
    /// [`Buffer`](crate::Buffer).
    pub arguments: Vec<Option<Value>>,
    /// The indices of the calling function's results that always hold the object that this call
    /// returns. Empty unless the import's only result is a reference.
    pub result_indices: Vec<usize>,
    /// The origin of the object in the first argument, if it is the same on every path.
    pub first_object: Option<ObjectSource>,
    /// Identifies the object that this call returns, for comparison with the
    /// [`first_object`](Self::first_object) of other calls in the same function.
    pub result: ObjectSource,
    /// The ordinal of the calling function, and the index of the call op in that function.
    pub(crate) op: (usize, usize),
}

/// Where an object comes from, within one function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ObjectSource {
    /// The function's parameter at this position.
    Parameter(usize),
    /// The result of a call. The number identifies the call site within the function.
    Call(u32),
}

impl Module {
    /// Loads the contents of a `.vmfb` file. Embedded weights are neither copied nor read.
    pub fn load(file: Bytes) -> Result<Self> {
        let declarations = Declarations::new(format::Module::parse(&file)?)?;
        let functions = (0..declarations.file.functions.len())
            .map(|ordinal| bytecode::translate(&declarations, ordinal))
            .collect::<Result<_>>()?;
        Ok(Self(Arc::new(Program { declarations, functions })))
    }

    pub(crate) fn program(&self) -> &Program {
        &self.0
    }

    pub(crate) fn ptr_eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    fn file(&self) -> &format::Module {
        &self.0.declarations.file
    }

    /// The module's name, which is the prefix under which other modules import its exports.
    pub fn name(&self) -> &str {
        &self.file().name
    }

    /// The module's version, which is checked against the minimum that each importer requires.
    pub fn version(&self) -> u32 {
        self.file().version
    }

    /// Reflection attributes of the whole module.
    pub fn attributes(&self) -> &Attributes {
        &self.file().attributes
    }

    /// The modules that this module imports from.
    pub fn dependencies(&self) -> &[Dependency] {
        &self.file().dependencies
    }

    /// The functions that this module imports.
    pub fn imports(&self) -> &[Import] {
        &self.file().imports
    }

    /// The module's segments of constant data: strings, executables and weights.
    pub fn rodata(&self) -> &[Rodata] {
        &self.file().rodata
    }

    /// The checksums of the module's weights, if the file has any.
    pub fn weight_checksums(&self) -> Option<&format::WeightChecksums> {
        self.file().weight_checksums.as_ref()
    }

    /// The exported functions, including `__init` and `__deinit` if the module has them.
    pub fn exports(&self) -> impl ExactSizeIterator<Item = Export> {
        (0..self.file().exports.len()).map(|index| Export { module: self.clone(), index })
    }

    /// Looks up an export by its unqualified name.
    pub fn export(&self, name: &str) -> Option<Export> {
        let index = self.file().exports.iter().position(|export| export.name == name)?;
        Some(Export { module: self.clone(), index })
    }

    /// Finds every call site of an import, such as `hal.executable.create`, by static analysis.
    pub fn import_calls(&self, import: &str) -> Vec<ImportCall> {
        let Some(import) = self.imports().iter().position(|known| known.name == import) else {
            return Vec::new();
        };
        let Program { declarations, functions } = self.program();
        let calls_in =
            |(ordinal, function)| bytecode::import_calls(declarations, function, ordinal, import);
        functions.iter().enumerate().flat_map(calls_in).collect()
    }

    /// Counts the call sites of an import. This is much faster than
    /// [`import_calls`](Self::import_calls), because no constants are propagated.
    pub fn count_import_calls(&self, import: &str) -> usize {
        let import = self.imports().iter().position(|known| known.name == import);
        let count_in =
            |function| import.map_or(0, |import| bytecode::count_calls(function, import));
        self.0.functions.iter().map(count_in).sum()
    }

    /// Returns the source location of each inlined operation that the compiler merged into `call`.
    /// An entry is `None` if its operation was not inlined or has no known location.
    pub fn locate_inlined(&self, call: &ImportCall) -> Vec<Option<format::SourceLocation<'_>>> {
        let (function, index) = call.op;
        let offset = self.0.functions.get(function).and_then(|code| code.offsets.get(index));
        offset.map_or(Vec::new(), |&at| self.file().source_map.locate_inlined(function, at))
    }

    /// The message of every `vm.fail` op, in bytecode order.
    pub fn failure_messages(&self) -> impl Iterator<Item = &str> {
        self.0.functions.iter().flat_map(|function| &function.messages).map(String::as_str)
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Module").field(&self.name()).finish()
    }
}

/// An exported function. Any [`Context`](crate::Context) that contains the function's module can
/// call it.
#[derive(Clone)]
pub struct Export {
    module: Module,
    index: usize,
}

impl Export {
    /// The module that exports the function.
    pub fn module(&self) -> &Module {
        &self.module
    }

    /// The function's name, without the module prefix.
    pub fn name(&self) -> &str {
        &self.module.file().exports[self.index].name
    }

    /// The types of the function's arguments and results.
    pub fn signature(&self) -> &Signature {
        &self.module.0.declarations.function_signatures[self.function()]
    }

    /// The signature as a calling convention string, such as `0rr_r`, exactly as the file stores
    /// it.
    pub fn convention(&self) -> &str {
        &self.module.file().functions[self.function()].convention
    }

    /// The function's reflection attributes.
    pub fn attributes(&self) -> &Attributes {
        &self.module.file().functions[self.function()].attributes
    }

    /// The function's ordinal in its module.
    pub(crate) fn function(&self) -> usize {
        self.module.file().exports[self.index].function
    }
}

impl fmt::Display for Export {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.module.name(), self.name())
    }
}

impl fmt::Debug for Export {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}{}", self.signature())
    }
}
