//! Keeps tensors whose elements are all equal out of sums.
//!
//! IREE's vectorizer adds such a term once, and not once for each element. It happens when the
//! compiler inlines a constant into a reduction, which it can also do after it has simplified integer
//! arithmetic or a condition. It does not simplify float arithmetic, so a value that follows from an
//! input by float arithmetic alone is known to vary, and stays free to fuse.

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

    /// Records that this scalar is computed from `operands`.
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
            Data::Constant(data) => {
                data.iter().ne(data.iter().take(self.element.bytes()).cycle().take(data.len()))
            }
            Data::Host(_) => false,
        }
    }
}

/// Makes the operands of a sum or a product safe, with a barrier if none is known to vary.
pub(super) fn protect_terms(operands: &mut [Tensor<'_>]) {
    if !operands.iter().any(Tensor::varies)
        && let Some(first) = operands.first_mut()
    {
        *first = first.b.on_device(first.element, &first.shape, first.behind_barrier());
    }
}
