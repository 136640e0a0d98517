//! Operators that sample an image at computed coordinates.

use super::convolution::{CHANNEL_MISMATCH, groups, with_bias};
use super::window::Window;
use super::*;

/// Interpolates the samples that `read` returns. `read` may receive positions outside the image.
pub fn interpolate<'a>(
    mode: &str,
    coordinates: &[Scalar<'a>],
    read: impl Fn(&[Scalar<'a>]) -> Scalar<'a>,
) -> Scalar<'a> {
    let b = coordinates[0].b;
    let element = coordinates[0].element;
    // Clamping to a limit far outside any image keeps the positions within a device's 32-bit
    // indices.
    let position = |x: Scalar<'a>| x.clamp(-(1 << 30), 1 << 30).cast(Element::I32).to_index();
    if mode == "nearest" {
        return read(&coordinates.iter().map(|x| position(x.round())).collect::<Vec<_>>());
    }
    let radius = if mode.ends_with("cubic") { 2 } else { 1 };
    b.sum_over(element, &vec![b.index(2 * radius); coordinates.len()], |taps| {
        let mut weight = b.integer(element, 1);
        let mut positions = Vec::new();
        for (&x, &tap) in coordinates.iter().zip(taps) {
            let at = x.floor() + (tap + 1 - radius);
            weight = weight
                * if radius == 1 {
                    -(at - x).abs() + 1
                } else {
                    resize::cubic_weight(at - x, -0.75)
                };
            positions.push(position(at));
        }
        weight * read(&positions)
    })
}

/// Mirrors a coordinate into a range.
fn reflect<'a>(x: Scalar<'a>, low: Scalar<'a>, high: Scalar<'a>) -> Scalar<'a> {
    let period = (high - low) * 2;
    let distance = (x - low).abs();
    let phase = distance - (distance / period).floor() * period;
    period.gt(0).select(low + phase.min(period - phase), low)
}

pub fn grid_sample<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let b = n.b;
    let x = n.floats(0)?;
    let grid = n.floats(1)?;
    x.require_rank_at_least(3)?;
    ensure!(grid.rank() == x.rank(), InvalidData, "the input and the grid differ in rank");
    let image = &x.shape[2..];
    let rank = x.rank() - 2;
    let element = x.element.widened();
    let points = &grid.shape[1..=rank];
    b.require_shape(
        &grid.shape,
        &[&x.shape[..1], points, &[b.index(rank as i64)]].concat(),
        "the grid",
    )?;
    b.require(b.product(image).gt(0), "the input has an empty spatial dimension")?;
    let mode = n.choice("mode", &["linear", "bilinear", "nearest", "cubic", "bicubic"])?;
    let padding = n.choice("padding_mode", &["zeros", "border", "reflection"])?;
    let aligns_corners = n.flag("align_corners", false)?;
    let margin = if aligns_corners { 0.0 } else { 0.5 };
    let padded = |x: Scalar<'a>, size: Scalar<'a>| match padding {
        "reflection" => reflect(x, x.like(-margin), x.like(size - 1) + margin),
        "border" => x.clamp(0, size - 1),
        _ => x,
    };
    Ok(b.generate(x.element, &[&x.shape[..2], points].concat(), |index| {
        let coordinate = |(axis, &size): (usize, &Scalar<'a>)| {
            // The grid lists the last axis first.
            let x = grid
                .at(&[&index[..1], &index[2..], &[b.index((rank - 1 - axis) as i64)]].concat())
                .cast(element)
                + 1;
            let x = if aligns_corners { x / 2 * (size - 1) } else { (x * size - 1) / 2 };
            // Cubic interpolation applies the padding mode to each sample, not to the coordinate.
            if mode.ends_with("cubic") { x } else { padded(x, size) }
        };
        interpolate(
            mode,
            &image.iter().enumerate().map(coordinate).collect::<Vec<_>>(),
            |positions| {
                if padding == "zeros" {
                    return x.at_or(&[&index[..2], positions].concat(), b.zero(element));
                }
                let positions = positions
                    .iter()
                    .zip(image)
                    .map(|(at, &size)| padded(at.cast(element), size).round().to_index());
                x.at_clamped(&index[..2].iter().copied().chain(positions).collect::<Vec<_>>())
            },
        )
    }))
}

