//! Turns a buffer that has been filled into a constant.

use std::sync::Arc;

use crate::Buffer;

/// Makes a buffer read-only, like an imported buffer. Does nothing if the buffer has clones or
/// slices.
pub fn make_read_only(buffer: &mut Buffer) {
    if let Some(allocation) = Arc::get_mut(&mut buffer.allocation) {
        allocation.is_read_only = true;
    }
}
