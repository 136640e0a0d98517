//! Operators that sort or select elements.
//!
//! IREE's own `topk` has a race on GPUs, and its `sort` takes quadratic time.

use super::*;

/// Stably sorts the positions `0..length` of each of `rows` rows by `precedes(row, a, b)`, and
/// returns the first `kept` positions of each row.
///
/// This is a merge sort. In each pass, every element of a merged run finds its source by binary
/// search.
fn sorted_positions<'a>(
    [rows, length, kept]: [Scalar<'a>; 3],
    precedes: impl Fn(Scalar<'a>, Scalar<'a>, Scalar<'a>) -> Scalar<'a>,
) -> Result<Tensor<'a>> {
    let b = rows.b;
    // Runs are padded with -1, which sorts last.
    let merge = |pass: Scalar<'a>, runs: &Tensor<'a>| {
        let width = runs.shape[2];
        let absent = b.index(-1);
        b.generate(
            Element::I64,
            &[rows, runs.shape[1].div_ceil(2), (width * 2).min(kept)],
            |index| {
                let row = index[0];
                let target = index[2];
                let side = |side: i64, at| runs.at_or(&[row, index[1] * 2 + side, at], absent);
                let takes_left = |from_left: Scalar<'a>, from_right| {
                    let left = side(0, from_left);
                    let right = side(1, from_right);
                    right.lt(0) | left.ge(0) & !precedes(row, right.max(0), left.max(0))
                };
                let [taken, _] = b.fold(
                    pass + 1,
                    [(target - width).max(0), target.min(width)],
                    |_, [low, high]| {
                        let middle = (low + high) / 2;
                        let is_more = low.lt(high) & takes_left(middle, target - middle - 1);
                        [is_more.select(middle + 1, low), is_more.select(high, middle)]
                    },
                );
                takes_left(taken, target - taken).select(side(0, taken), side(1, target - taken))
            },
        )
    };
    let mut runs = b.generate(Element::I64, &[rows, length, kept.min(1)], |index| index[1]);
    if let Some(length) = length.known() {
        for pass in 0..(length as u64).next_power_of_two().ilog2() {
            runs = merge(b.index(pass.into()), &runs);
        }
    } else {
        let body =
            |pass, runs: &[Tensor<'a>]| Ok((runs[0].shape[1].gt(2), vec![merge(pass, &runs[0])]));
        runs = b.repeat(length.gt(1), &[runs], body)?.remove(0);
    }
    Ok(runs.reshape(&[rows, kept]))
}

/// Compares in an order where NaN is the greatest value.
fn is_less<'a>(x: Scalar<'a>, y: Scalar<'a>) -> Scalar<'a> {
    x.lt(y) | y.is_nan() & !x.is_nan()
}

pub fn top_k<'a>(n: &Node<'_, 'a>) -> Result<Vec<Tensor<'a>>> {
    let b = n.b;
    let x = n.numbers(0)?;
    let axis = n.axis(-1, x.rank())?;
    let takes_largest = n.flag("largest", true)?;
    // The result is always sorted, which is also valid for `sorted=0`.
    n.ignore(&["sorted"]);
    let k = n.optional_int("k")?.map_or_else(|| n.input(1)?.read_one(), |k| Ok(b.index(k)))?;
    b.require(
        k.ge(0) & k.le(x.shape[axis]),
        format_args!("k is negative, or larger than dimension {axis}"),
    )?;
    let last = x.rank() - 1;
    let x = x.move_axis(axis, x.rank() - 1);
    let rows = x.reshape(&[b.product(&x.shape[..last]), x.shape[last]]);
    let positions = sorted_positions([rows.shape[0], rows.shape[1], k], |row, first, second| {
        let first = rows.at(&[row, first]);
        let second = rows.at(&[row, second]);
        if takes_largest { is_less(second, first) } else { is_less(first, second) }
    })?;
    let values =
        b.map_indexed(x.element, [&positions], |index, [position]| rows.at(&[index[0], position]))?;
    Ok([values, positions]
        .map(|result| result.reshape(&x.shape_with(last, k)).move_axis(last, axis))
        .into())
}

