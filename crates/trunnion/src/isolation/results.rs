//! Ensures that no result shares memory with another result or with a global.

use std::collections::HashSet;
use std::ops::Range;
use std::ptr;
use std::sync::Arc;

use trunnion_hal::internal::is_unique;
use trunnion_vm as vm;

use super::{Copies, Operand, addresses, overlapping};
use crate::imports::{HalBuffer, View};
use crate::{Result, Tensor};

/// A result whose allocation is also referenced by other handles. Those are usually other results,
/// which the compiler packs into one allocation.
pub(crate) struct SharedResult {
    range: Range<u64>,
    /// The result's position among all the tensors that the call returned.
    position: usize,
    is_aliased: bool,
}

/// Replaces each result that overlaps another result or a global with a copy. `shared` is scratch
/// space.
#[inline]
pub(crate) fn separate(
    results: &mut [impl Operand],
    context: &vm::Context,
    shared: &mut Vec<SharedResult>,
    copies: &mut Copies<'_>,
) -> Result<()> {
    shared.clear();
    visit(results, |position, tensor| {
        let view = &tensor.view;
        let buffer = tensor.buffer();
        let is_sole_handle = Arc::strong_count(view) == 1
            && Arc::strong_count(&view.buffer) == 1
            && is_unique(buffer);
        if !is_sole_handle && !buffer.is_read_only() && !buffer.is_empty() {
            shared.push(SharedResult { range: addresses(buffer), position, is_aliased: false });
        }
        Ok(())
    })?;
    if shared.is_empty() {
        return Ok(());
    }

    let mut aliased = Vec::new();
    shared.sort_unstable_by_key(|result| (result.range.start, result.position));
    shared.dedup_by(|next, kept| {
        let overlaps = next.range.start < kept.range.end;
        aliased.extend(overlaps.then_some(next.position));
        overlaps
    });
    for_each_global_range(context, |range| {
        let found = overlapping(shared, |result| &result.range, &range);
        shared[found].iter_mut().for_each(|result| result.is_aliased = true);
    });
    aliased.extend(shared.iter().filter(|result| result.is_aliased).map(|result| result.position));
    if aliased.is_empty() {
        return Ok(());
    }

    aliased.sort_unstable();
    // A result's buffer may be filled by an input copy that is earlier in this same batch.
    copies.barrier();
    visit(results, |position, tensor| {
        if aliased.binary_search(&position).is_ok() {
            *tensor = tensor.with_buffer(copies.add(tensor.buffer())?);
        }
        Ok(())
    })
}

#[inline]
fn visit(
    results: &mut [impl Operand],
    mut visitor: impl FnMut(usize, &mut Tensor) -> Result<()>,
) -> Result<()> {
    let mut count = 0;
    results.iter_mut().try_for_each(|result| {
        result.visit_tensors(&mut |tensor| {
            count += 1;
            visitor(count - 1, tensor)
        })
    })
}

/// Visits the address range of each buffer that a global holds, directly or in lists.
fn for_each_global_range(context: &vm::Context, mut visitor: impl FnMut(Range<u64>)) {
    // A list may contain itself.
    let mut seen_lists = HashSet::new();
    let mut inspect = |object: &vm::Ref, items: &mut Vec<vm::Value>| {
        if let Some(buffer) = object.downcast_ref::<HalBuffer>() {
            visitor(addresses(buffer.for_reading()));
        } else if let Some(view) = object.downcast_ref::<View>() {
            visitor(addresses(view.buffer.for_reading()));
        } else if let Some(list) = object.downcast_ref::<vm::List>()
            && seen_lists.insert(ptr::from_ref(list))
        {
            items.extend(list.to_vec());
        }
    };
    let mut items = Vec::new();
    context.global_objects().for_each(|object| inspect(object, &mut items));
    while let Some(item) = items.pop() {
        if let vm::Value::Ref(Some(object)) = item {
            inspect(&object, &mut items);
        }
    }
}
