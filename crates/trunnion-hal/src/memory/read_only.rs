//! Turns a buffer that has been filled into a constant.

use std::sync::Arc;

use crate::Buffer;

/// Makes a buffer read-only, as an imported one is. No clone or slice of it may exist yet.
pub fn make_read_only(buffer: &mut Buffer) {
    if let Some(allocation) = Arc::get_mut(&mut buffer.allocation) {
        allocation.is_read_only = true;
    }
}
