//! `Resize` and `Upsample`, one axis at a time. Coordinates are `f32`, as in ONNX Runtime.

use super::axes::resolve_axes;
use super::*;

struct Resampler {
    mode: &'static str,
    transform: &'static str,
    rounding: &'static str,
    cubic_coefficient: f64,
    excludes_outside: bool,
    antialiases: bool,
    extrapolation: f64,
}

/// How one axis changes.
struct Scaling<'a> {
    axis: usize,
    size: Scalar<'a>,
    /// The scale factor, as an `f32` tensor of rank 0.
    scale: Tensor<'a>,
    /// Whether the scale is known to be 1.
    is_identity: bool,
}

pub fn resize<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let b = n.b;
    let x = n.input(0)?;
    let is_legacy = n.opset < 11;
    let transforms = [
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "tf_half_pixel_for_nn",
        "tf_crop_and_resize",
    ];
    let roundings = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"];
    let resampler = Resampler {
        mode: n.choice("mode", &["nearest", "linear", "cubic"])?,
        transform: if is_legacy {
            "asymmetric"
        } else {
            n.choice("coordinate_transformation_mode", &transforms)?
        },
        rounding: if is_legacy { "legacy" } else { n.choice("nearest_mode", &roundings)? },
        cubic_coefficient: n.float("cubic_coeff_a", -0.75)?,
        excludes_outside: n.flag("exclude_outside", false)?,
        antialiases: n.flag("antialias", false)?,
        extrapolation: n.float("extrapolation_value", 0.0)?,
    };
    ensure!(
        x.element.is_float() || resampler.mode == "nearest",
        Unsupported,
        "{} can only be resized in the mode nearest",
        x.element
    );
    let axes = n
        .ints("axes")?
        .map_or(Ok((0..x.rank()).collect()), |axes| resolve_axes(b, axes, x.rank()))?;
    let given = |index| Ok(n.optional(index)?.filter(|tensor: &Tensor<'a>| !tensor.size().is(0)));
    let policy = n.choice("keep_aspect_ratio_policy", &["stretch", "not_larger", "not_smaller"])?;
    let scales = n.float_list("scales")?.map(|scales| creation::float_vector(b, scales));
    let scalings = match (scales.or(given(if is_legacy { 1 } else { 2 })?), given(3)?) {
        (Some(scales), None) => from_scales(&x, &axes, &scales)?,
        (None, Some(sizes)) => from_sizes(&x, &axes, &sizes.read()?, policy)?,
        _ => return Err(error!(InvalidData, "exactly one of scales and sizes must be given")),
    };
    let region = given(1)?.filter(|_| resampler.transform == "tf_crop_and_resize");
    if let Some(region) = &region {
        b.require_shape(&region.shape, &[b.index(2 * axes.len() as i64)], "roi")?;
    }

    let mut shape = x.shape.clone();
    scalings.iter().for_each(|scaling| shape[scaling.axis] = scaling.size);
    b.require_valid_shape(&shape)?;
    let has_source = x.shape.iter().zip(&shape).map(|(old, new)| old.gt(0) | new.eq(0));
    b.require(b.all(has_source), "an empty dimension cannot be enlarged")?;
    let mut result = if resampler.mode == "nearest" { x.clone() } else { x.widened() };
    // Samples outside the region get the extrapolation value once, after all axes have been
    // interpolated.
    let bounds = |at: usize| {
        [(at, 0), (axes.len() + at, 1)].map(|(at, default)| {
            region.as_ref().map_or(b.integer(Element::F32, default), |region| {
                region.at(&[b.index(at as i64)]).cast(Element::F32)
            })
        })
    };
    for (at, scaling) in
        scalings.iter().enumerate().filter(|(_, scaling)| !scaling.is_identity || region.is_some())
    {
        result = resampler.along(&result, scaling, || bounds(at));
    }
    if region.is_none() {
        return Ok(result.cast(x.element));
    }
    b.map_indexed(x.element, [&result], |index, [value]| {
        let is_inside = scalings.iter().enumerate().map(|(at, scaling)| {
            let length = x.shape[scaling.axis];
            let source = resampler.source(scaling, length, index[scaling.axis], bounds(at));
            source.ge(0) & source.le(length - 1)
        });
        b.all(is_inside).select(value, resampler.extrapolation)
    })
}

fn from_scales<'a>(
    x: &Tensor<'a>,
    axes: &[usize],
    scales: &Tensor<'a>,
) -> Result<Vec<Scaling<'a>>> {
    let b = x.b;
    let scales = scales.cast(Element::F32);
    b.require_shape(&scales.shape, &[b.index(axes.len() as i64)], "scales")?;
    b.check_all(&scales, |scale| scale.gt(0), "a scale is not positive")?;
    let scaling = |(at, &axis): (i64, &usize)| {
        let scale = scales.index_along(0, b.index(at));
        let length = x.shape[axis];
        let constant = scale.host_value().and_then(Scalar::known_float);
        // The host has no float arithmetic, but integers can scale a size exactly by a multiple of
        // 1/64. Any other scale is applied on the device.
        let size = match constant
            .map(|scale| scale * 64.0)
            .filter(|parts| parts.fract() == 0.0 && *parts <= 4096.0)
        {
            Some(parts) => length * parts as i64 / 64,
            None => scale.map(Element::I64, |scale| scale * length).read_one()?,
        };
        Ok(Scaling { axis, size, scale, is_identity: constant == Some(1.0) })
    };
    (0..).zip(axes).map(scaling).collect()
}

