//! Gathers and scatters.
//!
//! Every index is clamped where it is used, so no kernel accesses memory outside its buffers. A
//! separate check fails the call if any index was out of range.

use super::*;

/// Indices that have been checked against a dimension.
pub struct Indices<'a> {
    values: Tensor<'a>,
    size: Scalar<'a>,
}

impl<'a> Indices<'a> {
    /// Checks that `values` are in `-size..size`. `input` is the node's input that an error names.
    pub fn check(
        n: &Node<'_, 'a>,
        input: usize,
        values: Tensor<'a>,
        size: Scalar<'a>,
    ) -> Result<Self> {
        Self::check_from(n, input, values, -size, size)
    }

    /// Like [`check`](Self::check), for indices that must be in `0..size`.
    pub fn check_non_negative(
        n: &Node<'_, 'a>,
        input: usize,
        values: Tensor<'a>,
        size: Scalar<'a>,
    ) -> Result<Self> {
        Self::check_from(n, input, values, n.b.index(0), size)
    }

    fn check_from(
        n: &Node<'_, 'a>,
        input: usize,
        values: Tensor<'a>,
        least: Scalar<'a>,
        size: Scalar<'a>,
    ) -> Result<Self> {
        ensure!(
            values.element.is_integer(),
            InvalidData,
            "the indices are {}, not integers",
            values.element
        );
        let limits =
            size.known().map(|size| format!(" [{least}, {}]", size - 1)).unwrap_or_default();
        let message = format!("an index in {} is out of range{limits}", n.describe_input(input));
        // An empty dimension has no element to clamp an index to.
        n.b.require(size.gt(0) | values.size().eq(0), &message)?;
        let is_valid = |index: Scalar<'a>| {
            index.cast(Element::I64).ge(least) & index.cast(Element::I64).lt(size)
        };
        match values.constant_range() {
            Some(ends) => n.b.require(n.b.all(ends.map(is_valid)), message)?,
            None => n.b.check_all(&values, is_valid, message)?,
        }
        Ok(Self { values, size })
    }

    pub fn shape(&self) -> &[Scalar<'a>] {
        &self.values.shape
    }

    /// Returns the non-negative, clamped position that the element at `index` selects.
    pub fn at(&self, index: &[Scalar<'a>]) -> Scalar<'a> {
        self.position(self.values.at(index))
    }

    fn position(&self, value: Scalar<'a>) -> Scalar<'a> {
        let value = value.cast(Element::I64);
        value.lt(0).select(value + self.size, value).clamp(0, self.size - 1).to_index()
    }
}

pub fn gather<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let x = n.input(0)?;
    let axis = n.axis(0, x.rank())?;
    take(&x, axis, &Indices::check(n, 1, n.input(1)?, x.shape[axis])?)
}

/// Gathers along `axis`, which is replaced by the dimensions of the indices.
pub fn take<'a>(x: &Tensor<'a>, axis: usize, indices: &Indices<'a>) -> Result<Tensor<'a>> {
    let rank = indices.shape().len();
    let shape = [&x.shape[..axis], indices.shape(), &x.shape[axis + 1..]].concat();
    if indices
        .values
        .host_value()
        .is_some_and(|index| index.element == Element::I64 || index.known().is_some())
    {
        let position = indices.at(&vec![x.b.index(0); rank]);
        return Ok(x.slice_along(axis, position, x.b.index(1)).reshape(&shape));
    }
    x.b.require_valid_shape(&shape)?;
    // Passing the indices as a `linalg` operand lets the compiler keep the inner loop contiguous.
    let read = (&indices.values, (axis..axis + rank).map(Access::of_loop).collect());
    Ok(x.b.loop_nest(x.element, &Loop::parallel(&shape), &[read], None, &|index, value, _| {
        x.at(&[&index[..axis], &[indices.position(value[0])], &index[axis + rank..]].concat())
    }))
}

/// Returns the checked indices of `GatherElements` or `ScatterElements`, and their axis.
fn element_indices<'a>(n: &Node<'_, 'a>, x: &Tensor<'a>) -> Result<(Indices<'a>, usize)> {
    let indices = n.input(1)?;
    let axis = n.axis(0, x.rank())?;
    ensure!(indices.rank() == x.rank(), InvalidData, "the indices and the data differ in rank");
    let fits = (0..x.rank())
        .filter(|&other| other != axis)
        .map(|other| indices.shape[other].le(x.shape[other]));
    n.b.require(n.b.all(fits), format_args!("{} is larger than the data", n.describe_input(1)))?;
    Ok((Indices::check(n, 1, indices, x.shape[axis])?, axis))
}

