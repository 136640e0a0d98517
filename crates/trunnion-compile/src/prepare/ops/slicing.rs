//! Operators that slice, split, concatenate and pad tensors.

use super::axes::Axes;
use super::*;

pub fn concat<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let parts = n.variadic()?;
    n.b.concatenate(&parts, resolve_axis(n.required_int("axis")?, parts[0].rank())?)
}

pub fn split<'a>(n: &Node<'_, 'a>) -> Result<Vec<Tensor<'a>>> {
    let x = n.input(0)?;
    let axis = n.axis(0, x.rank())?;
    let count = n.output_count() as i64;
    let total = x.shape[axis];
    let stated_count = n.optional_int("num_outputs")?;
    ensure!(
        count > 0 && stated_count.is_none_or(|stated| stated == count),
        InvalidData,
        "num_outputs does not match the number of outputs"
    );
    let sizes = n.list("split", 1)?.unwrap_or_else(|| {
        // With `num_outputs`, the last part may be smaller.
        let size = if stated_count.is_some() { total.div_ceil(count) } else { total / count };
        let last = if stated_count.is_some() { total - size * (count - 1) } else { size };
        (1..=count).map(|part| if part == count { last } else { size }).collect()
    });
    ensure!(
        sizes.len() as i64 == count,
        InvalidData,
        "{} sizes are given for {count} outputs",
        sizes.len()
    );
    split_into(&x, axis, &sizes)
}

pub fn split_into<'a>(
    x: &Tensor<'a>,
    axis: usize,
    sizes: &[Scalar<'a>],
) -> Result<Vec<Tensor<'a>>> {
    let b = x.b;
    let total = x.shape[axis];
    let are_valid = b.all(sizes.iter().map(|size| size.ge(0) & size.le(total)));
    let sum = sizes.iter().fold(b.index(0), |sum, &size| sum + size);
    b.require(
        are_valid & sum.eq(total),
        format_args!("the parts do not add up to dimension {axis}"),
    )?;
    let mut end = b.index(0);
    let part = |&size: &Scalar<'a>| {
        end = end + size;
        x.slice_along(axis, end - size, size)
    };
    Ok(sizes.iter().map(part).collect())
}

pub fn slice<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let b = n.b;
    let x = n.input(0)?;
    let starts = n.required_list("starts", 1)?;
    let ends = n.required_list("ends", 2)?;
    let axes = Axes::or_first(b, n.list("axes", 3)?, starts.len(), x.rank())?;
    let steps = n.optional(4)?.map_or(Ok(vec![b.index(1); starts.len()]), |steps| steps.read())?;
    b.require(b.all(steps.iter().map(|step| step.ne(0))), "a step is 0")?;
    let starts = axes.spread(&starts, |_| b.index(0))?;
    let ends = axes.spread(&ends, |axis| x.shape[axis])?;
    let steps = axes.spread(&steps, |_| b.index(1))?;

    let range_along = |axis: usize| {
        let size = x.shape[axis];
        let step = steps[axis];
        let [start, end] = [starts[axis], ends[axis]].map(|at| at.lt(0).select(at + size, at));
        let is_forward = step.gt(0);
        let first = is_forward.select(start.clamp(0, size), start.clamp(0, size - 1));
        let distance =
            is_forward.select(end.clamp(0, size) - first, first - end.clamp(-1, size - 1)).max(0);
        // Clamping keeps the arithmetic from overflowing, and changes no result because every
        // dimension is shorter than 2^60.
        let stride = step.clamp(-(1_i64 << 60), 1_i64 << 60).abs();
        (first, distance.div_ceil(stride))
    };
    let (firsts, shape): (Vec<_>, Vec<_>) = (0..x.rank()).map(range_along).unzip();
    if steps.iter().all(|step| step.is(1)) {
        return Ok(x.slice(&firsts, &shape));
    }
    // A step that is longer than its dimension is never taken, but may overflow a device's indices,
    // so it is clamped.
    let steps: Vec<_> = steps
        .iter()
        .zip(&x.shape)
        .map(
            |(step, &size)| {
                if step.abs().le(1).is_true() { *step } else { step.clamp(-size, size) }
            },
        )
        .collect();
    Ok(b.generate(x.element, &shape, |index| {
        x.at(&(0..x.rank())
            .map(|axis| firsts[axis] + index[axis] * steps[axis])
            .collect::<Vec<_>>())
    }))
}

