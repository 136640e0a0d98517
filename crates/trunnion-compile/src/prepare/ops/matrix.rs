//! Matrix products, triangles and determinants.

use super::reduction::position_of;
use super::*;

pub fn matmul<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let x = n.numbers(0)?;
    Ok(product(&x, &n.like(1, &x)?)?.cast(x.element))
}

/// Returns the matrix product as NumPy's `matmul` defines it, in the widened type of the operands.
pub fn product<'a>(x: &Tensor<'a>, y: &Tensor<'a>) -> Result<Tensor<'a>> {
    let b = x.b;
    x.require_rank_at_least(1)?;
    y.require_rank_at_least(1)?;
    if y.rank() == 1 {
        let result = product(x, &y.unsqueeze(1))?;
        return Ok(result.reshape(&result.shape[..result.rank() - 1]));
    }
    if x.rank() == 1 {
        let result = product(&x.unsqueeze(0), y)?;
        return Ok(result.index_along(result.rank() - 2, b.index(0)));
    }
    let x_batch = &x.shape[..x.rank() - 2];
    let y_batch = &y.shape[..y.rank() - 2];
    let [rows, inner] = [x.shape[x.rank() - 2], x.shape[x.rank() - 1]];
    let [y_inner, columns] = [y.shape[y.rank() - 2], y.shape[y.rank() - 1]];
    b.require_equal(
        inner,
        y_inner,
        format_args!("the inner dimensions of the product differ ({inner} and {y_inner})"),
    )?;
    let batch = b.broadcast_shapes(&[x_batch, y_batch])?;
    let with_batch = |matrix: [Scalar<'a>; 2]| [&batch[..], &matrix].concat();
    b.require_valid_shape(&with_batch([rows, columns]))?;
    let result = if y_batch.iter().all(|size| size.is(1)) {
        let all_rows = b.product(x_batch) * rows;
        multiply(&x.reshape(&[all_rows, inner]), &y.reshape(&[inner, columns]))
    } else {
        let count = b.product(&batch);
        let stacked = |tensor: &Tensor<'a>, m, n| {
            tensor.broadcast(&with_batch([m, n])).reshape(&[count, m, n])
        };
        multiply(&stacked(x, rows, inner), &stacked(y, inner, columns))
    };
    Ok(result.reshape(&with_batch([rows, columns])))
}

/// Multiplies two matrices, or two equally long stacks of matrices.
fn multiply<'a>(x: &Tensor<'a>, y: &Tensor<'a>) -> Tensor<'a> {
    let rank = x.rank();
    let shape = x.shape_with(rank - 1, y.shape[rank - 1]);
    let mut loops = Loop::parallel(&shape);
    loops.push(Loop { extent: x.shape[rank - 1], combiner: Some(Combiner::Sum) });
    let accesses = |matrix: [usize; 2]| (0..rank - 2).chain(matrix).map(Access::of_loop).collect();
    let reads = [(x, accesses([rank - 2, rank])), (y, accesses([rank, rank - 1]))];
    let name = if rank == 2 { "matmul" } else { "batch_matmul" };
    x.b.as_product(&loops, reads, || x.b.sum_of_products(name, [x, y], &shape))
}

/// Swaps the last two axes if `applies` is set.
pub fn transposed_if<'a>(x: Tensor<'a>, applies: bool) -> Tensor<'a> {
    if applies && x.rank() >= 2 { x.move_axis(x.rank() - 1, x.rank() - 2) } else { x }
}

pub fn gemm<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let b = n.b;
    let x = n.numbers(0)?;
    let y = n.like(1, &x)?;
    let addend = n.optional_like(2, &x)?;
    let element = x.element;
    let alpha = n.float("alpha", 1.0)?;
    let beta = n.float("beta", 1.0)?;
    n.ignore(&["broadcast"]);
    y.dimensions::<2>()?;
    ensure!(
        element.is_float() || alpha.fract() == 0.0 && beta.fract() == 0.0,
        Unsupported,
        "a fractional alpha or beta is not supported for integer operands"
    );
    let result = product(
        &transposed_if(x, n.flag("transA", false)?),
        &transposed_if(y, n.flag("transB", false)?),
    )?;
    let scaled = |x: Scalar<'a>, factor: f64| if factor == 1.0 { x } else { x * factor };
    let addend = addend.map(|addend| addend.broadcastable_to(&result.shape)).transpose()?;
    match addend.filter(|_| beta != 0.0) {
        Some(addend) => b.map(element, [&result, &addend], |[x, addend]| {
            scaled(x, alpha) + scaled(addend, beta)
        }),
        None => Ok(result.map(element, |x| scaled(x, alpha))),
    }
}

pub fn triangle<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let b = n.b;
    let x = n.input(0)?;
    let is_upper = n.flag("upper", true)?;
    x.require_rank_at_least(2)?;
    let diagonal =
        n.optional(1)?.map_or_else(|| Ok(b.fill(&[], b.zero(Element::I64))), |k| k.scalar())?;
    b.map_indexed(x.element, [&x, &diagonal], |index, [value, diagonal]| {
        let offset = (index[x.rank() - 1] - index[x.rank() - 2]).cast(Element::I64);
        if is_upper { offset.ge(diagonal) } else { offset.le(diagonal) }.select(value, 0)
    })
}

/// Gaussian elimination with partial pivoting, one column in each iteration.
pub fn determinant<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let b = n.b;
    let x = n.floats(0)?;
    x.require_rank_at_least(2)?;
    let batch = &x.shape[..x.rank() - 2];
    let size = x.shape[x.rank() - 1];
    b.require_equal(x.shape[x.rank() - 2], size, "the matrix is not square")?;
    let count = b.product(batch);
    let element = x.element.widened();
    let zero = b.index(0);
    let initial =
        [x.widened().reshape(&[count, size, size]), b.fill(&[count], b.integer(element, 1))];
    let results = b.repeat(size.gt(0), &initial, |column, carried| {
        let matrix = &carried[0];
        let so_far = &carried[1];
        let magnitudes = b.generate(element, &[count, size], |i| {
            i[1].ge(column).select(matrix.at(&[i[0], i[1], column]).abs(), -1)
        });
        let pivots = position_of(&magnitudes, 1, Combiner::Max, false)?;
        let pivot_row = |m: Scalar<'a>| pivots.at(&[m, zero]).to_index();
        let pivot = |m: Scalar<'a>| matrix.at(&[m, pivot_row(m), column]);
        let eliminated = b.generate(element, &matrix.shape, |i| {
            let row = i[1].eq(pivot_row(i[0])).select(column, i[1]);
            let factor = pivot(i[0])
                .eq(0)
                .select(b.zero(element), matrix.at(&[i[0], row, column]) / pivot(i[0]));
            matrix.at(&[i[0], row, i[2]]) - factor * matrix.at(&[i[0], pivot_row(i[0]), i[2]])
        });
        let product = b.map_indexed(element, [so_far], |i, [so_far]| {
            pivot_row(i[0]).eq(column).select(so_far, -so_far) * pivot(i[0])
        })?;
        Ok(((column + 1).lt(size), vec![eliminated, product]))
    })?;
    Ok(results[1].cast(x.element).reshape(batch))
}