pub fn affine_grid<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let b = n.b;
    let theta = n.floats(0)?;
    let size = n.input(1)?.read()?;
    ensure!(matches!(size.len(), 4 | 5), InvalidData, "size must have 4 or 5 values");
    let image = &size[2..];
    let rank = b.index(size.len() as i64 - 2);
    let aligns_corners = n.flag("align_corners", false)?;
    b.require_shape(&theta.shape, &[size[0], rank, rank + 1], "theta")?;
    let shape = [&size[..1], image, &[rank]].concat();
    b.require_valid_shape(&shape)?;
    Ok(b.generate(theta.element, &shape, |index| {
        let coefficient = |column| theta.at(&[index[0], index[image.len() + 1], column]).widened();
        let axes = index[1..].iter().zip(image).rev();
        (0..).zip(axes).fold(coefficient(rank), |sum, (column, (&position, &size))| {
            let doubled = sum.like(position) * 2;
            let normalized =
                if aligns_corners { doubled / (size - 1).max(1) } else { (doubled + 1) / size } - 1;
            sum + coefficient(b.index(column)) * normalized
        })
    }))
}

pub fn deform_conv<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let b = n.b;
    let x = n.floats(0)?;
    let weights = n.like(1, &x)?;
    let offsets = n.like(2, &x)?;
    let mask = n.optional_like(4, &x)?;
    let groups = groups(n, &x, &weights)?;
    let offset_groups = b.index(n.positive("offset_group", Some(1))?);
    let batch = x.shape[0];
    let channels = x.shape[1];
    let element = x.element.widened();
    b.require_equal(channels, weights.shape[1] * groups, CHANNEL_MISMATCH)?;
    b.require(
        (channels % offset_groups).eq(0),
        "the number of channels is not a multiple of the number of offset groups",
    )?;
    b.require(b.product(&x.shape[2..]).gt(0), "the input has an empty spatial dimension")?;
    let mut window = Window::new(n, &weights.shape[2..])?;
    let counts = window.slide_over(&x.shape[2..], false)?;
    let kernel = window.kernel();
    let taps = b.product(&kernel);
    let rank = counts.len() as i64;
    let with_channels = |count| [&[batch, count], &counts[..]].concat();
    b.require_shape(&offsets.shape, &with_channels(offset_groups * taps * rank), "the offsets")?;
    if let Some(mask) = &mask {
        b.require_shape(&mask.shape, &with_channels(offset_groups * taps), "the mask")?;
    }
    let columns = b.generate(element, &[&[batch, channels, taps], &counts[..]].concat(), |index| {
        let tap = index[1] / (channels / offset_groups) * taps + index[2];
        let point = &index[3..];
        let at = |tensor: &Tensor<'a>, channel| {
            tensor.at(&[&[index[0], channel], point].concat()).widened()
        };
        let sources = (0..).zip(window.source(point, &b.unravel(index[2], &kernel)));
        let coordinates: Vec<_> =
            sources.map(|(axis, source)| at(&offsets, tap * rank + axis) + source).collect();
        let value = interpolate("linear", &coordinates, |positions| {
            x.at_or(&[&index[..2], positions].concat(), b.zero(element))
        });
        mask.as_ref().map_or(value, |mask| value * at(mask, tap))
    });
    let inner = weights.shape[1] * taps;
    let filters = weights.widened().reshape(&[groups, weights.shape[0] / groups, inner]);
    let sums =
        matrix::product(&filters, &columns.reshape(&[batch, groups, inner, b.product(&counts)]))?;
    Ok(with_bias(&sums.reshape(&with_channels(weights.shape[0])), n.optional_like(3, &x)?)?
        .cast(x.element))
}
