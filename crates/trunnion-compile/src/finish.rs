//! The `finish` stage: runs the rest of IREE's compiler on a lowered module.

use std::ffi::OsStr;

use crate::{Options, Result, lower};

/// Compiles the lowered module, and returns the contents of the `.vmfb` file.
pub(crate) fn finish(lowered: &str, options: &Options) -> Result<Vec<u8>> {
    let flags = options.all_flags()?;
    let phase = format!("--compile-from={}", lower::PHASE);
    let mut arguments: Vec<&OsStr> = flags.iter().map(AsRef::as_ref).collect();
    arguments.extend([OsStr::new(&phase), OsStr::new("-")]);
    options.tools.run_compiler(arguments, lowered.as_bytes())
}