fn from_sizes<'a>(
    x: &Tensor<'a>,
    axes: &[usize],
    sizes: &[Scalar<'a>],
    policy: &str,
) -> Result<Vec<Scaling<'a>>> {
    let b = x.b;
    ensure!(
        sizes.len() == axes.len(),
        InvalidData,
        "{} sizes are given for {} axes",
        sizes.len(),
        axes.len()
    );
    let ratio = |at: usize| sizes[at].cast(Element::F32) / x.shape[axes[at]];
    let scaling = |(at, &axis): (usize, &usize)| {
        if policy == "stretch" {
            let scale = b.generate(Element::F32, &[], |_| ratio(at));
            return Ok(Scaling {
                axis,
                size: sizes[at],
                scale,
                is_identity: sizes[at].same(x.shape[axis]),
            });
        }
        let combiner = if policy == "not_larger" { Combiner::Min } else { Combiner::Max };
        let scale = b.generate(Element::F32, &[], |_| {
            (0..axes.len()).fold(ratio(0), |so_far, at| combiner.apply(so_far, ratio(at)))
        });
        let size = scale.map(Element::I64, |scale| scale * x.shape[axis] + 0.5).read_one()?;
        Ok(Scaling { axis, size, scale, is_identity: false })
    };
    axes.iter().enumerate().map(scaling).collect()
}

/// Returns the weight of a sample at `distance`, for cubic interpolation with the coefficient `a`.
pub fn cubic_weight(distance: Scalar<'_>, a: f64) -> Scalar<'_> {
    let d = distance.abs();
    let near = (d * (a + 2.0) - (a + 3.0)) * d * d + 1;
    let far = ((d * a - 5.0 * a) * d + 8.0 * a) * d - 4.0 * a;
    d.le(1).select(near, d.lt(2).select(far, 0))
}

impl Resampler {
    /// Returns the input coordinate that `position` in the result samples, along an input axis of
    /// `length`.
    fn source<'a>(
        &self,
        scaling: &Scaling<'a>,
        length: Scalar<'a>,
        position: Scalar<'a>,
        [start, end]: [Scalar<'a>; 2],
    ) -> Scalar<'a> {
        let x = position.cast(Element::F32);
        let scale = scaling.scale.at(&[]);
        let size = scaling.size;
        let last = (length - 1).cast(Element::F32);
        let half_pixel = (x + 0.5) / scale - 0.5;
        match self.transform {
            "half_pixel" => half_pixel,
            "half_pixel_symmetric" => {
                (-(x.like(size) / (scale * length)) + 1) * (x.like(length) / 2) + half_pixel
            }
            "pytorch_half_pixel" => size.gt(1).select(half_pixel, 0),
            "align_corners" => size.gt(1).select(x * last / (size - 1), 0),
            "asymmetric" => x / scale,
            "tf_half_pixel_for_nn" => scale.eq(1).select(x, (x + 0.5) / scale),
            _ => size.gt(1).select(
                start * last + x * (end - start) * last / (size - 1),
                (start + end) * 0.5 * last,
            ),
        }
    }

    fn along<'a>(
        &self,
        x: &Tensor<'a>,
        scaling: &Scaling<'a>,
        bounds: impl Fn() -> [Scalar<'a>; 2],
    ) -> Tensor<'a> {
        let b = x.b;
        let axis = scaling.axis;
        let length = x.shape[axis];
        b.generate(x.element, &x.shape_with(axis, scaling.size), |index| {
            let scale = scaling.scale.at(&[]);
            let source = self.source(scaling, length, index[axis], bounds());
            let sample =
                |position: Scalar<'a>| x.at_along(index, axis, position.clamp(0, length - 1));
            let position = |coordinate: Scalar<'a>| coordinate.cast(Element::I64).to_index();
            if self.mode == "nearest" {
                return sample(position(match self.rounding {
                    "round_prefer_floor" => (source - 0.5).ceil(),
                    "round_prefer_ceil" => (source + 0.5).floor(),
                    "floor" => source.floor(),
                    "ceil" => source.ceil(),
                    _ => scale.lt(1).select(source.ceil(), source.floor()),
                }));
            }
            // Antialiasing widens the filter by the downscaling factor.
            let narrowing = if self.antialiases { scale.min(1) } else { scale.like(1) };
            let radius =
                (narrowing.reciprocal() * if self.mode == "linear" { 1 } else { 2 }).ceil();
            let first = source.floor() - radius + 1;
            let zero = b.zero(x.element);
            let [sum, total] =
                b.fold(position(radius * 2).max(0), [zero; 2], |tap, [sum, total]| {
                    let at = position(first) + tap;
                    let distance = (first + tap - source) * narrowing;
                    let weight = if self.mode == "linear" {
                        (-distance.abs() + 1).max(0)
                    } else {
                        cubic_weight(distance, self.cubic_coefficient)
                    };
                    let weight = if self.excludes_outside {
                        at.is_within(length).select(weight, 0)
                    } else {
                        weight
                    };
                    [sum + weight.eq(0).select(zero, sample(at) * weight), total + weight]
                });
            if self.antialiases || self.excludes_outside { sum / total } else { sum }
        })
    }
}
