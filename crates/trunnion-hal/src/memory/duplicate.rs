//! Private copies of buffers, which keep a call from changing its caller's memory.

use std::slice;
use std::sync::Arc;

use crate::{Buffer, DeviceClass, MemoryKind, Result, Span};

/// Up to this size, the calling thread copies faster than a command is recorded and shared out.
const MAX_HOST_COPY_LEN: usize = 256 << 10;

/// A copy of `source` in its device's memory, made after all issued work and before any later work.
/// With `may_block`, the caller may have to wait for the issued work.
pub fn duplicate(source: &Buffer, may_block: bool) -> Result<Buffer> {
    let (engine, len) = (source.engine(), source.len());
    let copy = Buffer::allocate(engine, MemoryKind::Device, len)?;
    let by_host =
        may_block && len <= MAX_HOST_COPY_LEN && engine.backend.info().class == DeviceClass::Cpu;
    match Span::from(&copy).place().host.filter(|_| by_host) {
        Some(host) => {
            copy.allocation.await_unshared(copy.address(), len)?;
            // SAFETY: the new buffer has `len` initialised bytes, earlier work that used them is
            // over, and no other handle to the buffer exists yet.
            source.read(0, unsafe { slice::from_raw_parts_mut(host.as_ptr(), len) })?;
            engine.flush(copy.address(), len)?;
        }
        None => source.copy_to(&copy)?,
    }
    Ok(copy)
}

/// Whether `buffer` is the only handle to any part of its allocation.
#[inline]
pub fn is_unique(buffer: &Buffer) -> bool {
    Arc::strong_count(&buffer.allocation) == 1
}
