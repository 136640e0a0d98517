//! Operations that move elements: broadcasts, reshapes, transposes, slices and concatenation.

use std::ops::Range;

use super::builder::joined;
use super::statement::expressions;
use super::tensor::{dynamic_sizes, is_empty, mixed_list};
use super::{Access, Builder, Definition, Element, Loop, Scalar, Tensor};
use crate::Result;
use crate::error::ensure;

impl<'a> Builder {
    /// Returns the common shape under NumPy's broadcasting rules. Dynamic dimensions are checked at
    /// run time.
    pub fn broadcast_shapes(&'a self, shapes: &[&[Scalar<'a>]]) -> Result<Vec<Scalar<'a>>> {
        let rank = shapes.iter().map(|shape| shape.len()).max().unwrap_or(0);
        let mut common = vec![self.index(1); rank];
        for shape in shapes {
            for (axis, &size) in (rank - shape.len()..).zip(*shape) {
                let a = common[axis].resolved();
                let b = size.resolved();
                let shown = || {
                    shapes.iter().map(|shape| format!("[{}]", joined(*shape))).collect::<Vec<_>>()
                };
                let fits = a.eq(b) | a.eq(1) | b.eq(1);
                if !fits.is_true() {
                    self.require(
                        fits,
                        format_args!(
                            "the shapes {} do not broadcast along axis {axis}",
                            shown().join(" and ")
                        ),
                    )?;
                }
                common[axis] = match (a.known(), b.known()) {
                    (Some(1), _) => b,
                    (Some(_), _) | (_, Some(1)) => a,
                    (_, Some(_)) => b,
                    _ if a.same(b) => a,
                    _ => a.expression().zip(b.expression()).map_or(a, |(a, b)| {
                        let size = self.symbols.borrow_mut().broadcast(a, b);
                        self.symbolic(Element::Index, size)
                    }),
                };
            }
        }
        let is_common = |shape: &&[Scalar<'a>]| self.product(shape).same(self.product(&common));
        if !shapes.iter().any(is_common) {
            self.require_valid_shape(&common)?;
        }
        Ok(common)
    }

    /// Joins tensors of one type along an axis.
    pub fn concatenate(&'a self, parts: &[Tensor<'a>], axis: usize) -> Result<Tensor<'a>> {
        let first = &parts[0];
        for part in parts {
            ensure!(part.rank() == first.rank(), InvalidData, "the operands differ in rank");
            self.require_shape(
                &part.shape_with(axis, first.shape[axis]),
                &first.shape,
                "an operand",
            )?;
        }
        let length = parts.iter().fold(self.index(0), |length, part| length + part.shape[axis]);
        let shape = first.resolved().shape_with(axis, length);
        let parts: Vec<_> =
            parts.iter().map(Tensor::resolved).filter(|part| !is_empty(&part.shape)).collect();
        if let [only] = &parts[..] {
            return Ok(only.clone());
        }
        if parts.is_empty() {
            return Ok(self.fill(&shape, self.zero(first.element)));
        }
        let element_at = |index: &[Scalar<'a>]| {
            let mut index = index.to_vec();
            let mut part = 0;
            while index[axis].ge(parts[part].shape[axis]).is_true() {
                index[axis] = index[axis] - parts[part].shape[axis];
                part += 1;
            }
            parts[part].at(&index)
        };
        let is_on_host = !parts.iter().any(Tensor::is_on_device);
        if let Some(folded) =
            is_on_host.then(|| self.generate_on_host(first.element, &shape, element_at)).flatten()
        {
            return Ok(folded);
        }
        let mut offsets = vec![self.index(0); shape.len()];
        let mut placed = Vec::new();
        for part in &parts {
            placed.push((part, offsets.clone()));
            offsets[axis] = offsets[axis] + part.shape[axis];
        }
        let parts = placed.iter().map(|(part, offsets)| (part.reference(), expressions(offsets)));
        Ok(self.defined_as(Definition::Pieces { parts: parts.collect(), background: None }, || {
            let empty = self.empty(first.element, &shape);
            placed.iter().fold(empty, |result, (part, offsets)| result.with_slice(offsets, part))
        }))
    }
}

