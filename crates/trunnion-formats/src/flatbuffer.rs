//! Reads FlatBuffers, checking every offset as it is followed.
//!
//! The code that `flatbuffers` and `planus` generate uses `unsafe`, which this crate forbids, and
//! reading needs no more than this file. Fields are identified by their index in the schema.

use bytemuck::Pod;

use crate::{Error, Result};

fn damaged(at: usize) -> Error {
    Error::new(format!("the FlatBuffer is damaged or cut short at byte {at}"))
}

fn span(bytes: &[u8], at: usize, len: usize) -> Result<&[u8]> {
    bytes.get(at..).and_then(|rest| rest.get(..len)).ok_or_else(|| damaged(at))
}

fn read<T: Pod>(bytes: &[u8], at: usize) -> Result<T> {
    span(bytes, at, size_of::<T>()).map(bytemuck::pod_read_unaligned)
}

fn follow(bytes: &[u8], at: usize) -> Result<usize> {
    at.checked_add(read::<u32>(bytes, at)? as usize).ok_or_else(|| damaged(at))
}

/// Returns the four-byte file identifier, which names a FlatBuffer's schema.
pub(crate) fn identifier(bytes: &[u8]) -> Option<&[u8]> {
    bytes.get(4..8)
}

/// A FlatBuffer table. Absent fields read as zero or empty.
#[derive(Clone, Copy)]
pub(crate) struct Table<'a> {
    bytes: &'a [u8],
    start: usize,
    field_offsets: &'a [u8],
}

impl<'a> Table<'a> {
    /// Returns the root table of a FlatBuffer that has no size prefix.
    pub(crate) fn root(bytes: &'a [u8]) -> Result<Self> {
        Self::at(bytes, follow(bytes, 0)?)
    }

    fn at(bytes: &'a [u8], start: usize) -> Result<Self> {
        let back = read::<i32>(bytes, start)? as isize;
        let vtable = start.checked_add_signed(-back).ok_or_else(|| damaged(start))?;
        let whole = span(bytes, vtable, read::<u16>(bytes, vtable)?.into())?;
        Ok(Self { bytes, start, field_offsets: whole.get(4..).ok_or_else(|| damaged(vtable))? })
    }

    fn position(&self, field: usize) -> Option<usize> {
        let offset = read::<u16>(self.field_offsets.get(2 * field..2 * field + 2)?, 0).ok()?;
        (offset != 0).then(|| self.start + usize::from(offset))
    }

    /// Reads a scalar or an inline struct, or returns `None` if the field is absent.
    pub(crate) fn optional<T: Pod>(&self, field: usize) -> Result<Option<T>> {
        self.position(field).map(|at| read(self.bytes, at)).transpose()
    }

    /// Reads a scalar or an inline struct, which is zero if the field is absent.
    pub(crate) fn scalar<T: Pod>(&self, field: usize) -> Result<T> {
        Ok(self.optional(field)?.unwrap_or_else(T::zeroed))
    }

    pub(crate) fn table(&self, field: usize) -> Result<Option<Self>> {
        self.position(field).map(|at| Self::at(self.bytes, follow(self.bytes, at)?)).transpose()
    }

    /// Returns the offset of a vector's first element, and the bytes of all its elements.
    fn vector(&self, field: usize, element_size: usize) -> Result<(usize, &'a [u8])> {
        let Some(at) = self.position(field) else { return Ok((0, &[])) };
        let head = follow(self.bytes, at)?;
        let count = read::<u32>(self.bytes, head)? as usize;
        let len = count.checked_mul(element_size).ok_or_else(|| damaged(head))?;
        Ok((head + 4, span(self.bytes, head + 4, len)?))
    }

    /// Reads a vector of bytes, or a string that need not be UTF-8.
    pub(crate) fn bytes(&self, field: usize) -> Result<&'a [u8]> {
        Ok(self.vector(field, 1)?.1)
    }

    /// Returns the bytes of a vector of 32-bit words.
    pub(crate) fn words(&self, field: usize) -> Result<&'a [u8]> {
        Ok(self.vector(field, 4)?.1)
    }

    pub(crate) fn string(&self, field: usize) -> Result<&'a str> {
        let (at, bytes) = self.vector(field, 1)?;
        str::from_utf8(bytes).map_err(|_| damaged(at))
    }

    /// Reads a vector of scalars or inline structs.
    pub(crate) fn scalars<T: Pod>(
        &self,
        field: usize,
    ) -> Result<impl ExactSizeIterator<Item = T> + use<'a, T>> {
        let (_, bytes) = self.vector(field, size_of::<T>())?;
        Ok(bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned))
    }

    /// Reads a vector of tables.
    pub(crate) fn tables(
        &self,
        field: usize,
    ) -> Result<impl ExactSizeIterator<Item = Result<Self>> + use<'a>> {
        let (first, offsets) = self.vector(field, 4)?;
        let bytes = self.bytes;
        Ok((0..offsets.len() / 4).map(move |i| Self::at(bytes, follow(bytes, first + 4 * i)?)))
    }

    /// Returns the table at `index` in a vector of tables.
    pub(crate) fn table_in(&self, field: usize, index: usize) -> Result<Self> {
        let (first, offsets) = self.vector(field, 4)?;
        if index >= offsets.len() / 4 {
            return Err(damaged(first));
        }
        Self::at(self.bytes, follow(self.bytes, first + 4 * index)?)
    }

    /// Returns the bytes of each struct in a vector of inline structs.
    pub(crate) fn structs<const LEN: usize>(&self, field: usize) -> Result<&'a [[u8; LEN]]> {
        Ok(self.vector(field, LEN)?.1.as_chunks().0)
    }

    /// Calls `read` on each table in a vector. An error is prefixed with `what` and the table's
    /// index.
    pub(crate) fn read_each<T>(
        &self,
        field: usize,
        what: &str,
        read: impl Fn(Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let read = |(index, table): (usize, Result<_>)| {
            table.and_then(&read).map_err(|error| error.within(format_args!("{what} {index}")))
        };
        self.tables(field)?.enumerate().map(read).collect()
    }
}
