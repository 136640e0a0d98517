//! The host's access to buffers: reads, writes and mappings.

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::slice;

use super::conveyor;
use super::upload::{CopyBytes, write_all};
use crate::backend::Ticket;
use crate::{Buffer, MemoryKind, Recorder, Result, Span, cancel, error};

/// A transfer goes through pinned memory in pieces of this size, so that the host copies one piece
/// while the device copies another.
const STAGING_LEN: usize = 4 << 20;

impl Buffer {
    /// Copies `data` into the buffer at `offset`, after all issued work that uses the buffer and
    /// before any that is issued later.
    pub fn write(&self, offset: usize, data: &[u8]) -> Result<()> {
        self.write_by(offset, data, <[u8]>::copy_from_slice)
    }

    pub(super) fn write_by(&self, offset: usize, data: &[u8], copy: CopyBytes) -> Result<()> {
        let _activity = self.engine().activity("write", Some(data.len()));
        let target = self.span(offset, data.len())?;
        self.allocation.check_writable()?;
        if let Some(host) = target.place().host {
            let _guard = self.allocation.begin_host_copy(target.address(), data.len(), true)?;
            // SAFETY: the span is in bounds and initialised, and while the guard lives no work,
            // other copy or mapping (from which `data` could come) uses it.
            let bytes = unsafe { slice::from_raw_parts_mut(host.as_ptr(), data.len()) };
            let copied = copy_interruptibly(bytes, data, copy);
            return self.engine().flush(target.address(), data.len()).and(copied);
        }
        if data.len() >= conveyor::MIN_LEN {
            return write_all(&[(self, offset, data)], copy, drop);
        }
        self.allocation.check_stageable()?;
        for (start, piece) in (offset..).step_by(STAGING_LEN).zip(data.chunks(STAGING_LEN)) {
            let staging = self.staging(piece.len())?;
            staging.write_by(0, piece, copy)?;
            self.start_copy((&staging).into(), self.span(start, piece.len())?)?;
        }
        Ok(())
    }

    /// Fills `data` from the buffer at `offset`, waiting for all issued work that uses the buffer.
    pub fn read(&self, offset: usize, data: &mut [u8]) -> Result<()> {
        let _activity = self.engine().activity("read", Some(data.len()));
        let source = self.span(offset, data.len())?;
        if let Some(host) = source.place().host {
            let _guard = self.allocation.begin_host_copy(source.address(), data.len(), false)?;
            // SAFETY: the span is in bounds and initialised, and the guard excludes writers.
            let bytes = unsafe { slice::from_raw_parts(host.as_ptr(), data.len()) };
            return copy_interruptibly(data, bytes, <[u8]>::copy_from_slice);
        }
        self.allocation.check_stageable()?;
        let mut arriving: Option<(Self, &mut [u8])> = None;
        for (start, piece) in (offset..).step_by(STAGING_LEN).zip(data.chunks_mut(STAGING_LEN)) {
            let staging = self.staging(piece.len())?;
            self.start_copy(self.span(start, piece.len())?, (&staging).into())?;
            if let Some((staging, piece)) = arriving.replace((staging, piece)) {
                staging.read(0, piece)?;
            }
        }
        arriving.map_or(Ok(()), |(staging, piece)| staging.read(0, piece))
    }

    /// Reads the whole buffer.
    pub fn to_vec(&self) -> Result<Vec<u8>> {
        let mut data = Vec::new();
        data.try_reserve_exact(self.len())
            .map_err(|_| error!(OutOfMemory, "the host cannot allocate {} bytes", self.len()))?;
        data.resize(self.len(), 0);
        self.read(0, &mut data)?;
        Ok(data)
    }

    /// Waits for the work that uses a host or shared buffer, and lends its bytes to be read. Until
    /// the mapping is dropped, work that uses the buffer, or any slice of it, is refused.
    pub fn map(&self) -> Result<Mapping<'_>> {
        Mapping::new(self, false)
    }

    /// As [`map`](Self::map), to be changed. There can be no other mapping meanwhile.
    pub fn map_mut(&self) -> Result<MappingMut<'_>> {
        self.allocation.check_writable()?;
        Mapping::new(self, true).map(MappingMut)
    }

    pub(super) fn staging(&self, len: usize) -> Result<Self> {
        let staging = Self::allocate(self.engine(), MemoryKind::Host, len)?;
        match staging.allocation.place.host {
            Some(_) => Ok(staging),
            None => Err(error!(Unsupported, "{} has no host memory", self.engine().name())),
        }
    }

    pub(super) fn start_copy(&self, source: Span<'_>, target: Span<'_>) -> Result<Ticket> {
        let mut recorder = Recorder::new(self.engine().clone(), false);
        recorder.copy(source, target)?;
        recorder.finish()?.issue(self.engine(), |_, _| None)
    }
}

#[inline]
fn copy_interruptibly(target: &mut [u8], source: &[u8], copy: CopyBytes) -> Result<()> {
    if source.len() <= cancel::CHECK_BYTES {
        copy(target, source);
        return Ok(());
    }
    let mut chunks = target.chunks_mut(cancel::CHECK_BYTES).zip(source.chunks(cancel::CHECK_BYTES));
    chunks.try_for_each(|(target, source)| cancel::check().map(|()| copy(target, source)))
}

/// The bytes of a buffer, lent to the host to read.
#[derive(Debug)]
pub struct Mapping<'a> {
    buffer: &'a Buffer,
    start: NonNull<u8>,
    to_write: bool,
}

/// The bytes of a buffer, lent to the host to change.
#[derive(Debug)]
pub struct MappingMut<'a>(Mapping<'a>);

// SAFETY: a mapping is a borrow of plain bytes, which any thread may end.
unsafe impl Send for Mapping<'_> {}
// SAFETY: through a shared reference it only reads.
unsafe impl Sync for Mapping<'_> {}

impl<'a> Mapping<'a> {
    fn new(buffer: &'a Buffer, to_write: bool) -> Result<Self> {
        // Refused on the CPU too, so that what works there works on a GPU.
        let host = Span::from(buffer).place().host.filter(|_| buffer.kind() != MemoryKind::Device);
        let start = host.ok_or_else(|| {
            error!(
                InvalidArgument,
                "device memory cannot be mapped; read or write it, or allocate host or shared memory"
            )
        })?;
        buffer.allocation.map(Span::from(buffer).address(), buffer.len(), to_write)?;
        Ok(Self { buffer, start, to_write })
    }
}

impl Drop for Mapping<'_> {
    fn drop(&mut self) {
        let Self { buffer, to_write, .. } = *self;
        buffer.allocation.unmap(Span::from(buffer).address(), buffer.len(), to_write);
    }
}

impl Deref for Mapping<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are initialised, and nothing else writes them while they are mapped.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.buffer.len()) }
    }
}

impl Deref for MappingMut<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for MappingMut<'_> {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the bytes are initialised, and nothing else uses them while mapped to write.
        unsafe { slice::from_raw_parts_mut(self.0.start.as_ptr(), self.0.buffer.len()) }
    }
}
