//! Fourier transforms, windows and mel filters.

use std::f64::consts::TAU;

use super::axes::Axes;
use super::*;

/// The first and the middle bin of a real signal are real. PyTorch exports `angle` in a form that
/// returns -pi for a negative number whose imaginary part is exactly 0, although models such as
/// Kokoro were trained with pi. They work in ONNX Runtime because of its rounding errors. So these
/// bins get their real part times this factor, which is far below a rounding error, as their
/// imaginary part.
const REAL_BIN_TILT: f64 = -1.0 / (1_u128 << 64) as f64;

pub fn window<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let size = n.input(0)?.read_one()?;
    let element = n.element("output_datatype")?.unwrap_or(Element::F32);
    n.b.require_valid_shape(&[size])?;
    let period = if n.flag("periodic", true)? { size } else { size - 1 };
    let [constant, first, second] = match n.operator() {
        "HannWindow" => [0.5, 0.5, 0.0],
        "HammingWindow" if n.opset < 29 => [25.0 / 46.0, 21.0 / 46.0, 0.0],
        "HammingWindow" => [n.float("alpha", 0.54)?, n.float("beta", 0.46)?, 0.0],
        _ => [0.42, 0.5, 0.08],
    };
    Ok(n.b.generate(element, &[size], |index| {
        let angle = index[0].cast(if element == Element::F64 { element } else { Element::F32 })
            * TAU
            / period;
        angle.cos() * -first + (angle * 2).cos() * second + constant
    }))
}

/// Transforms rows of real or complex samples, `[rows, samples, 1 or 2]`, into `[rows, bins, 2]`.
/// Samples past the end count as zeros. The transform is one matrix product, so its cost is
/// quadratic in `length`.
fn transform<'a>(
    x: &Tensor<'a>,
    length: Scalar<'a>,
    bins: Scalar<'a>,
    is_inverse: bool,
) -> Result<Tensor<'a>> {
    let b = x.b;
    let [rows, samples, parts] = x.dimensions()?;
    b.require(
        parts.eq(1) | parts.eq(2),
        "the last dimension must be 1 for real values, or 2 for complex ones",
    )?;
    b.require(length.gt(0), "the transform's length is not positive")?;
    let used = samples.min(length);
    let element = x.element.widened();
    let shape = [used, parts, bins, b.index(2)];
    b.require_valid_shape(&shape)?;
    let factors = b.generate(element, &shape, |index| {
        let steps = index[0].cast(Element::I64) * index[2] % length;
        let angle = steps.cast(element) / length * if is_inverse { TAU } else { -TAU };
        let factor = index[1]
            .eq(index[3])
            .select(angle.cos(), index[1].eq(0).select(angle.sin(), -angle.sin()));
        if is_inverse {
            return factor / length;
        }
        let is_tilted = parts.eq(1) & index[3].eq(1) & (index[2] * 2 % length).eq(0);
        is_tilted.select(angle.cos() * REAL_BIN_TILT, factor)
    });
    let x = x.slice_along(1, b.index(0), used).widened().reshape(&[rows, used * parts]);
    Ok(matrix::product(&x, &factors.reshape(&[used * parts, bins * 2]))?.reshape(&[
        rows,
        bins,
        b.index(2),
    ]))
}

