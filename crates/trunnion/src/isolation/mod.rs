//! Prevents a call from modifying its inputs or an earlier result.
//!
//! Compiled code builds a result in an input's memory where it can, and may return an input or
//! store it in a global. So each tensor is passed in one of three ways:
//!
//! | how | when |
//! | --- | --- |
//! | in place | the metadata shows that the call only reads the tensor, the program declares a write, or the caller donates the tensor |
//! | as a copy | the tensor is misaligned or overlaps memory that the call writes in place, or the call waits for work that has not been issued |
//! | [copy-on-write](crate::imports::HalBuffer) | otherwise |
//!
//! After the call, a result that overlaps another result or one of the model's globals is copied.

mod copies;
mod inputs;
mod results;

use std::ops::Range;

pub(crate) use copies::Copies;
pub(crate) use inputs::{InputScratch, InputStaging};
pub(crate) use results::{SharedResult, separate};

use crate::{Buffer, Result, Tensor, ValueType};

/// An input or output of a call: either a [`Tensor`] or a [`Value`](crate::Value).
pub(crate) trait Operand: Sized {
    /// Visits each tensor and each raw buffer, including those in lists.
    fn visit(&self, visitor: &mut impl FnMut(Memory<'_>));

    /// Visits each tensor, including those in lists.
    fn visit_tensors(&mut self, visitor: &mut impl FnMut(&mut Tensor) -> Result<()>) -> Result<()>;

    fn to_vm(&self, staging: &mut InputStaging<'_>) -> Result<trunnion_vm::Value>;

    fn from_vm(value: trunnion_vm::Value, declared: &ValueType) -> Result<Self>;
}

/// The device memory in an input.
#[derive(Clone, Copy)]
pub(crate) enum Memory<'a> {
    Tensor(&'a Tensor),
    /// A `!hal.buffer`, which is storage for the function to write.
    Raw(&'a Buffer),
}

/// Returns the address range of `buffer`. Overlaps are detected by address, because two imports of
/// external memory can alias without sharing an allocation. If addresses on two devices happen to
/// coincide, the only cost is an unnecessary copy.
fn addresses(buffer: &Buffer) -> Range<u64> {
    buffer.address()..buffer.address().saturating_add(buffer.len() as u64)
}

/// Returns the indices of the items that overlap `range`. The items' ranges must be sorted and
/// disjoint.
fn overlapping<T>(
    items: &[T],
    range_of: impl Fn(&T) -> &Range<u64>,
    range: &Range<u64>,
) -> Range<usize> {
    if range.is_empty() {
        return 0..0;
    }
    let first = items.partition_point(|item| range_of(item).end <= range.start);
    first..first + items[first..].partition_point(|item| range_of(item).start < range.end)
}