pub fn gather_elements<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let x = n.input(0)?;
    let (indices, axis) = element_indices(n, &x)?;
    Ok(n.b.generate(x.element, indices.shape(), |index| x.at_along(index, axis, indices.at(index))))
}

/// Checks the index tuples of `GatherND` or `ScatterND`, which index the leading dimensions in
/// `sizes`. Returns the indices for each tuple component, and the shape that the components share.
fn tuple_indices<'a>(
    n: &Node<'_, 'a>,
    sizes: &[Scalar<'a>],
) -> Result<(Vec<Indices<'a>>, Vec<Scalar<'a>>)> {
    let tuples = n.input(1)?;
    tuples.require_rank_at_least(1)?;
    let last = tuples.rank() - 1;
    let length = tuples.shape[last]
        .known()
        .ok_or_else(|| error!(Unsupported, "the last dimension of the indices must be static"))?;
    let sizes = sizes.get(..length as usize).ok_or_else(|| {
        error!(InvalidData, "an index has more components than the data has dimensions")
    })?;
    let component =
        |(at, &size)| Indices::check(n, 1, tuples.index_along(last, n.b.index(at)), size);
    Ok(((0..).zip(sizes).map(component).collect::<Result<_>>()?, tuples.shape[..last].to_vec()))
}

pub fn gather_nd<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let x = n.input(0)?;
    let batch = n.int("batch_dims", 0)?;
    ensure!(
        (0..x.rank().min(n.input(1)?.rank()) as i64).contains(&batch),
        InvalidData,
        "batch_dims cannot be {batch}"
    );
    let batch = batch as usize;
    let (components, outer) = tuple_indices(n, &x.shape[batch..])?;
    n.b.require_shape(&outer[..batch], &x.shape[..batch], "the batch of the indices")?;
    let shape = [&outer, &x.shape[batch + components.len()..]].concat();
    n.b.require_valid_shape(&shape)?;
    Ok(n.b.generate(x.element, &shape, |index| {
        let (tuple, inner) = index.split_at(outer.len());
        let selected: Vec<_> = components.iter().map(|component| component.at(tuple)).collect();
        x.at(&[&index[..batch], &selected, inner].concat())
    }))
}

/// Scatters rows of `updates` into `x`, which is viewed as `rows` rows. `row` maps an index into
/// the first `outer` dimensions of `updates` to its target row.
fn scatter_rows<'a>(
    x: &Tensor<'a>,
    rows: Scalar<'a>,
    updates: &Tensor<'a>,
    outer: usize,
    reduction: &str,
    row: impl Fn(&[Scalar<'a>]) -> Scalar<'a>,
) -> Result<Tensor<'a>> {
    let b = x.b;
    let positions = b.generate(Element::I64, &updates.shape[..outer], row).flatten();
    let row_shape =
        if outer == updates.rank() { vec![] } else { vec![b.product(&updates.shape[outer..])] };
    let target = x.reshape(&[&[rows], &row_shape[..]].concat());
    let updates = updates.reshape(&[&positions.shape, &row_shape[..]].concat());
    let combiner = match reduction {
        "add" | "mean" => Some(Combiner::Sum),
        "mul" => Some(Combiner::Product),
        "max" => Some(Combiner::Max),
        "min" => Some(Combiner::Min),
        _ => None,
    };
    if reduction != "mean" {
        return Ok(target.scatter(&positions, &updates, combiner).reshape(&x.shape));
    }
    ensure!(x.element.is_float(), Unsupported, "the mean of {} is not supported", x.element);
    let sums = target.widened().scatter(&positions, &updates.widened(), combiner);
    let one = b.integer(sums.element, 1);
    let counts =
        b.fill(&target.shape, one).scatter(&positions, &b.fill(&updates.shape, one), combiner);
    Ok(b.map(x.element, [&sums, &counts], |[sum, count]| sum / count)?.reshape(&x.shape))
}

