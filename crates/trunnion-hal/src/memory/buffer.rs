//! Handles to ranges of memory.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use super::Allocation;
use super::pool::Place;
use crate::backend::{Address, Slab};
use crate::engine::OpenEngine;
use crate::recycle::{Recycle, Recycled};
use crate::{Error, MemoryKind, Result, error};

/// Bytes in a device's reach. Clones and slices share them.
///
/// A buffer may be dropped while work uses it: its memory is not touched until that work is over.
#[derive(Clone)]
pub struct Buffer {
    pub(crate) allocation: Recycled<Allocation>,
    offset: usize,
    len: usize,
}

/// A borrowed part of a [`Buffer`].
#[derive(Clone, Copy)]
pub struct Span<'a> {
    pub(crate) allocation: &'a Arc<Allocation>,
    offset: usize,
    len: usize,
}

impl Buffer {
    pub(super) fn whole(allocation: Allocation, len: usize) -> Self {
        Self { allocation: allocation.into_arc().into(), offset: 0, len }
    }

    pub(crate) fn allocate(engine: &Arc<OpenEngine>, kind: MemoryKind, len: usize) -> Result<Self> {
        Self::allocate_aligned(engine, kind, len, 1)
    }

    pub(crate) fn allocate_aligned(
        engine: &Arc<OpenEngine>,
        kind: MemoryKind,
        len: usize,
        alignment: usize,
    ) -> Result<Self> {
        Ok(Self::whole(Allocation::pooled(engine, kind, len, alignment)?, len))
    }

    /// Device memory that the host reaches only through the queue, and that `keeper` keeps valid.
    pub(crate) fn remote(
        engine: &Arc<OpenEngine>,
        address: Address,
        len: usize,
        keeper: impl Any + Send + Sync,
    ) -> Self {
        let place = Place { address, host: None };
        Self::whole(Allocation::imported(engine, MemoryKind::Device, place, keeper), len)
    }

    /// External memory that the backend has imported. Its owner is dropped after the slab.
    pub(crate) fn external(
        engine: &Arc<OpenEngine>,
        kind: MemoryKind,
        len: usize,
        slab: Box<dyn Slab>,
        owner: impl Send + 'static,
    ) -> Self {
        let (place, keeper) = (Place::of(&*slab), (slab, std::sync::Mutex::new(owner)));
        Self::whole(Allocation::imported(engine, kind, place, keeper), len)
    }

    #[inline]
    pub(crate) fn engine(&self) -> &Arc<OpenEngine> {
        &self.allocation.engine
    }

    /// Its size in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Where it lives.
    pub fn kind(&self) -> MemoryKind {
        self.allocation.kind
    }

    /// Whether it was imported from `Bytes`, and so cannot be changed.
    pub fn is_read_only(&self) -> bool {
        self.allocation.is_read_only
    }

    /// Where the device sees its first byte, for other code to use. That code's work is not tracked:
    /// keep the buffer, and order the work, yourself.
    pub fn address(&self) -> u64 {
        Span::from(self).address()
    }

    /// Whether the two are clones or slices of one buffer, though perhaps of different parts.
    pub fn shares_memory_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.allocation, &other.allocation)
    }

    /// Whether its first byte lies at a multiple of `alignment` on the device.
    pub fn is_aligned_to(&self, alignment: usize) -> bool {
        self.address().is_multiple_of(alignment as Address)
    }

    /// Borrows `len` bytes from `offset` on.
    #[inline]
    pub fn span(&self, offset: usize, len: usize) -> Result<Span<'_>> {
        match offset <= self.len && len <= self.len - offset {
            true => Ok(Span { allocation: &self.allocation, offset: self.offset + offset, len }),
            false => Err(self.does_not_hold(offset, len)),
        }
    }

    #[cold]
    fn does_not_hold(&self, offset: usize, len: usize) -> Error {
        let whole = self.len;
        error!(
            InvalidArgument,
            "{len} bytes at offset {offset} do not fit a buffer of {whole} bytes"
        )
    }

    /// A buffer of `len` of the same bytes, from `offset` on.
    pub fn slice(&self, offset: usize, len: usize) -> Result<Self> {
        self.span(offset, len).map(Self::from)
    }
}

impl Span<'_> {
    /// Its size in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub(super) fn place(&self) -> Place {
        self.allocation.place.offset(self.offset)
    }

    #[inline]
    pub(crate) fn address(&self) -> Address {
        self.allocation.place.address + self.offset as Address
    }
}

impl<'a> From<&'a Buffer> for Span<'a> {
    fn from(buffer: &'a Buffer) -> Self {
        Self { allocation: &buffer.allocation, offset: buffer.offset, len: buffer.len }
    }
}

impl From<Span<'_>> for Buffer {
    fn from(span: Span<'_>) -> Self {
        Self { allocation: span.allocation.clone().into(), offset: span.offset, len: span.len }
    }
}

impl fmt::Debug for Span<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Allocation { kind, engine, .. } = &**self.allocation;
        write!(f, "{} bytes of {kind:?} memory on {}", self.len, engine.name())
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Buffer").field(&Span::from(self)).finish()
    }
}
