//! Reductions, prefix scans and scatters.

use super::builder::joined;
use super::scalar::{MAXIMUM, MINIMUM, Source};
use super::tensor::is_empty;
use super::{Access, Builder, Element, Loop, Scalar, Tensor};
use super::{Operator, Reducer};

/// An associative operation on elements.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Combiner {
    Sum,
    Product,
    Min,
    Max,
}

impl Combiner {
    pub fn apply<'a>(self, a: Scalar<'a>, b: Scalar<'a>) -> Scalar<'a> {
        match self {
            Self::Sum => a + b,
            Self::Product => a * b,
            Self::Min => a.min(b),
            Self::Max => a.max(b),
        }
    }

    /// Describes a reduction that starts from `initial`, a constant that it may combine repeatedly.
    pub(super) fn reducer(self, initial: Scalar<'_>) -> Option<Reducer> {
        let names = match self {
            Self::Sum => ["addf", "addi", "addi"],
            Self::Product => ["mulf", "muli", "muli"],
            Self::Min => MINIMUM,
            Self::Max => MAXIMUM,
        };
        Some(Reducer { operator: Operator::Plain(initial.pick(names)), identity: initial.bits()? })
    }

    pub fn identity(self, b: &Builder, element: Element) -> Scalar<'_> {
        match self {
            Self::Sum => b.zero(element),
            Self::Product => b.integer(element, 1),
            Self::Min if element.is_float() => b.float(element, f64::INFINITY),
            Self::Max if element.is_float() => b.float(element, f64::NEG_INFINITY),
            Self::Min => b.integer(element, element.integer_range().1),
            Self::Max => b.integer(element, element.integer_range().0),
        }
    }
}

/// Returns the type to accumulate in. GPUs reduce only 32-bit and 64-bit values across threads.
fn accumulator(element: Element) -> Element {
    if element.is_float() || element.bits() >= 32 { element.widened() } else { Element::I32 }
}

impl<'a> Tensor<'a> {
    /// Combines the elements along `axes`, which remain as dimensions of size 1. The result's
    /// element type has at least 32 bits.
    pub fn reduce(&self, axes: &[usize], combiner: Combiner) -> Self {
        let b = self.b;
        let element = accumulator(self.element);
        // The identity is the limit of the narrow type, so that the result of an empty reduction
        // converts back to that type unchanged.
        let identity = combiner.identity(b, self.element.widened()).cast(element);
        let is_reduced = |axis: usize| axes.contains(&axis);
        let kept: Vec<_> = (0..self.rank())
            .map(|d| if is_reduced(d) { b.index(1) } else { self.shape[d] })
            .collect();
        if axes.iter().all(|&axis| self.shape[axis].is(1)) {
            return self.cast(element);
        }
        let loops = (0..self.rank())
            .map(|d| Loop { extent: self.shape[d], combiner: is_reduced(d).then_some(combiner) });
        let read = (self, Access::identity(self.rank()));
        let combine =
            |_: &[_], x: &[Scalar<'a>], so_far| combiner.apply(x[0].cast(element), so_far);
        b.loop_nest(element, &loops.collect::<Vec<_>>(), &[read], Some(identity), &combine)
            .reshape(&kept)
    }

    /// Returns the mean of floats along `axes`, in the same shape as [`reduce`](Self::reduce).
    pub fn mean(&self, axes: &[usize]) -> Self {
        let count = self.b.product(&axes.iter().map(|&axis| self.shape[axis]).collect::<Vec<_>>());
        let sum = self.reduce(axes, Combiner::Sum);
        sum.map(sum.element, |sum| sum / count)
    }

    /// Combines all elements into a tensor of rank 0.
    pub fn reduce_all(&self, combiner: Combiner) -> Self {
        self.flatten().reduce(&[0], combiner).reshape(&[])
    }

    /// Returns the inclusive prefix scan along `axis`. The result's element type has at least 32
    /// bits.
    pub fn scan(&self, axis: usize, combiner: Combiner) -> Self {
        /// Each thread combines at most this many elements in one pass.
        const RADIX: i64 = 16;
        /// The maximum number of levels. The last level is scanned serially, whatever its length.
        const MAX_DEPTH: usize = 4;
        let b = self.b;
        let mut levels = vec![self.cast(accumulator(self.element))];
        let element = levels[0].element;
        let combine_run =
            |tensor: &Self, index: &[Scalar<'a>], start: Scalar<'a>, end: Scalar<'a>| {
                let first = tensor.at_along(index, axis, start);
                b.fold(end - start - 1, [first], |k, [so_far]| {
                    [combiner.apply(so_far, tensor.at_along(index, axis, start + k + 1))]
                })[0]
            };
        // Each level holds the totals of the previous level's blocks of `RADIX` elements.
        while let Some(fine) = levels.last().filter(|fine| !fine.shape[axis].le(RADIX).is_true())
            && levels.len() < MAX_DEPTH
        {
            let length = fine.shape[axis];
            levels.push(b.generate(
                element,
                &fine.shape_with(axis, length.div_ceil(RADIX)),
                |index| {
                    let start = index[axis] * RADIX;
                    combine_run(fine, index, start, (start + RADIX).min(length))
                },
            ));
        }
        let scan_level = |coarse: Option<Self>, level: &Self| {
            Some(b.generate(element, &level.shape, |index| {
                let position = index[axis];
                let Some(coarse) = &coarse else {
                    return combine_run(level, index, b.index(0), position + 1);
                };
                let block = position / RADIX;
                let own = combine_run(level, index, block * RADIX, position + 1);
                let earlier = coarse.at_along(index, axis, (block - 1).max(0));
                block.eq(0).select(own, combiner.apply(earlier, own))
            }))
        };
        levels.iter().rev().fold(None, scan_level).unwrap_or_else(|| self.clone())
    }

    /// Writes `updates[i, ...]` to `self[positions[i], ...]` in order of `i`. With a `combiner`,
    /// each update is combined with the existing value. Every position must be within the first
    /// dimension.
    pub fn scatter(&self, positions: &Self, updates: &Self, combiner: Option<Combiner>) -> Self {
        let b = self.b;
        let element = self.element.stored();
        let [target, positions, updates] = [self, positions, updates].map(Self::resolved);
        if is_empty(&target.shape) || is_empty(&updates.shape) {
            return target;
        }
        let kind = element.scalar_type();
        let [new, old] = [b.new_ssa(), b.new_ssa()];
        let (code, ()) = b.kernel(false, || {
            let [new, old] =
                [new, old].map(|value| b.scalar(element, Source::Kernel(value)).cast(self.element));
            let result = match combiner {
                Some(Combiner::Sum) if self.element == Element::Bool => old | new,
                _ => combiner.map_or(new, |combiner| combiner.apply(old, new)),
            };
            let result = result.cast(self.element).cast(element).ssa();
            b.kernel_operation(0, format_args!("iree_linalg_ext.yield {result} : {kind}"));
        });
        let inputs = [&updates, &positions];
        let values = joined(inputs.map(Self::unfused));
        let types = joined(inputs.map(Self::mlir_type));
        let output = target.ssa();
        let output_type = target.mlir_type();
        let operation = format!(
            "iree_linalg_ext.scatter dimension_map = [0] unique_indices(false) \
             ins({values} : {types}) outs({output} : {output_type}) \
             {{\n^bb0({new}: {kind}, {old}: {kind}):\n{}}} -> {output_type}",
            code.text
        );
        b.on_device(self.element, &target.shape, b.statement(operation))
    }
}
