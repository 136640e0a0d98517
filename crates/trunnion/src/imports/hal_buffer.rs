//! The VM object that wraps a device buffer.

use std::sync::{Arc, OnceLock};

use trunnion_hal::internal::{Recycle, duplicate};
use trunnion_vm::Object;

use crate::{Buffer, Result};

/// A `!hal.buffer`.
///
/// The buffer of a caller's input is copy-on-write. The module uses the caller's memory until it
/// first records or submits a command that may write it, and a private copy from then on. Commands
/// that were recorded earlier still read the original, which has the values that they expect.
pub(crate) struct HalBuffer {
    buffer: Buffer,
    lazy_copy: Option<LazyCopy>,
}

struct LazyCopy {
    copy: OnceLock<Buffer>,
    /// Whether making the copy may block until the device is ready.
    may_block: bool,
}

impl Object for HalBuffer {
    const TYPE_NAME: &'static str = "hal.buffer";

    fn release(self: Arc<Self>) {
        self.recycle();
    }
}

trunnion_hal::recycle!(HalBuffer);

impl HalBuffer {
    #[inline]
    pub(crate) fn new(buffer: Buffer) -> Self {
        Self { buffer, lazy_copy: None }
    }

    #[inline]
    pub(crate) fn shared(buffer: impl Into<Buffer>) -> Arc<Self> {
        Self::new(buffer.into()).into_arc()
    }

    /// The work that writes `original` must already have been issued to the device.
    #[inline]
    pub(crate) fn copy_on_write(original: &Buffer, may_block: bool) -> Self {
        let lazy_copy = Some(LazyCopy { copy: OnceLock::new(), may_block });
        Self { buffer: original.clone(), lazy_copy }
    }

    #[inline]
    pub(crate) fn is_copy_on_write(&self) -> bool {
        self.lazy_copy.is_some()
    }

    /// Returns the buffer that holds the current values. The module must not write that buffer, or
    /// keep it after the call.
    #[inline]
    pub(crate) fn for_reading(&self) -> &Buffer {
        self.lazy_copy.as_ref().and_then(|lazy| lazy.copy.get()).unwrap_or(&self.buffer)
    }

    /// Returns a buffer that the module may write or keep, copying a copy-on-write input first.
    #[inline]
    pub(crate) fn for_writing(&self) -> Result<&Buffer> {
        match &self.lazy_copy {
            None => Ok(&self.buffer),
            Some(lazy) => self.detach_with(|original| duplicate(original, lazy.may_block)),
        }
    }

    /// Like [`for_writing`](Self::for_writing), but uses `make_copy` if a copy is needed.
    pub(crate) fn detach_with(
        &self,
        make_copy: impl FnOnce(&Buffer) -> Result<Buffer>,
    ) -> Result<&Buffer> {
        if let Some(lazy) = self.lazy_copy.as_ref().filter(|lazy| lazy.copy.get().is_none()) {
            let len = self.buffer.len();
            tracing::trace!("copying an input of {len} bytes, as the call may write or keep it");
            let copy = make_copy(&self.buffer)?;
            lazy.copy.get_or_init(|| copy);
        }
        Ok(self.for_reading())
    }
}
