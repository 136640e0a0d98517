//! The bytes of a constant tensor, which need not be in memory.
//!
//! A model's weights, their packed copies and the module would together take three times the
//! model's size. So large data is read, and rearranged, only when it is written to the module.

use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;

use crate::Result;

/// Smaller data is kept in memory, and IREE's compiler sees its values.
pub const MIN_DEFERRED_LEN: usize = 64 << 10;

/// Little-endian elements in row-major order. Clones share the data.
#[derive(Clone)]
pub struct ConstantData {
    len: usize,
    /// The bit pattern of every element, if all are equal.
    splat: Option<u64>,
    read: Rc<dyn Fn(Range<usize>) -> Result<Bytes>>,
}

impl ConstantData {
    /// Keeps `bytes`, whose elements have `element_len` bytes each.
    pub fn new(bytes: Bytes, element_len: usize) -> Self {
        let splat = splat_of(&bytes, element_len);
        Self { len: bytes.len(), splat, read: Rc::new(move |range| Ok(bytes.slice(range))) }
    }

    /// Returns data that `read` produces whenever a range of it is needed. It must not be a splat.
    pub fn deferred(len: usize, read: impl Fn(Range<usize>) -> Result<Bytes> + 'static) -> Self {
        Self { len, splat: None, read: Rc::new(read) }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn splat(&self) -> Option<u64> {
        self.splat
    }

    /// A number that clones share, and that no other live data has.
    pub fn id(&self) -> usize {
        Rc::as_ptr(&self.read).addr()
    }

    pub fn bytes(&self) -> Result<Bytes> {
        (self.read)(0..self.len)
    }

    /// Returns the bit pattern of the element at a position, or `None` if it cannot be read.
    pub fn element(&self, position: usize, element_len: usize) -> Option<u64> {
        let start = position.checked_mul(element_len).filter(|&start| start < self.len)?;
        (self.read)(start..start + element_len).ok().map(|bytes| bits_of(&bytes))
    }
}

fn splat_of(bytes: &[u8], element_len: usize) -> Option<u64> {
    let (first, rest) = bytes.split_at_checked(element_len)?;
    (rest == &bytes[..rest.len()]).then(|| bits_of(first))
}

fn bits_of(element: &[u8]) -> u64 {
    element.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte))
}