/// Returns the positions at which a vector of booleans is true. The host waits for the device to
/// count them, because the count is the result's size.
pub fn true_positions<'a>(mask: &Tensor<'a>) -> Result<Tensor<'a>> {
    let b = mask.b;
    let length = mask.shape[0];
    let ones = mask.cast(Element::I64);
    let count = ones.reduce_all(Combiner::Sum).read_one()?.clamp(0, length);
    let totals = ones.scan(0, Combiner::Sum);
    let steps = length.known().map_or(49, |length| i64::BITS - length.leading_zeros());
    Ok(b.generate(Element::I64, &[count], |index| {
        b.fold(b.index(steps.into()), [b.index(0), length - 1], |_, [low, high]| {
            let middle = (low + high) / 2;
            let is_later = totals.at(&[middle]).le(index[0]);
            [is_later.select(middle + 1, low), is_later.select(high, middle)]
        })[0]
    }))
}

/// Gathers the slices of `x` along `axis` at `positions`, which must be in range.
fn select_along<'a>(x: &Tensor<'a>, axis: usize, positions: &Tensor<'a>) -> Tensor<'a> {
    x.reindex_along(axis, positions.shape[0], |at| positions.at(&[at]))
}

pub fn non_zero<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let b = n.b;
    let x = n.input(0)?;
    let x = if x.rank() == 0 { x.flatten() } else { x };
    let positions = true_positions(&x.cast(Element::Bool).flatten())?;
    Ok(b.generate(Element::I64, &[b.index(x.rank() as i64), positions.shape[0]], |index| {
        index[0].choose(&b.unravel(positions.at(&index[1..]).to_index(), &x.shape))
    }))
}

/// Returns the input and its `axis` attribute. Without that attribute, the input is flattened.
fn along_optional_axis<'a>(n: &Node<'_, 'a>) -> Result<(Tensor<'a>, usize)> {
    let x = n.input(0)?;
    match n.optional_int("axis")? {
        Some(axis) => resolve_axis(axis, x.rank()).map(|axis| (x, axis)),
        None => Ok((x.flatten(), 0)),
    }
}

pub fn compress<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let (x, axis) = along_optional_axis(n)?;
    let mask = n.typed(1, |element| element == Element::Bool)?;
    let [length] = mask.dimensions()?;
    let mask = mask.slice_along(0, n.b.index(0), length.min(x.shape[axis]));
    Ok(select_along(&x, axis, &true_positions(&mask)?))
}

pub fn unique<'a>(n: &Node<'_, 'a>) -> Result<Vec<Tensor<'a>>> {
    let b = n.b;
    let (x, axis) = along_optional_axis(n)?;
    let length = x.shape[axis];
    let slices = x.grouped_around(axis..axis + 1);
    let precedes = |first, second| {
        let undecided = [b.boolean(false), b.boolean(true)];
        b.fold_over(&[slices.shape[0], slices.shape[2]], undecided, |at, [is_before, is_tied]| {
            let first = slices.at(&[at[0], first, at[1]]);
            let second = slices.at(&[at[0], second, at[1]]);
            [
                is_before | is_tied & is_less(first, second),
                is_tied & !is_less(first, second) & !is_less(second, first),
            ]
        })[0]
    };
    let sort = |length, precedes: &dyn Fn(Scalar<'a>, Scalar<'a>) -> Scalar<'a>| {
        Ok(sorted_positions([b.index(1), length, length], |_, first, second| {
            precedes(first, second)
        })?
        .flatten())
    };
    let order: Tensor<'a> = sort(length, &precedes)?;
    let is_new = b.generate(Element::Bool, &[length], |i| {
        i[0].eq(0) | precedes(order.at_clamped(&[i[0] - 1]), order.at(i))
    });
    let starts = true_positions(&is_new)?;
    let mut firsts = select_along(&order, 0, &starts);
    let mut counts = b.generate(Element::I64, &starts.shape, |i| {
        starts.at_or(&[i[0] + 1], length) - starts.at(i)
    });
    // Moves element `i` of `values` to `positions[i]`.
    let permuted = |values: &Tensor<'a>, positions| {
        b.fill(&values.shape, b.zero(Element::I64)).scatter(positions, values, None)
    };
    let groups =
        is_new.cast(Element::I64).scan(0, Combiner::Sum).map(Element::I64, |count| count - 1);
    let mut inverse = permuted(&groups, &order);
    if !n.flag("sorted", true)? {
        let by_occurrence = sort(firsts.shape[0], &|a, b| firsts.at(&[a]).lt(firsts.at(&[b])))?;
        let ranks = permuted(&b.generate(Element::I64, &firsts.shape, |i| i[0]), &by_occurrence);
        inverse = select_along(&ranks, 0, &inverse);
        (firsts, counts) =
            (select_along(&firsts, 0, &by_occurrence), select_along(&counts, 0, &by_occurrence));
    }
    Ok(vec![select_along(&x, axis, &firsts), firsts, inverse, counts])
}
