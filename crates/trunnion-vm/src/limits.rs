//! How much a module may ask for. Going past a limit is an error, never a crash.

use crate::error::{Error, Result, ensure, error};

/// The most calls that may be nested.
pub const CALL_DEPTH: usize = 4096;
/// The most bytes that the registers of all nested calls may take.
pub const STACK_BYTES: usize = 16 << 20;
/// The most bytes that the globals of a module may take.
pub const GLOBAL_BYTES: usize = 64 << 20;
/// The most bytes in a mutable [`Buffer`](crate::Buffer). Constant data has no limit.
pub const BUFFER_BYTES: usize = 1 << 30;
/// The most elements in a [`List`](crate::List).
pub const LIST_LEN: usize = 1 << 24;

#[inline]
pub(crate) fn check(what: &str, wanted: usize, limit: usize) -> Result<()> {
    ensure!(wanted <= limit, "{what} would be {wanted}, and the limit is {limit}");
    Ok(())
}

/// Makes room for `len` items in all, where running out of memory is an error.
pub(crate) fn reserve<T>(items: &mut Vec<T>, len: usize) -> Result<()> {
    let more = len.saturating_sub(items.len());
    items.try_reserve(more).map_err(|_| out_of_memory(len * size_of::<T>()))
}

pub(crate) fn out_of_memory(bytes: usize) -> Error {
    error!("out of memory for {bytes} bytes")
}