fn reduction(n: &Node<'_, '_>) -> Result<&'static str> {
    n.choice("reduction", &["none", "add", "mul", "max", "min", "mean"])
}

pub fn scatter_elements<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let x = n.input(0)?;
    let (indices, axis) = element_indices(n, &x)?;
    let updates = n.like(2, &x)?;
    n.b.require_shape(&updates.shape, indices.shape(), "updates")?;
    scatter_rows(&x, x.size(), &updates, x.rank(), reduction(n)?, |index| {
        let mut target = index.to_vec();
        target[axis] = indices.at(index);
        n.b.ravel(&target, &x.shape)
    })
}

pub fn scatter_nd<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let x = n.input(0)?;
    let (components, outer) = tuple_indices(n, &x.shape)?;
    let updates = n.like(2, &x)?;
    let (indexed, inner) = x.shape.split_at(components.len());
    n.b.require_shape(&updates.shape, &[&outer, inner].concat(), "updates")?;
    scatter_rows(&x, n.b.product(indexed), &updates, outer.len(), reduction(n)?, |index| {
        n.b.ravel(
            &components.iter().map(|component| component.at(index)).collect::<Vec<_>>(),
            indexed,
        )
    })
}

pub fn tensor_scatter<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let b = n.b;
    let cache = n.input(0)?;
    let update = n.like(1, &cache)?;
    let axis = n.axis(-2, cache.rank())?;
    ensure!(
        axis > 0 && update.rank() == cache.rank(),
        InvalidData,
        "the axis is 0, or the operands differ in rank"
    );
    let capacity = cache.shape[axis];
    let length = update.shape[axis];
    b.require_shape(&update.shape, &cache.shape_with(axis, length), "the update")?;
    b.require(length.le(capacity), "the update is longer than the cache")?;
    let mut starts =
        n.optional(2)?.unwrap_or_else(|| b.fill(&cache.shape[..1], b.zero(Element::I64)));
    b.require_shape(&starts.shape, &cache.shape[..1], "write_indices")?;
    let is_circular = n.choice("mode", &["linear", "circular"])? == "circular";
    if is_circular {
        starts = starts.map(Element::I64, |start| start.cast(Element::I64) % capacity.max(1));
    }
    let starts = Indices::check_non_negative(
        n,
        2,
        starts,
        if is_circular { capacity.max(1) } else { capacity - length + 1 },
    )?;
    let rows = &cache.shape[..=axis];
    scatter_rows(&cache, b.product(rows), &update, axis + 1, "none", |index| {
        b.ravel(
            &[&index[..axis], &[(starts.at(&index[..1]) + index[axis]) % capacity]].concat(),
            rows,
        )
    })
}

pub fn reverse_sequence<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let x = n.input(0)?;
    let batch = resolve_axis(n.int("batch_axis", 1)?, x.rank())?;
    let time = resolve_axis(n.int("time_axis", 0)?, x.rank())?;
    let lengths = sequence_lengths(n, 1, x.shape[batch], x.shape[time])?;
    Ok(reverse_prefixes(&x, batch, time, &lengths))
}

/// Checks and returns an input that holds a length of at most `limit` for each of `count`
/// sequences.
pub fn sequence_lengths<'a>(
    n: &Node<'_, 'a>,
    input: usize,
    count: Scalar<'a>,
    limit: Scalar<'a>,
) -> Result<Indices<'a>> {
    let lengths = n.input(input)?;
    n.b.require_shape(&lengths.shape, &[count], "sequence_lens")?;
    Indices::check_non_negative(n, input, lengths, limit + 1)
}

/// Reverses each sequence up to its length.
pub fn reverse_prefixes<'a>(
    x: &Tensor<'a>,
    batch: usize,
    time: usize,
    lengths: &Indices<'a>,
) -> Tensor<'a> {
    x.b.generate(x.element, &x.shape, |index| {
        let step = index[time];
        let length = lengths.at(&[index[batch]]);
        x.at_along(index, time, step.lt(length).select(length - 1 - step, step))
    })
}
