//! One tensor element of any type, and its numeric value.

use half::{bf16, f16};

use crate::element::kind;
use crate::{ElementType, float8};

#[derive(Clone, Copy)]
pub(crate) struct Scalar {
    pub element_type: ElementType,
    /// Little-endian, and zero past the type's width, which is at most 255 bits.
    bits: [u8; 32],
}

impl Scalar {
    /// Creates an element from the low bits of `bytes`, as many as the type has.
    pub(crate) fn new(element_type: ElementType, bytes: &[u8]) -> Self {
        let mut bits = [0; 32];
        let width = element_type.bit_width();
        let len = bytes.len().min(width.div_ceil(8));
        bits[..len].copy_from_slice(&bytes[..len]);
        bits[width / 8] &= (1 << (width % 8)) - 1;
        Self { element_type, bits }
    }

    /// Reads the element at `index` of a dense tensor's `data`.
    pub(crate) fn load(element_type: ElementType, data: &[u8], index: usize) -> Self {
        if let Some(size) = element_type.byte_width() {
            return Self::new(element_type, &data[index * size..]);
        }
        let mut bits = [0; 32];
        for (bit, at) in packed_bits(element_type, index) {
            bits[bit / 8] |= (data[at / 8] >> (at % 8) & 1) << (bit % 8);
        }
        Self { element_type, bits }
    }

    /// Writes the element at `index` of a dense tensor's `data`, which must still be zero there.
    pub(crate) fn store(&self, data: &mut [u8], index: usize) {
        if let Some(size) = self.element_type.byte_width() {
            return data[index * size..][..size].copy_from_slice(self.bytes());
        }
        for (bit, at) in packed_bits(self.element_type, index) {
            data[at / 8] |= (self.bits[bit / 8] >> (bit % 8) & 1) << (at % 8);
        }
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bits[..self.element_type.bit_width().div_ceil(8)]
    }

    fn low<const N: usize>(&self) -> [u8; N] {
        std::array::from_fn(|i| self.bits[i])
    }

    /// Returns the value if the type is a real float.
    pub(crate) fn float(&self) -> Option<f64> {
        Some(match self.element_type {
            ElementType::F16 => f16::from_le_bytes(self.low()).into(),
            ElementType::BF16 => bf16::from_le_bytes(self.low()).into(),
            ElementType::F32 => f32::from_le_bytes(self.low()).into(),
            ElementType::F64 => f64::from_le_bytes(self.low()),
            other => float8::Format::of(other)?.decode(self.bits[0]),
        })
    }

    /// Returns the value if the type is an integer of 8, 16, 32 or 64 bits. Signless integers are
    /// read as signed.
    pub(crate) fn integer(&self) -> Option<i128> {
        let width @ (8 | 16 | 32 | 64) = self.element_type.bit_width() else { return None };
        let unsigned = i128::from_le_bytes(self.low());
        match self.element_type.kind() {
            kind::UNSIGNED => Some(unsigned),
            kind::SIGNED | kind::SIGNLESS => Some(unsigned << (128 - width) >> (128 - width)),
            _ => None,
        }
    }
}

/// Pairs each bit of the packed element at `index` with its bit offset in the data.
fn packed_bits(element_type: ElementType, index: usize) -> impl Iterator<Item = (usize, usize)> {
    let width = element_type.bit_width();
    (0..width).zip(index * width..)
}