pub fn dft<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let b = n.b;
    let x = n.floats(0)?;
    x.require_rank_at_least(2)?;
    let axis = if n.opset < 20 {
        b.index(n.int("axis", 1)?)
    } else {
        n.optional(2)?.map_or(Ok(b.index(-2)), |axis| axis.read_one())?
    };
    let last = x.rank() - 1;
    let axis = axis.lt(0).select(axis + x.rank() as i64, axis);
    b.require(axis.ge(0), "the axis is out of range")?;
    let axis = Axes::new(b, &[axis], last)?;
    let [outer, samples, inner] = axis.split_shape(&x.shape[..last]);
    let parts = x.shape[last];
    let is_inverse = n.flag("inverse", false)?;
    let is_one_sided = n.flag("onesided", false)?;
    let has_real_result = is_inverse && is_one_sided;
    let length = n
        .optional(1)?
        .map_or(Ok(if has_real_result { samples * 2 - 2 } else { samples }), |length| {
            length.read_one()
        })?;
    let mut rows = x.reshape(&[outer, samples, inner, parts]).move_axis(1, 2).reshape(&[
        outer * inner,
        samples,
        parts,
    ]);
    if has_real_result {
        // Each bin except the first and the middle (Nyquist) bin also stands for its conjugate.
        rows = b.map_indexed(x.element.widened(), [&rows], |index, [x]| {
            let doubled = index[1] * 2;
            doubled
                .gt(length)
                .select(x.like(0), (doubled.eq(0) | doubled.eq(length)).select(x, x * 2))
        })?;
    }
    let bins = if is_one_sided && !is_inverse { length / 2 + 1 } else { length };
    let result = transform(&rows, length, bins, is_inverse)?.slice_along(
        2,
        b.index(0),
        b.index(if has_real_result { 1 } else { 2 }),
    );
    let shape = [axis.spread(&[bins], |axis| x.shape[axis])?, vec![result.shape[2]]].concat();
    Ok(result
        .reshape(&[outer, inner, bins, result.shape[2]])
        .move_axis(2, 1)
        .cast(x.element)
        .reshape(&shape))
}

pub fn stft<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let b = n.b;
    let signal = n.floats(0)?;
    let step = n.input(1)?.read_one()?;
    // Exporters leave out the last dimension of a real signal, which ONNX Runtime accepts.
    let signal = if signal.rank() == 2 { signal.unsqueeze(2) } else { signal };
    let [batch, samples, parts] = signal.dimensions()?;
    let window = n.optional_like(2, &signal)?;
    let default = window.as_ref().map_or(samples, Tensor::size);
    let length = n.optional(3)?.map_or(Ok(default), |length| length.read_one())?;
    if let Some(window) = &window {
        b.require_shape(&window.shape, &[length], "the window")?;
    }
    b.require(
        step.gt(0) & length.gt(0) & length.le(samples),
        "frame_step or frame_length does not fit the signal",
    )?;
    let count = (samples - length) / step + 1;
    let frames = b.generate(signal.element.widened(), &[batch, count, length, parts], |index| {
        let sample = signal.at(&[index[0], index[1] * step.min(samples) + index[2], index[3]]);
        window.as_ref().map_or(sample, |window| sample * window.at(&index[2..3]))
    });
    let bins = if n.flag("onesided", true)? { length / 2 + 1 } else { length };
    let spectra = transform(&frames.reshape(&[batch * count, length, parts]), length, bins, false)?;
    Ok(spectra.cast(signal.element).reshape(&[batch, count, bins, b.index(2)]))
}

pub fn mel_weights<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let b = n.b;
    let count = n.input(0)?.read_one()?;
    let length = n.input(1)?.read_one()?;
    let rate = n.numbers(2)?.scalar()?;
    let edges = [n.floats(3)?.scalar()?, n.floats(4)?.scalar()?];
    let shape = [length / 2 + 1, count];
    b.require_valid_shape(&shape)?;
    let wide = if b.has_float64 { Element::F64 } else { Element::F32 };
    Ok(b.generate(n.element("output_datatype")?.unwrap_or(Element::F32), &shape, |index| {
        // The mel scale is proportional to this logarithm, and the constant factor cancels.
        let [low, high] = edges.each_ref().map(|hertz| (hertz.at(&[]).cast(wide) / 700).ln_1p());
        let [start, peak, end] = [0, 1, 2].map(|next| {
            let hertz = (low + (high - low) / (count + 2) * (index[1] + next)).exp_m1() * 700;
            (hertz * (length + 1) / rate.at(&[])).floor()
        });
        let bin = low.like(index[0]);
        let slope = bin.lt(peak).select((bin - start) / (peak - start), (end - bin) / (end - peak));
        bin.eq(peak).select(bin.like(1), (bin.gt(start) & bin.lt(end)).select(slope, 0))
    }))
}
