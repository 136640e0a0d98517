use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use trunnion_formats::module as format;

use crate::bytecode::{self, Declarations, Function};
use crate::{Attributes, Dependency, Import, Result, Rodata, Signature, Value};

/// A compiled module, verified and translated. Clones share it.
#[derive(Clone)]
pub struct Module(Arc<Program>);

pub(crate) struct Program {
    pub(crate) declarations: Declarations,
    pub(crate) functions: Vec<Function>,
}

/// A place where a module calls an import.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ImportCall {
    /// The calling function, with its module's name.
    pub caller: String,
    /// Each argument, if it is the same constant whenever the call is reached. The values of
    /// variadic groups follow one another, and constant data is a [`Buffer`](crate::Buffer).
    pub arguments: Vec<Option<Value>>,
    /// The places among the caller's results that always hold the one object that this call gives.
    pub returned_at: Vec<usize>,
    /// Where the object in the first argument always comes from, if that is known.
    pub first_object: Option<ObjectSource>,
    /// What identifies the object that this call returns, within its caller.
    pub result: ObjectSource,
    /// The ordinal of the caller, and the index of the op in it.
    pub(crate) op: (usize, usize),
}

/// Where an object comes from, within one function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ObjectSource {
    /// The function's parameter at this position.
    Parameter(usize),
    /// The result of the call that this number identifies.
    Call(u32),
}

impl Module {
    /// Loads the contents of a `.vmfb` file. Its weights are neither copied nor touched.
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

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    fn file(&self) -> &format::Module {
        &self.0.declarations.file
    }

    /// The prefix by which other modules name its exports.
    pub fn name(&self) -> &str {
        &self.file().name
    }

    /// The version that other modules may depend on.
    pub fn version(&self) -> u32 {
        self.file().version
    }

    /// Reflection attributes of the whole module.
    pub fn attributes(&self) -> &Attributes {
        &self.file().attributes
    }

    /// The modules that it imports from.
    pub fn dependencies(&self) -> &[Dependency] {
        &self.file().dependencies
    }

    /// The functions that it takes from other modules.
    pub fn imports(&self) -> &[Import] {
        &self.file().imports
    }

    /// Its constant data: strings, executables and weights.
    pub fn rodata(&self) -> &[Rodata] {
        &self.file().rodata
    }

    /// The checksums of its weights, if its file has any.
    pub fn weight_checksums(&self) -> Option<&format::WeightChecksums> {
        self.file().weight_checksums.as_ref()
    }

    /// The functions that it offers, with `__init` and `__deinit` if it has them.
    pub fn exports(&self) -> impl ExactSizeIterator<Item = Export> {
        (0..self.file().exports.len()).map(|index| Export { module: self.clone(), index })
    }

    /// The export called `name`, which leaves out the module's name.
    pub fn export(&self, name: &str) -> Option<Export> {
        let index = self.file().exports.iter().position(|export| export.name == name)?;
        Some(Export { module: self.clone(), index })
    }

    /// Every call of an import, such as `hal.executable.create`, found without running anything.
    pub fn import_calls(&self, import: &str) -> Vec<ImportCall> {
        let Some(import) = self.imports().iter().position(|known| known.name == import) else {
            return Vec::new();
        };
        let Program { declarations, functions } = self.program();
        let calls_in =
            |(ordinal, function)| bytecode::import_calls(declarations, function, ordinal, import);
        functions.iter().enumerate().flat_map(calls_in).collect()
    }

    /// How many places call an import. This is much faster than [`import_calls`](Self::import_calls).
    pub fn count_import_calls(&self, import: &str) -> usize {
        let import = self.imports().iter().position(|known| known.name == import);
        let count_in =
            |function| import.map_or(0, |import| bytecode::count_calls(function, import));
        self.0.functions.iter().map(count_in).sum()
    }

    /// The places of the inlined operations that one of its calls stands for.
    pub fn locate_inlined(&self, call: &ImportCall) -> Vec<Option<format::SourcePlace<'_>>> {
        let (function, index) = call.op;
        let offset = self.0.functions.get(function).and_then(|code| code.offsets.get(index));
        offset.map_or(Vec::new(), |&at| self.file().source_map.locate_inlined(function, at))
    }

    /// The message of every `vm.fail`, in the order of the code.
    pub fn failure_messages(&self) -> impl Iterator<Item = &str> {
        self.0.functions.iter().flat_map(|function| &function.messages).map(String::as_str)
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Module").field(&self.name()).finish()
    }
}

/// A function that a module offers. Any [`Context`](crate::Context) of that module can call it.
#[derive(Clone)]
pub struct Export {
    module: Module,
    index: usize,
}

impl Export {
    /// The module that offers it.
    pub fn module(&self) -> &Module {
        &self.module
    }

    /// The name, without that of the module.
    pub fn name(&self) -> &str {
        &self.module.file().exports[self.index].name
    }

    /// The types of its arguments and results.
    pub fn signature(&self) -> &Signature {
        &self.module.0.declarations.function_signatures[self.function()]
    }

    /// The signature as the file spells it, such as `0rr_r`.
    pub fn convention(&self) -> &str {
        &self.module.file().functions[self.function()].convention
    }

    /// Its reflection attributes.
    pub fn attributes(&self) -> &Attributes {
        &self.module.file().functions[self.function()].attributes
    }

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