pub fn pad<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let b = n.b;
    let x = n.input(0)?;
    let pads = n.required_list("pads", 1)?;
    let axes =
        Axes::or_first(b, n.optional(3)?.map(|axes| axes.read()).transpose()?, x.rank(), x.rank())?;
    ensure!(
        pads.len() == 2 * axes.len(),
        InvalidData,
        "{} pads are given for {} axes",
        pads.len(),
        axes.len()
    );
    b.require(
        b.all(pads.iter().map(|pad| pad.gt(-(1_i64 << 48)) & pad.lt(1_i64 << 48))),
        "a pad is too large",
    )?;
    let (before, after) = pads.split_at(axes.len());
    let before = axes.spread(before, |_| b.index(0))?;
    let after = axes.spread(after, |_| b.index(0))?;
    let default = b.fill(&[], b.float(x.element, n.float("value", 0.0)?));
    let value =
        n.optional_like(2, &x)?.filter(|value| !value.size().is(0)).unwrap_or(default).scalar()?;
    let mode = n.choice("mode", &["constant", "reflect", "edge", "wrap"])?;
    if mode == "constant" {
        return crop_and_pad(&x, &before, &after, &value);
    }

    let cropped = crop(&x, &before, &after);
    let shape = padded_shape(&x, &before, &after)?;
    let x = cropped;
    let is_empty = b.product(&shape).eq(0);
    b.require(x.size().gt(0) | is_empty, "an empty tensor can only be padded with a constant")?;
    let source = |axis: usize, position: Scalar<'a>| {
        let size = x.shape[axis];
        let offset = position - before[axis].max(0);
        match mode {
            _ if size.same(shape[axis]) => position,
            "edge" => offset.clamp(0, size - 1),
            "wrap" => (offset % size + size) % size,
            _ => reflect(offset, size),
        }
    };
    Ok(b.generate(x.element, &shape, |index| {
        x.at(&index.iter().enumerate().map(|(axis, &i)| source(axis, i)).collect::<Vec<_>>())
    }))
}

/// Mirrors a position into a dimension, without repeating the elements at its ends.
fn reflect<'a>(position: Scalar<'a>, size: Scalar<'a>) -> Scalar<'a> {
    let period = (size * 2 - 2).max(1);
    let phase = position.abs() % period;
    phase.min(period - phase)
}

fn padded_shape<'a>(
    x: &Tensor<'a>,
    before: &[Scalar<'a>],
    after: &[Scalar<'a>],
) -> Result<Vec<Scalar<'a>>> {
    let shape: Vec<_> =
        (0..x.rank()).map(|axis| before[axis] + x.shape[axis] + after[axis]).collect();
    x.b.require_valid_shape(&shape)?;
    Ok(shape)
}

/// Removes the elements that negative pads cut off.
fn crop<'a>(x: &Tensor<'a>, before: &[Scalar<'a>], after: &[Scalar<'a>]) -> Tensor<'a> {
    let range_along = |axis: usize| {
        let size = x.shape[axis];
        let start = (-before[axis]).clamp(0, x.shape[axis]);
        (start, (size - start + after[axis].min(0)).max(0))
    };
    let (offsets, shape): (Vec<_>, Vec<_>) = (0..x.rank()).map(range_along).unzip();
    x.slice(&offsets, &shape)
}

/// Pads `x` with `value`. A negative count removes elements instead.
pub fn crop_and_pad<'a>(
    x: &Tensor<'a>,
    before: &[Scalar<'a>],
    after: &[Scalar<'a>],
    value: &Tensor<'a>,
) -> Result<Tensor<'a>> {
    let shape = padded_shape(x, before, after)?;
    let kept = crop(x, before, after);
    let lead = |axis: usize| {
        if after[axis].ge(0).is_true() {
            before[axis].max(0)
        } else {
            before[axis].clamp(0, shape[axis])
        }
    };
    let before: Vec<_> = (0..x.rank()).map(lead).collect();
    let after: Vec<_> =
        (0..x.rank()).map(|axis| shape[axis] - kept.shape[axis] - before[axis]).collect();
    Ok(kept.pad(&before, &after, value))
}

pub fn center_crop_pad<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let b = n.b;
    let x = n.input(0)?;
    let sizes = n.input(1)?.read()?;
    b.require_valid_shape(&sizes)?;
    let axes = Axes::or_first(b, n.ints("axes")?.map(|axes| b.indices(axes)), x.rank(), x.rank())?;
    let growths = axes
        .spread(&sizes, |axis| x.shape[axis])?
        .into_iter()
        .zip(&x.shape)
        .map(|(new, &old)| new - old);
    let (before, after): (Vec<_>, Vec<_>) =
        growths.map(|growth| (growth / 2, growth - growth / 2)).unzip();
    crop_and_pad(&x, &before, &after, &b.fill(&[], b.zero(x.element)))
}
