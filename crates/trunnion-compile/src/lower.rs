//! The `lower` stage: runs IREE's compiler up to the point where each dispatch has its source.
//!
//! At that point every command still records which of its buffers it reads and which it writes.

use std::ffi::OsStr;

use crate::error::error;
use crate::{Options, Result, Source, name_of};

/// The compiler's name for the phase at which the pipeline is split.
pub(crate) const PHASE: &str = "executable-sources";

/// Returns the lowered module in MLIR's generic form, with its source locations.
pub(crate) fn lower(source: &Source, options: &Options) -> Result<String> {
    let phase = format!("--compile-to={PHASE}");
    print(source, options, &[&phase, "--mlir-print-op-generic", "--mlir-print-debuginfo"])
}

/// Runs the compiler with the additional `print_flags`, and returns the MLIR that it prints.
pub(crate) fn print(source: &Source, options: &Options, print_flags: &[&str]) -> Result<String> {
    // Drop the user's flags for formatting IR dumps, which would remove parts of the module's text.
    let changes_text = |flag: &String| {
        ["mlir-elide-", "mlir-print-skip-regions", "emit-mlir-bytecode"]
            .iter()
            .any(|prefix| name_of(flag).starts_with(prefix))
    };
    let flags = options.all_flags()?;
    let kept = flags.iter().filter(|flag| !changes_text(flag)).map(OsStr::new);
    let text = source.compile(kept.chain(print_flags.iter().map(OsStr::new)).collect(), options)?;
    String::from_utf8(text)
        .map_err(|_| error!(Failed, "the compiler printed MLIR that is not UTF-8"))
}
