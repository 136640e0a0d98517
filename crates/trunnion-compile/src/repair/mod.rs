//! The `repair` stage: edits a lowered module where IREE's compiler would produce wrong results.

mod constants;
mod threads;

use std::ops::Range;

use crate::Result;
use crate::ir::Operation;

/// A part of the module's text, and its replacement.
type Edit = (Range<usize>, String);

/// Edits the text that the `lower` stage printed.
pub(crate) fn repair(lowered: &mut String) -> Result<()> {
    let module = Operation::parse_module(lowered)?;
    let mut edits = threads::use_one_thread_per_row(&module);
    edits.extend(constants::copy_before_writes(&module, lowered));
    // Apply the edits from last to first, so that the spans of the remaining edits stay valid.
    edits.sort_by_key(|(span, _)| span.start);
    for (span, text) in edits.into_iter().rev() {
        lowered.replace_range(span, &text);
    }
    Ok(())
}
