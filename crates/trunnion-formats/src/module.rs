//! Compiled modules: the `.vmfb` files that `iree-compile` writes.

mod checksums;
mod container;
mod reader;
mod source_map;

use bytes::Bytes;
pub use checksums::WeightChecksums;
pub(crate) use container::starts_right;
pub use source_map::{SourceMap, SourcePlace};

use crate::Result;

/// The way out for a module from a compiler that is too old or too new.
pub const RECOMPILE: &str = "compile it again with an `iree-compile` from 3.11 to 3.14";

/// What a module file declares. Its bytecode is not verified here.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Module {
    /// The prefix by which other modules name its exports.
    pub name: String,
    /// The version that other modules may depend on.
    pub version: u32,
    /// Reflection attributes of the whole module.
    pub attributes: Attributes,
    /// The types that the bytecode names by ordinal, such as `i32` and `!hal.buffer`.
    pub types: Vec<String>,
    /// The modules that it imports from.
    pub dependencies: Vec<Dependency>,
    /// The functions that it takes from other modules.
    pub imports: Vec<Import>,
    /// The functions that it offers.
    pub exports: Vec<Export>,
    /// Every function that it defines, exported or not.
    pub functions: Vec<Function>,
    /// Its constant data: strings, executables and weights.
    pub rodata: Vec<Rodata>,
    /// The size of the storage for its numeric globals.
    pub global_bytes: usize,
    /// How many of its globals hold references.
    pub global_refs: usize,
    /// Where its instructions came from.
    pub source_map: SourceMap,
    /// Absent if it is not zipped, as it then has no checksums.
    pub weight_checksums: Option<WeightChecksums>,
}

/// Keys and values that describe a module or a function, in the order of the file.
#[derive(Clone, Debug, Default)]
pub struct Attributes(Vec<(String, String)>);

impl Attributes {
    /// The value of `key`, such as `iree.abi.declaration`.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter().find_map(|(name, value)| (name == key).then_some(value))
    }

    /// Each key with its value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }
}

/// Another module that this one needs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Dependency {
    /// Its name, such as `hal`.
    pub name: String,
    /// The oldest version that will do.
    pub minimum_version: u32,
    /// Whether this module can run without it.
    pub optional: bool,
}

/// A function of another module.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Import {
    /// The other module's name, a dot, and the function's name.
    pub name: String,
    /// The types of its arguments and results, such as `0rI_r`.
    pub convention: String,
    /// Whether this module can run without it.
    pub optional: bool,
}

/// A name for one of the module's functions.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Export {
    /// The name, without that of the module.
    pub name: String,
    /// A valid index into [`Module::functions`].
    pub function: usize,
}

/// A function that the module defines.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Function {
    /// The name that it is exported by, or else its name in the source, unless that was stripped.
    pub name: Option<String>,
    /// The types of its arguments and results, such as `0rI_r`.
    pub convention: String,
    /// Its reflection attributes.
    pub attributes: Attributes,
    /// Its instructions.
    pub bytecode: Bytes,
    /// How many 32-bit registers it uses.
    pub word_registers: u16,
    /// How many reference registers it uses.
    pub ref_registers: u16,
}

/// A segment of constant data.
#[derive(Clone)]
#[non_exhaustive]
pub struct Rodata {
    /// The name of its zip entry, if it has one.
    pub name: Option<String>,
    /// A view of the module's own bytes.
    pub data: Bytes,
}

impl std::fmt::Debug for Rodata {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Rodata").field("name", &self.name).field("len", &self.data.len()).finish()
    }
}

impl Module {
    /// Reads a module, zipped or bare. A zipped one's bytecode and executables are held against
    /// their checksums. Its weights are neither copied nor touched.
    pub fn parse(file: &Bytes) -> Result<Self> {
        reader::read(file)
    }
}
