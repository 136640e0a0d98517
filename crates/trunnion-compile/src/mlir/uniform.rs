//! Keeps uniform tensors, whose elements are all equal, from being inlined into sums and products.
//!
//! When IREE's compiler inlines a constant into a reduction, its vectorizer adds the term only once
//! instead of once per element. A term can also become a constant after the compiler simplifies
//! integer arithmetic or a condition. The compiler does not simplify float arithmetic, so a value
//! that is derived from an input by float arithmetic alone is known to vary, and can still be
//! fused. A reduction with no such operand gets a barrier.

use super::builder::Ssa;
use super::scalar::Source;
use super::tensor::Data;
use super::{Builder, Scalar, Tensor};

impl Builder {
    pub(super) fn mark_varying(&self, value: Ssa, varies: bool) {
        if varies {
            self.varying.borrow_mut().insert(value);
        }
    }
}

impl Scalar<'_> {
    pub(super) fn varies(self) -> bool {
        matches!(self.source, Source::Kernel(value) if self.b.varying.borrow().contains(&value))
    }

    /// Marks this scalar as varying if it is a float and one of `operands` is a varying float.
    pub(super) fn derived_from(self, operands: &[Self]) -> Self {
        if let Source::Kernel(value) = self.source {
            let varies =
                operands.iter().any(|operand| operand.element.is_float() && operand.varies());
            self.b.mark_varying(value, varies && self.element.is_float());
        }
        self
    }
}

impl Tensor<'_> {
    pub(super) fn varies(&self) -> bool {
        match &self.data {
            Data::Device(value) => self.b.varying.borrow().contains(value),
            Data::Constant(data) => data.len() > 0 && data.splat().is_none(),
            Data::Host(_) => false,
        }
    }
}

/// Puts the first operand of a sum or a product behind a barrier, unless some operand is known to
/// vary.
pub(super) fn protect_terms(operands: &mut [Tensor<'_>]) {
    if !operands.iter().any(Tensor::varies)
        && let Some(first) = operands.first_mut()
    {
        *first = first.b.on_device(first.element, &first.shape, first.behind_barrier());
    }
}
