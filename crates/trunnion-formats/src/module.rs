//! Compiled modules: the `.vmfb` files that `iree-compile` writes.

mod checksums;
mod container;
mod reader;
mod source_map;

use bytes::Bytes;
pub use checksums::{WeightChecksums, update_checksums};
pub(crate) use container::has_magic;
pub use source_map::{SourceLocation, SourceMap};

use crate::Result;

/// The advice to append to errors about a module from a compiler that is too old or too new.
pub const RECOMPILE: &str = "compile it again with an `iree-compile` from 3.11 to 3.14";

/// What a module file declares. Its bytecode is not verified here.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Module {
    /// The module's name, which prefixes its exports when other modules import them.
    pub name: String,
    /// The version that other modules may depend on.
    pub version: u32,
    /// Reflection attributes of the whole module.
    pub attributes: Attributes,
    /// The types that the bytecode names by ordinal, such as `i32` and `!hal.buffer`.
    pub types: Vec<String>,
    /// The modules that this module imports from.
    pub dependencies: Vec<Dependency>,
    /// The functions imported from other modules.
    pub imports: Vec<Import>,
    /// The exported functions.
    pub exports: Vec<Export>,
    /// Every function that the module defines, exported or not.
    pub functions: Vec<Function>,
    /// The constant data: strings, executables and weights.
    pub rodata: Vec<Rodata>,
    /// The size of the storage for numeric globals.
    pub global_bytes: usize,
    /// The number of globals that hold references.
    pub global_refs: usize,
    /// The source location of each instruction.
    pub source_map: SourceMap,
    /// The checksums of the embedded weights. Only a zipped module has checksums.
    pub weight_checksums: Option<WeightChecksums>,
}

/// Keys and values that describe a module or a function, in the order of the file.
#[derive(Clone, Debug, Default)]
pub struct Attributes(Vec<(String, String)>);

impl Attributes {
    /// Returns the value of `key`, such as `iree.abi.declaration`.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter().find_map(|(name, value)| (name == key).then_some(value))
    }

    /// Iterates over the keys and values.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }
}

/// Another module that this one needs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Dependency {
    /// The dependency's name, such as `hal`.
    pub name: String,
    /// The oldest acceptable version.
    pub minimum_version: u32,
    /// Whether the module can run without the dependency.
    pub optional: bool,
}

/// A function imported from another module.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Import {
    /// The other module's name, a dot, and the function's name.
    pub name: String,
    /// The calling convention, which encodes the argument and result types, such as `0rI_r`.
    pub convention: String,
    /// Whether the module can run without the import.
    pub optional: bool,
}

/// An exported function.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Export {
    /// The exported name, without the module's name.
    pub name: String,
    /// A valid index into [`Module::functions`].
    pub function: usize,
}

/// A function that the module defines.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Function {
    /// The exported name, or else the name in the source. `None` if that was stripped.
    pub name: Option<String>,
    /// The calling convention, which encodes the argument and result types, such as `0rI_r`.
    pub convention: String,
    /// The function's reflection attributes.
    pub attributes: Attributes,
    /// The function's instructions.
    pub bytecode: Bytes,
    /// The number of 32-bit registers that the function uses.
    pub word_registers: u16,
    /// The number of reference registers that the function uses.
    pub ref_registers: u16,
}

/// A segment of constant data.
#[derive(Clone)]
#[non_exhaustive]
pub struct Rodata {
    /// The name of the segment's zip entry, if it has one.
    pub name: Option<String>,
    /// The segment's bytes, which are shared with the module file.
    pub data: Bytes,
}

impl std::fmt::Debug for Rodata {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Rodata").field("name", &self.name).field("len", &self.data.len()).finish()
    }
}

impl Module {
    /// Parses a zipped or bare module. The bytecode and executables of a zipped module are verified
    /// against their checksums. Weights are neither copied nor read.
    pub fn parse(file: &Bytes) -> Result<Self> {
        reader::read(file)
    }
}
