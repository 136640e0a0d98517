//! Limits on the resources that a module may use. Exceeding a limit is an error, never a crash.

use crate::error::{Error, Result, ensure, error};

/// The maximum depth of nested calls.
pub const CALL_DEPTH: usize = 4096;
/// The maximum total size of the registers of all nested calls, in bytes.
pub const STACK_BYTES: usize = 16 << 20;
/// The maximum size of one module's globals, in bytes.
pub const GLOBAL_BYTES: usize = 64 << 20;
/// The maximum size of a mutable [`Buffer`](crate::Buffer), in bytes. Constant data has no limit.
pub const BUFFER_BYTES: usize = 1 << 30;
/// The maximum number of elements in a [`List`](crate::List).
pub const LIST_LEN: usize = 1 << 24;

#[inline]
pub(crate) fn check(what: &str, wanted: usize, limit: usize) -> Result<()> {
    ensure!(wanted <= limit, "{what} would be {wanted}, and the limit is {limit}");
    Ok(())
}

/// Reserves capacity for a total of `len` items. Unlike `Vec::reserve`, this returns an error
/// instead of aborting when memory runs out.
pub(crate) fn reserve<T>(items: &mut Vec<T>, len: usize) -> Result<()> {
    let more = len.saturating_sub(items.len());
    items.try_reserve(more).map_err(|_| out_of_memory(len * size_of::<T>()))
}

pub(crate) fn out_of_memory(bytes: usize) -> Error {
    error!("out of memory while allocating {bytes} bytes")
}
