//! Convolutions.

use super::normalization::per_channel;
use super::window::{Window, WindowAxis, per_axis};
use super::*;

pub fn conv<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let x = n.floats(0)?;
    let sums = convolve(n, &x, &n.like(1, &x)?)?;
    Ok(with_bias(&sums, n.optional_like(2, &x)?)?.cast(x.element))
}

pub fn with_bias<'a>(sums: &Tensor<'a>, bias: Option<Tensor<'a>>) -> Result<Tensor<'a>> {
    let Some(bias) = bias else { return Ok(sums.clone()) };
    sums.b
        .map(sums.element, [sums, &per_channel(&bias, sums, "the bias")?], |[sum, bias]| sum + bias)
}

/// Returns the number of groups, which must divide the first dimension of the weights.
pub fn groups<'a>(n: &Node<'_, 'a>, x: &Tensor<'a>, weights: &Tensor<'a>) -> Result<Scalar<'a>> {
    x.require_rank_at_least(3)?;
    ensure!(x.rank() == weights.rank(), InvalidData, "the input and the weights differ in rank");
    let groups = n.b.index(n.positive("group", Some(1))?);
    n.b.require(
        (weights.shape[0] % groups).eq(0),
        "the number of channels is not a multiple of the number of groups",
    )?;
    Ok(groups)
}

pub const CHANNEL_MISMATCH: &str = "the input's channels do not match the weights";

/// Convolves `x` with `weights` according to the node's attributes. The result has the operands'
/// widened type.
pub fn convolve<'a>(n: &Node<'_, 'a>, x: &Tensor<'a>, weights: &Tensor<'a>) -> Result<Tensor<'a>> {
    let groups = groups(n, x, weights)?;
    n.b.require_equal(x.shape[1], weights.shape[1] * groups, CHANNEL_MISMATCH)?;
    let mut window = Window::new(n, &weights.shape[2..])?;
    let counts = window.slide_over(&x.shape[2..], false)?;
    correlate(
        &window.padded(x, &counts, n.b.zero(x.element))?,
        weights,
        groups,
        &window.axes,
        &counts,
    )
}

/// Slides weights over an input that is already padded.
fn correlate<'a>(
    x: &Tensor<'a>,
    weights: &Tensor<'a>,
    groups: Scalar<'a>,
    axes: &[WindowAxis<'a>],
    counts: &[Scalar<'a>],
) -> Result<Tensor<'a>> {
    let b = x.b;
    let x = x.resolved();
    let weights = weights.resolved();
    let batch = x.shape[0];
    let filters = weights.shape[0];
    let channels = weights.shape[1];
    let shape = [&[batch, filters], counts].concat();
    b.require_valid_shape(&shape)?;
    let named = |name: &str, weights: &Tensor<'a>| {
        let list = |value: fn(&WindowAxis<'a>) -> i64| {
            format!(
                "dense<{:?}> : vector<{}xi64>",
                axes.iter().map(value).collect::<Vec<_>>(),
                axes.len()
            )
        };
        let name = format!(
            "{name} {{strides = {}, dilations = {}}}",
            list(|axis| axis.stride),
            list(|axis| axis.dilation)
        );
        b.sum_of_products(&name, [&x, weights], &shape)
    };

    // The loop order is batch, group, filter, the output's spatial axes, channel, and kernel taps.
    let rank = axes.len();
    let per_group = filters / groups;
    let mut loops = Loop::parallel(&[&[batch, groups, per_group], counts].concat());
    loops.extend(
        weights.shape[1..].iter().map(|&extent| Loop { extent, combiner: Some(Combiner::Sum) }),
    );
    let spatial = axes
        .iter()
        .enumerate()
        .map(|(d, axis)| Access(vec![(3 + d, axis.stride), (4 + rank + d, axis.dilation)]));
    let x_accesses = [0, 1, 3 + rank].map(Access::of_loop).into_iter().chain(spatial).collect();
    let weight_accesses =
        [1, 2].into_iter().chain(3 + rank..loops.len()).map(Access::of_loop).collect();
    let grouped_x = x.reshape(&[&[batch, groups, channels], &x.shape[2..]].concat());
    let grouped_weights = weights.reshape(&[&[groups, per_group], &weights.shape[1..]].concat());
    let reads = [(&grouped_x, x_accesses), (&grouped_weights, weight_accesses)];
    Ok(b.as_product(&loops, reads.clone(), || match rank {
        1 if groups.is(1) => named("conv_1d_ncw_fcw", &weights),
        2 if groups.is(1) => named("conv_2d_nchw_fchw", &weights),
        2 if channels.is(1) && filters.same(groups) => {
            named("depthwise_conv_2d_nchw_chw", &weights.index_along(1, b.index(0)))
        }
        _ => {
            let zero = b.zero(x.element.widened());
            b.loop_nest(zero.element, &loops, &reads, Some(zero), &|_, x, sum| sum + x[0] * x[1])
                .reshape(&shape)
        }
    }))
}

