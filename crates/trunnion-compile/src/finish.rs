//! The `finish` stage: runs the rest of IREE's compiler on a lowered module.

use std::borrow::Cow;
use std::ffi::OsStr;

use crate::generate::OWN_SHARED_BYTES;
use crate::{Options, Result, lower};

/// The phase after which each export states its shared memory.
const TRANSLATED: &str = "executable-targets";
const SHARED_BYTES: &str = "workgroup_local_memory";

/// Compiles the lowered module, and returns the contents of the `.vmfb` file.
pub(crate) fn finish(lowered: &str, options: &Options) -> Result<Vec<u8>> {
    let from = |phase| format!("--compile-from={phase}");
    if !options.has_generated_kernels || !lowered.contains(OWN_SHARED_BYTES) {
        return resume(lowered, options.all_flags()?, &[from(lower::PHASE)], options);
    }
    let phases =
        [from(lower::PHASE), format!("--compile-to={TRANSLATED}"), "--mlir-print-debuginfo".into()];
    let translated = resume(lowered, lower::flags_for_whole_text(options)?, &phases, options)?;
    let translated: String = String::from_utf8_lossy(&translated)
        .split_inclusive('\n')
        .map(with_own_shared_bytes)
        .collect();
    resume(&translated, options.all_flags()?, &[from(TRANSLATED)], options)
}

/// IREE's compiler gives all CUDA kernels of an executable the same shared memory. This replaces it
/// by the size that a generated kernel states, so that more of its workgroups run at once.
fn with_own_shared_bytes(line: &str) -> Cow<'_, str> {
    if line.trim_start().starts_with("} attributes {") && line.contains(OWN_SHARED_BYTES) {
        line.replace(SHARED_BYTES, "trunnion.block_bytes")
            .replace(OWN_SHARED_BYTES, SHARED_BYTES)
            .into()
    } else {
        line.into()
    }
}

fn resume(
    module: &str,
    flags: Vec<String>,
    phases: &[String],
    options: &Options,
) -> Result<Vec<u8>> {
    let arguments = flags.iter().chain(phases).map(OsStr::new).chain([OsStr::new("-")]);
    options.tools.run_compiler(arguments.collect(), module.as_bytes())
}
