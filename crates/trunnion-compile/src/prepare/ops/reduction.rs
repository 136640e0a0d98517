//! Reductions and cumulative operators.

use super::axes::Axes;
use super::*;

pub fn reduce<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let b = n.b;
    let x = n.input(0)?;
    let keeps_dimensions = n.flag("keepdims", true)?;
    let allows_none = n.flag("noop_with_empty_axes", false)?;
    let listed = n.list("axes", 1)?.filter(|axes| !axes.is_empty());
    let axes = Axes::or_first(b, listed, if allows_none { 0 } else { x.rank() }, x.rank())?;
    let kept: Vec<_> =
        (0..x.rank()).map(|axis| axes.contains(axis).select(b.index(1), x.shape[axis])).collect();
    let result = match axes.known() {
        Some(known) => reduce_along(n.operator(), &x, &known)?,
        None => {
            // The axes are known only at run time, so gather the elements into a matrix with one
            // row for each result.
            let reduced: Vec<_> =
                (0..x.rank()).map(|axis| axes.contains(axis).select(x.shape[axis], 1)).collect();
            let rows = b.generate(x.element, &[b.product(&kept), b.product(&reduced)], |index| {
                let parts =
                    b.unravel(index[0], &kept).into_iter().zip(b.unravel(index[1], &reduced));
                x.at(&parts.map(|(outer, inner)| outer + inner).collect::<Vec<_>>())
            });
            reduce_along(n.operator(), &rows, &[1])?
        }
    };
    Ok(result.cast(x.element).reshape(&if keeps_dimensions {
        kept
    } else {
        axes.remove_from(&x.shape)
    }))
}

fn reduce_along<'a>(operator: &str, x: &Tensor<'a>, axes: &[usize]) -> Result<Tensor<'a>> {
    let b = x.b;
    let sum_of = |x: &Tensor<'a>, term: fn(Scalar<'a>) -> Scalar<'a>| {
        x.map(x.element.widened(), term).reduce(axes, Combiner::Sum)
    };
    let floats = || {
        if x.element.is_float() {
            x.widened()
        } else {
            x.cast(if b.has_float64 { Element::F64 } else { Element::F32 })
        }
    };
    Ok(match operator {
        "ReduceL1" => sum_of(x, Scalar::abs),
        "ReduceL2" => lp_norm(&floats(), axes, 2),
        "ReduceLogSum" => {
            let sum = floats().reduce(axes, Combiner::Sum);
            sum.map(sum.element, Scalar::ln)
        }
        "ReduceLogSumExp" => {
            let x = floats();
            let maximum = floats().reduce(axes, Combiner::Max);
            let maximum = maximum
                .map(x.element, |maximum| maximum.abs().lt(f64::INFINITY).select(maximum, 0));
            let sum = b
                .map(x.element, [&x, &maximum], |[x, maximum]| (x - maximum).exp())?
                .reduce(axes, Combiner::Sum);
            b.map(x.element, [&sum, &maximum], |[sum, maximum]| sum.ln() + maximum)?
        }
        "ReduceMax" => x.reduce(axes, Combiner::Max),
        "ReduceMean" if x.element.is_float() => x.mean(axes),
        "ReduceMean" => {
            let count = b.product(&axes.iter().map(|&axis| x.shape[axis]).collect::<Vec<_>>());
            let wide = if x.element == Element::U64 { x.element } else { Element::I64 };
            x.cast(wide).reduce(axes, Combiner::Sum).map(wide, |sum| sum / count.max(1))
        }
        "ReduceMin" => x.reduce(axes, Combiner::Min),
        "ReduceProd" => x.reduce(axes, Combiner::Product),
        "ReduceSumSquare" => sum_of(x, |x| x * x),
        _ => x.reduce(axes, Combiner::Sum),
    })
}

/// Returns the p-norm of floats along `axes`, which remain as dimensions of size 1.
pub fn lp_norm<'a>(x: &Tensor<'a>, axes: &[usize], p: i64) -> Tensor<'a> {
    let sum = x.map(x.element.widened(), |x| x.abs().pow(p)).reduce(axes, Combiner::Sum);
    sum.map(sum.element, |sum| sum.pow(1.0 / p as f64))
}

pub fn arg_extreme<'a>(n: &Node<'_, 'a>, combiner: Combiner) -> Result<Tensor<'a>> {
    let x = n.numbers(0)?;
    let axis = n.axis(0, x.rank())?;
    n.b.require(x.shape[axis].gt(0), format_args!("dimension {axis} is empty"))?;
    let positions = position_of(&x, axis, combiner, n.flag("select_last_index", false)?)?;
    Ok(if n.flag("keepdims", true)? {
        positions
    } else {
        positions.index_along(axis, n.b.index(0))
    })
}

/// Returns the first or last position of the least or greatest element along `axis`, which remains
/// as a dimension of size 1. This uses two plain reductions, which run in parallel on every target;
/// a single reduction over (value, position) pairs does not.
pub fn position_of<'a>(
    x: &Tensor<'a>,
    axis: usize,
    extreme: Combiner,
    takes_last: bool,
) -> Result<Tensor<'a>> {
    let b = x.b;
    let size = x.shape[axis];
    let element = if size.le(i64::from(i32::MAX)).is_true() { Element::I32 } else { Element::I64 };
    let (combiner, absent) =
        if takes_last { (Combiner::Max, b.index(0)) } else { (Combiner::Min, size - 1) };
    let candidates =
        b.map_indexed(element, [x, &x.reduce(&[axis], extreme)], |index, [x, extreme]| {
            (extreme.eq(x) | x.is_nan()).select(index[axis], absent)
        })?;
    Ok(candidates.reduce(&[axis], combiner).cast(Element::I64))
}

pub fn cumulative<'a>(n: &Node<'_, 'a>, combiner: Combiner) -> Result<Tensor<'a>> {
    let b = n.b;
    let x = n.numbers(0)?;
    let axis = Axes::new(b, &[n.input(1)?.read_one()?], x.rank())?;
    let mut rows = x.reshape(&axis.split_shape(&x.shape));
    let is_reversed = n.flag("reverse", false)?;
    if is_reversed {
        rows = rows.reverse(1);
    }
    let mut totals = rows.scan(1, combiner);
    if n.flag("exclusive", false)? {
        let identity = combiner.identity(b, totals.element);
        totals = b.generate(totals.element, &totals.shape, |index| {
            totals.at_or(&[index[0], index[1] - 1, index[2]], identity)
        });
    }
    Ok(if is_reversed { totals.reverse(1) } else { totals }.cast(x.element).reshape(&x.shape))
}