/// Computes each input position's contributions with a matrix product, and sums the contributions
/// that overlap.
pub fn conv_transpose<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let b = n.b;
    let x = n.floats(0)?;
    let weights = n.like(1, &x)?;
    let groups = groups(n, &x, &weights)?;
    b.require_equal(x.shape[1], weights.shape[0], CHANNEL_MISMATCH)?;
    let image = &x.shape[2..];
    let kernel = &weights.shape[2..];
    let mut window = Window::new(n, kernel)?;
    let extra = per_axis(n, "output_padding", image.len(), 0)?;
    let stated =
        n.ints("output_shape")?.map(|shape| &shape[shape.len().saturating_sub(image.len())..]);
    ensure!(
        stated.is_none_or(|shape| shape.len() == image.len()),
        InvalidData,
        "output_shape is too short"
    );
    let mut sizes = Vec::new();
    for (d, axis) in window.axes.iter_mut().enumerate() {
        let full = (image[d] - 1) * axis.stride + axis.span() + extra[d];
        let same = window.auto_pad.starts_with("SAME").then(|| (image[d] * axis.stride).min(full));
        let size = stated.map(|shape| b.index(shape[d])).or(same);
        if let Some(size) = size {
            axis.pad_by((full - size).max(0), window.auto_pad);
        }
        sizes.push(size.unwrap_or(full - axis.before - axis.after));
    }

    let batch = x.shape[0];
    let channels = weights.shape[0] / groups;
    let filters = weights.shape[1];
    let [tap_count, pixels] = [kernel, image].map(|sizes| b.product(sizes));
    // With the filters innermost, the sums below read them as vectors.
    let taps = weights.reshape(&[groups, channels, filters, tap_count]).transpose(&[0, 3, 2, 1]);
    let taps = taps.reshape(&[groups, tap_count * filters, channels]);
    let columns = matrix::product(&taps, &x.reshape(&[batch, groups, channels, pixels]))?;
    let columns = columns.reshape(&[batch, groups, tap_count, filters, pixels]);
    let columns =
        columns.transpose(&[0, 1, 3, 2, 4]).reshape(&[batch, groups * filters, tap_count, pixels]);
    Ok(with_bias(&overlap_add(&columns, &window, image, &sizes)?, n.optional_like(2, &x)?)?
        .cast(x.element))
}

pub fn col2im<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let b = n.b;
    let x = n.numbers(0)?;
    let image = n.input(1)?.read()?;
    let [batch, rows, windows] = x.dimensions()?;
    b.require_valid_shape(&image)?;
    let mut window = Window::new(n, &n.input(2)?.read()?)?;
    let counts = window.slide_over(&image, false)?;
    let taps = b.product(&window.kernel());
    b.require(
        (rows % taps).eq(0) & windows.eq(b.product(&counts)),
        "the columns do not match the image and the blocks",
    )?;
    Ok(overlap_add(&x.reshape(&[batch, rows / taps, taps, windows]), &window, &counts, &image)?
        .cast(x.element))
}

/// Sums `columns[batch, channel, tap, window]` into an image, at the positions of the windows'
/// taps.
fn overlap_add<'a>(
    columns: &Tensor<'a>,
    window: &Window<'a>,
    counts: &[Scalar<'a>],
    image: &[Scalar<'a>],
) -> Result<Tensor<'a>> {
    let b = columns.b;
    let kernel = window.kernel();
    let element = columns.element.widened();
    let shape = [&columns.shape[..2], image].concat();
    b.require_valid_shape(&shape)?;
    b.require(b.product(counts).gt(0), "the input has an empty spatial dimension")?;
    // The maximum number of windows that cover one position, along each axis.
    let overlaps: Vec<_> =
        window.axes.iter().map(|axis| axis.span().div_ceil(axis.stride)).collect();
    Ok(b.generate(element, &shape, |index| {
        b.sum_over(element, &overlaps, |back| {
            let mut covers = b.boolean(true);
            let mut windows = Vec::new();
            let mut taps = Vec::new();
            for (d, axis) in window.axes.iter().enumerate() {
                let position = index[2 + d] + axis.before;
                let at = position / axis.stride - back[d];
                let offset = position % axis.stride + back[d] * axis.stride;
                covers = covers
                    & at.is_within(counts[d])
                    & offset.lt(axis.span())
                    & (offset % axis.dilation).eq(0);
                windows.push(at);
                taps.push(offset / axis.dilation);
            }
            let source = [index[0], index[1], b.ravel(&taps, &kernel), b.ravel(&windows, counts)];
            covers.select(columns.at_clamped(&source), 0)
        })
    }))
}
