//! Compiles ONNX and MLIR models into checked modules.
//!
//! This crate is an internal part of `trunnion`, and its interface may change in any release.

mod error;
mod prepare;
mod target;
mod tools;

use std::ffi::OsStr;
use std::path::Path;

pub use error::{Error, ErrorKind, Result};
use error::{ensure, error};
pub use target::Target;
pub use tools::Tools;

/// How a model is compiled.
#[derive(Clone, Debug)]
pub struct Options {
    /// The chip to compile for.
    pub target: Target,
    /// The user's flags for `iree-compile`. One replaces our own of the same name.
    pub flags: Vec<String>,
    /// IREE's programs.
    pub tools: Tools,
}

impl Options {
    /// All the flags that `iree-compile` gets: ours, and then the user's.
    pub fn all_flags(&self) -> Result<Vec<String>> {
        let mut flags = self.target.flags()?;
        flags.retain(|ours| self.flags.iter().all(|theirs| name_of(theirs) != name_of(ours)));
        flags.extend(self.flags.iter().cloned());
        Ok(flags)
    }
}

fn name_of(flag: &str) -> &str {
    flag.split_once('=').map_or(flag, |(name, _)| name).trim_start_matches('-')
}

/// Compiles a file whose name ends in `.onnx`, or one that `iree-compile` reads, into a `.vmfb`.
pub fn compile(source: &Path, options: &Options) -> Result<Vec<u8>> {
    std::fs::metadata(source).map_err(|cause| error!(Io, "{cause}"))?;
    let flags = options.all_flags()?;
    let mut arguments: Vec<&OsStr> = flags.iter().map(AsRef::as_ref).collect();
    // A name that starts with a dash must not be read as a flag.
    let path = Path::new(".").join(source);
    let is_onnx = source.extension().is_some_and(|end| end.eq_ignore_ascii_case("onnx"));
    let prepared = if is_onnx { prepare::prepare(&path, options)?.mlir } else { Vec::new() };
    arguments.push(if is_onnx { "-".as_ref() } else { path.as_ref() });
    let module = options.tools.run("iree-compile", &arguments, &prepared)?;
    ensure!(!module.is_empty(), InvalidArgument, "with {flags:?}, it gives no module");
    Ok(module)
}
