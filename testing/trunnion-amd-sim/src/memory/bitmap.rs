//! A set of the bytes of one page.

use std::ops::Range;

use super::PAGE;

/// A bit for each byte of a page, so that each word covers one 64-byte cache line.
#[derive(Clone, Copy, PartialEq)]
pub struct Bitmap(pub [u64; PAGE as usize / 64]);

impl Bitmap {
    pub const EMPTY: Self = Self([0; _]);

    /// Yields the index and the bit mask of each word that `bytes` covers. `bytes` must not be
    /// empty.
    #[inline(always)]
    pub fn words(bytes: Range<usize>) -> impl Iterator<Item = (usize, u64)> {
        let first = bytes.start / 64;
        let last = (bytes.end - 1) / 64;
        (first..last + 1).map(move |word| {
            let from = if word == first { u64::MAX << (bytes.start % 64) } else { u64::MAX };
            let to = if word == last { u64::MAX >> (63 - (bytes.end - 1) % 64) } else { u64::MAX };
            (word % 64, from & to)
        })
    }

    pub fn of(bytes: Range<usize>) -> Self {
        let mut set = Self::EMPTY;
        set.insert(bytes);
        set
    }

    #[inline(always)]
    pub fn insert(&mut self, bytes: Range<usize>) {
        Self::words(bytes).for_each(|(word, bits)| self.0[word] |= bits);
    }

    pub fn and(&self, other: &Self) -> Self {
        Self(std::array::from_fn(|word| self.0[word] & other.0[word]))
    }

    pub fn or(&self, other: &Self) -> Self {
        Self(std::array::from_fn(|word| self.0[word] | other.0[word]))
    }

    pub fn without(&self, other: &Self) -> Self {
        Self(std::array::from_fn(|word| self.0[word] & !other.0[word]))
    }

    /// Expands the set to every cache line that contains one of its bytes.
    pub fn whole_lines(&self) -> Self {
        Self(self.0.map(|bits| if bits == 0 { 0 } else { u64::MAX }))
    }

    /// Yields the maximal ranges of consecutive bytes in the set, in order.
    pub fn runs(self) -> impl Iterator<Item = Range<usize>> {
        let first_from = move |at: usize, flip: u64| {
            (at / 64..self.0.len()).find_map(|word| {
                let bits = (self.0[word] ^ flip) & u64::MAX << at.saturating_sub(64 * word);
                (bits != 0).then(|| 64 * word + bits.trailing_zeros() as usize)
            })
        };
        let mut end = 0;
        std::iter::from_fn(move || {
            let start = first_from(end, 0)?;
            end = first_from(start, u64::MAX).unwrap_or(PAGE as usize);
            Some(start..end)
        })
    }
}