impl<'a> Tensor<'a> {
    /// Prepares a broadcast to `shape` by expanding each dynamic dimension that could be 1 at run
    /// time. Each dimension of the result is statically 1, or equals the matching dimension of
    /// `shape`.
    pub(super) fn with_known_broadcast(&self, shape: &[Scalar<'a>]) -> Self {
        let tensor = self.resolved();
        let one = self.b.index(1);
        let pairs = tensor.shape.iter().zip(&shape[shape.len() - tensor.rank()..]);
        let plan = |(&own, &target): (&Scalar<'a>, &Scalar<'a>)| {
            if own.is(1) || own.same(target) {
                (one, own)
            } else {
                (own.eq(1).select(target, one), target)
            }
        };
        let (repeats, expanded): (Vec<_>, Vec<_>) = pairs.map(plan).unzip();
        if repeats.iter().all(|count| count.is(1)) {
            return tensor.with_shape(&expanded);
        }
        let steps: Vec<_> = tensor
            .shape
            .iter()
            .zip(&repeats)
            .map(|(own, count)| if count.is(1) { one } else { own.ne(1).to_index() })
            .collect();
        let definition = Definition::Slice {
            source: tensor.reference(),
            offsets: expressions(&vec![self.b.index(0); tensor.rank()]),
            steps: expressions(&steps),
        };
        self.b.defined_as(definition, || tensor.tile(&repeats, &expanded))
    }

    /// Repeats the whole tensor along each axis. Each dimension of `shape` must equal this tensor's
    /// dimension times its repeat count.
    pub fn tile(&self, repeats: &[Scalar<'a>], shape: &[Scalar<'a>]) -> Self {
        if repeats.iter().all(|count| count.is(1)) {
            return self.with_shape(shape);
        }
        let mut extents = Vec::new();
        let mut accesses = Vec::new();
        for (&count, &size) in repeats.iter().zip(&self.shape) {
            extents.extend((!count.is(1)).then_some(count));
            accesses.push(Access::of_loop(extents.len()));
            extents.push(size);
        }
        let read = (self, accesses);
        let tiles =
            self.b
                .loop_nest(self.element, &Loop::parallel(&extents), &[read], None, &|_, x, _| x[0]);
        if !tiles.is_on_device()
            || is_empty(shape)
            || extents.iter().all(|extent| extent.known().is_some())
        {
            return tiles.reshape(shape);
        }
        // Use `flow.tensor.reshape`, because the compiler would move a `collapse_shape` past the
        // consumers and split their loops too.
        let result = Self { shape: shape.to_vec(), ..self.clone() };
        let typed =
            |tensor: &Self| format!("{}{{{}}}", tensor.mlir_type(), dynamic_sizes(&tensor.shape));
        tiles.same_elements(&result.shape, |value| {
            format!("flow.tensor.reshape {value} : {} -> {}", typed(&tiles), typed(&result))
        })
    }

    pub(super) fn broadcast_accesses(&self, shape: &[Scalar<'a>]) -> Vec<Access> {
        let axes = (shape.len() - self.rank()..).zip(&self.shape);
        let is_repeated = |axis: usize, size: &Scalar<'a>| size.is(1) && !shape[axis].is(1);
        axes.map(
            |(axis, size)| {
                if is_repeated(axis, size) { Access::default() } else { Access::of_loop(axis) }
            },
        )
        .collect()
    }

    /// Checks that each dimension is 1 or equals the matching dimension of `shape`, with the last
    /// axes aligned.
    pub fn require_broadcast_to(&self, shape: &[Scalar<'a>]) -> Result<()> {
        let pairs = self.shape.iter().rev().zip(shape.iter().rev());
        let fits = self.b.all(pairs.map(|(own, &target)| own.eq(1) | own.eq(target)));
        let from = joined(&self.shape);
        let to = joined(shape);
        let fits = fits & self.b.boolean(self.rank() <= shape.len());
        self.b.require(fits, format_args!("the shape [{from}] does not broadcast to [{to}]"))
    }

    /// Checks that this tensor broadcasts to `shape`, and returns it in a form that cannot enlarge
    /// the result of an elementwise operation beyond `shape`.
    pub fn broadcastable_to(&self, shape: &[Scalar<'a>]) -> Result<Self> {
        self.require_broadcast_to(shape)?;
        Ok(self.with_known_broadcast(shape))
    }

    /// Repeats elements to fill a shape that this tensor is known to broadcast to.
    pub fn broadcast(&self, shape: &[Scalar<'a>]) -> Self {
        let tensor = self.with_known_broadcast(shape);
        if tensor.size().same(self.b.product(shape)) && !is_empty(shape) {
            return tensor.reshape(shape);
        }
        let read = (&tensor, tensor.broadcast_accesses(shape));
        self.b.loop_nest(self.element, &Loop::parallel(shape), &[read], None, &|_, x, _| x[0])
    }

    pub fn flatten(&self) -> Self {
        self.reshape(&[self.size()])
    }

    /// Reshapes to three dimensions: the product of those before `axes`, of those in `axes`, and of
    /// those after `axes`.
    pub fn grouped_around(&self, axes: Range<usize>) -> Self {
        let groups =
            [&self.shape[..axes.start], &self.shape[axes.clone()], &self.shape[axes.end..]];
        self.reshape(&groups.map(|group| self.b.product(group)))
    }

    /// Inserts a dimension of size 1 at `axis`.
    pub fn unsqueeze(&self, axis: usize) -> Self {
        let mut shape = self.shape.clone();
        shape.insert(axis, self.b.index(1));
        self.reshape(&shape)
    }

    /// Reshapes the tensor. The caller must have established that `shape` has the same number of
    /// elements.
    pub fn reshape(&self, shape: &[Scalar<'a>]) -> Self {
        let b = self.b;
        let tensor = self.resolved();
        let shape: Vec<_> = shape.iter().map(|size| size.resolved()).collect();
        let is_static = |shape: &[Scalar<'a>]| shape.iter().all(|size| size.known().is_some());
        if is_empty(&shape) || is_empty(&tensor.shape) {
            return b.fill(&shape, b.zero(self.element));
        }
        if !tensor.is_on_device() && is_static(&shape) {
            return Self { shape, ..tensor };
        }
        if shape.is_empty() || tensor.shape.is_empty() {
            let ones = |rank| vec![b.index(1); rank];
            let tensor = tensor.with_shape(&ones(tensor.rank()));
            return tensor.collapse(&[]).expand(&ones(shape.len()), &[]).with_shape(&shape);
        }
        // Dimensions are merged and split only within groups of equal size, which lets the compiler
        // fuse across the reshape.
        let (from, to) = common_groups(b, &tensor.shape, &shape);
        let sizes: Vec<_> = to.iter().map(|group| b.product(&shape[group.clone()])).collect();
        tensor.collapse(&from).with_shape(&sizes).expand(&shape, &to)
    }

    fn collapse(&self, groups: &[Range<usize>]) -> Self {
        if groups.len() == self.rank() {
            return self.clone();
        }
        let shape: Vec<_> =
            groups.iter().map(|group| self.b.product(&self.shape[group.clone()])).collect();
        self.regroup("collapse_shape", groups, "", shape)
    }

    fn expand(&self, shape: &[Scalar<'a>], groups: &[Range<usize>]) -> Self {
        if shape.len() == self.rank() {
            return self.clone();
        }
        self.regroup(
            "expand_shape",
            groups,
            &format!("output_shape [{}]", mixed_list(shape)),
            shape.to_vec(),
        )
    }

    fn regroup(
        &self,
        name: &str,
        groups: &[Range<usize>],
        sizes: &str,
        shape: Vec<Scalar<'a>>,
    ) -> Self {
        let groups = joined(groups.iter().map(|group| format!("[{}]", joined(group.clone()))));
        let result = Self { shape, ..self.clone() };
        let from = self.mlir_type();
        let to = result.mlir_type();
        self.same_elements(&result.shape, |value| {
            format!("tensor.{name} {value} [{groups}] {sizes} : {from} into {to}")
        })
    }

    /// Axis `i` of the result is axis `order[i]` of this tensor.
    pub fn transpose(&self, order: &[usize]) -> Self {
        let shape: Vec<_> = order.iter().map(|&axis| self.shape[axis]).collect();
        if order.iter().filter(|&&axis| !self.shape[axis].is(1)).is_sorted() {
            return self.reshape(&shape);
        }
        let mut accesses = Access::identity(self.rank());
        for (position, &axis) in order.iter().enumerate() {
            accesses[axis] = Access::of_loop(position);
        }
        self.b.loop_nest(
            self.element,
            &Loop::parallel(&shape),
            &[(self, accesses)],
            None,
            &|_, x, _| x[0],
        )
    }

    pub fn move_axis(&self, from: usize, to: usize) -> Self {
        let mut order: Vec<_> = (0..self.rank()).filter(|&axis| axis != from).collect();
        order.insert(to, from);
        self.transpose(&order)
    }

    /// Returns the slice of size `shape` that starts at `offsets`. The slice must lie within this
    /// tensor.
    pub fn slice(&self, offsets: &[Scalar<'a>], shape: &[Scalar<'a>]) -> Self {
        let b = self.b;
        let shape: Vec<_> = shape.iter().map(|size| size.resolved()).collect();
        if shape.iter().zip(&self.shape).all(|(size, &own)| size.same(own)) {
            return self.clone();
        }
        let element_at = |index: &[Scalar<'a>]| {
            self.at(&index.iter().zip(offsets).map(|(&i, &o)| i + o).collect::<Vec<_>>())
        };
        if is_empty(&shape) || is_empty(&self.shape) {
            return b.fill(&shape, b.zero(self.element));
        }
        b.generate_on_host(self.element, &shape, element_at).unwrap_or_else(|| {
            let result = Self { shape, ..self.clone() };
            let bounds = box_text(offsets, &result.shape);
            let from = self.mlir_type();
            let to = result.mlir_type();
            let source = self.reference();
            let operation =
                format!("tensor.extract_slice {}{bounds} : {from} to {to}", source.value);
            let steps = expressions(&vec![b.index(1); self.rank()]);
            let definition = Definition::Slice { source, offsets: expressions(offsets), steps };
            b.defined_as(definition, || self.rearranged(&result.shape, operation))
        })
    }

    /// Returns the slice of `length` positions along `axis` that begins at `start`.
    pub fn slice_along(&self, axis: usize, start: Scalar<'a>, length: Scalar<'a>) -> Self {
        let mut offsets = vec![self.b.index(0); self.rank()];
        offsets[axis] = start;
        self.slice(&offsets, &self.shape_with(axis, length))
    }

    /// Returns the slice at `position` along `axis`, with that axis removed.
    pub fn index_along(&self, axis: usize, position: Scalar<'a>) -> Self {
        let mut shape = self.shape.clone();
        shape.remove(axis);
        self.slice_along(axis, position, self.b.index(1)).reshape(&shape)
    }

    /// Returns this tensor with `part` written at `offsets`. `part` must fit within this tensor.
    pub fn with_slice(&self, offsets: &[Scalar<'a>], part: &Self) -> Self {
        if is_empty(&part.shape) || is_empty(&self.shape) {
            return self.clone();
        }
        let bounds = box_text(offsets, &part.shape);
        let from = part.mlir_type();
        let to = self.mlir_type();
        let operation = format!(
            "tensor.insert_slice {} into {}{bounds} : {from} into {to}",
            part.ssa(),
            self.ssa()
        );
        self.b.on_device(self.element, &self.shape, self.b.statement(operation))
    }

    /// Pads each axis with `before` and `after` copies of `value`, a tensor of rank 0. The counts
    /// must not be negative.
    pub fn pad(&self, before: &[Scalar<'a>], after: &[Scalar<'a>], value: &Self) -> Self {
        if before.iter().chain(after).all(|count| count.is(0)) {
            return self.clone();
        }
        let shape: Vec<_> =
            (0..self.rank()).map(|d| before[d] + self.shape[d] + after[d]).collect();
        let element_at = |index: &[Scalar<'a>]| {
            self.at_or(
                &index.iter().zip(before).map(|(&i, &o)| i - o).collect::<Vec<_>>(),
                value.at(&[]),
            )
        };
        let folded = self.b.generate_on_host(self.element, &shape, element_at);
        if let Some(folded) = folded {
            return folded;
        }
        if is_empty(&self.shape) {
            return value.broadcast(&shape);
        }
        let parts = vec![(self.reference(), expressions(before))];
        let definition = Definition::Pieces { parts, background: Some(value.reference()) };
        self.b.defined_as(definition, || value.broadcast(&shape).with_slice(before, self))
    }

    /// Returns a tensor whose element at position `i` along `axis` is this tensor's element at
    /// `source(i)`.
    pub fn reindex_along(
        &self,
        axis: usize,
        length: Scalar<'a>,
        source: impl Fn(Scalar<'a>) -> Scalar<'a>,
    ) -> Self {
        self.b.generate(self.element, &self.shape_with(axis, length), |index| {
            self.at_along(index, axis, source(index[axis]))
        })
    }

    pub fn reverse(&self, axis: usize) -> Self {
        self.reindex_along(axis, self.shape[axis], |i| self.shape[axis] - 1 - i)
    }

    /// Returns the element at `index`, with the coordinate along `axis` replaced by `position`.
    pub fn at_along(&self, index: &[Scalar<'a>], axis: usize, position: Scalar<'a>) -> Scalar<'a> {
        let mut index = index.to_vec();
        index[axis] = position;
        self.at(&index)
    }
}

/// Formats the offsets, sizes and unit strides of a slice operation.
fn box_text(offsets: &[Scalar<'_>], sizes: &[Scalar<'_>]) -> String {
    format!(
        "[{}] [{}] [{}]",
        mixed_list(offsets),
        mixed_list(sizes),
        joined(sizes.iter().map(|_| 1))
    )
}

/// Splits two shapes with the same number of elements into as many groups of consecutive axes as
/// possible, such that matching groups are known to have equal sizes.
fn common_groups<'a>(
    b: &'a Builder,
    from: &[Scalar<'a>],
    to: &[Scalar<'a>],
) -> (Vec<Range<usize>>, Vec<Range<usize>>) {
    let mut from_groups = Vec::new();
    let mut to_groups = Vec::new();
    let mut from_start = 0;
    let mut to_start = 0;
    for from_end in 1..from.len() {
        let size = b.product(&from[from_start..from_end]);
        // A size of zero in this group would hide a mismatch in the remaining axes, so their
        // product must match too.
        let rest = b.product(&from[from_end..]);
        let is_cut = |&end: &usize| {
            b.product(&to[to_start..end]).same(size) && b.product(&to[end..]).same(rest)
        };
        if let Some(to_end) = (to_start + 1..to.len()).find(is_cut) {
            from_groups.push(from_start..from_end);
            to_groups.push(to_start..to_end);
            (from_start, to_start) = (from_end, to_end);
        }
    }
    from_groups.push(from_start..from.len());
    to_groups.push(to_start..to.len());
    (from_groups, to_groups)
}
