//! Reductions, of which the long ones are split so that many workgroups share them.

use super::{Graph, NodeId, Op, Origin};
use crate::generate::index::Index;
use crate::generate::kernel::Type;
use crate::mlir::{Operator, Reducer};

/// A reduction with fewer results than this does not fill a device by its results alone.
const FEW_RESULTS: i64 = 32;
/// The longest reduction that one workgroup does alone when there are few results.
pub const MAX_UNSPLIT_LENGTH: i64 = 1 << 15;
/// The length of each part of a split reduction.
const PART_LENGTH: i64 = 1 << 12;

/// The value that changes no term that it is combined with, so that the compiler removes it.
pub(super) fn exact_identity(reducer: Reducer, element: Type) -> u64 {
    let negative_zero = 1 << (8 * element.bytes() - 1);
    if reducer.operator == Operator::Plain("addf") { negative_zero } else { reducer.identity }
}

impl Graph {
    /// Combines the elements along all the axes of `terms` after the first `kept`.
    pub(super) fn reduce(
        &mut self,
        terms: NodeId,
        kept: usize,
        reducer: Reducer,
        origin: Origin,
    ) -> NodeId {
        let element = self[terms].element;
        let shape = self[terms].shape[..kept].to_vec();
        let length = Index::product(&self[terms].shape[kept..]);
        let with = |last: &[Index]| [&shape, last].concat();
        let mut terms = self.reshape(terms, &with(std::slice::from_ref(&length)), origin);
        let is_split = match (Index::product(&shape).known(), length.known()) {
            (Some(results), Some(length)) => results < FEW_RESULTS && length > MAX_UNSPLIT_LENGTH,
            // Dynamic reductions of integers mostly check indices, of which there are few.
            (Some(results), None) => results == 1 && element.is_float(),
            (None, _) => false,
        };
        if is_split {
            let parts = length.div_ceil(PART_LENGTH);
            let background =
                Some(self.add(Op::Fill(reducer.identity), element, Vec::new(), origin));
            let op = Op::Pieces { parts: vec![(terms, vec![0.into(); kept + 1])], background };
            let padded = self.add(op, element, with(&[&parts * PART_LENGTH]), origin);
            let split = self.reshape(padded, &with(&[parts.clone(), PART_LENGTH.into()]), origin);
            terms = self.add(Op::Reduce { terms: split, reducer }, element, with(&[parts]), origin);
        }
        self.add(Op::Reduce { terms, reducer }, element, shape, origin)
    }
}
