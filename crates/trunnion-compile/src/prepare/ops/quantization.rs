//! Quantization, and products of quantized operands.

use super::convolution::{convolve, with_bias};
use super::*;

/// Shapes a scale or a zero point to broadcast against `x`. `values` holds a single value, a value
/// for each position along `axis`, or a value for each block of `block_size` positions.
fn spread<'a>(
    values: &Tensor<'a>,
    x: &Tensor<'a>,
    axis: i64,
    block_size: i64,
) -> Result<Tensor<'a>> {
    let b = x.b;
    if values.rank() <= 1 && values.size().is(1) {
        return Ok(values.reshape(&[]));
    }
    let axis = resolve_axis(axis, x.rank())?;
    if block_size > 0 {
        b.require_shape(
            &values.shape,
            &x.shape_with(axis, x.shape[axis].div_ceil(block_size)),
            "a scale or zero point",
        )?;
        return Ok(values.reindex_along(axis, x.shape[axis], |position| position / block_size));
    }
    let [count] = values.dimensions()?;
    values
        .reshape(&[vec![count], vec![b.index(1); x.rank() - axis - 1]].concat())
        .broadcastable_to(&x.shape)
}

/// Returns the scale and the zero point in inputs 1 and 2, shaped to broadcast against `x`.
fn parameters<'a>(
    n: &Node<'_, 'a>,
    x: &Tensor<'a>,
    default_element: Element,
) -> Result<[Tensor<'a>; 2]> {
    let axis = n.int("axis", 1)?;
    let block_size = n.int("block_size", 0)?;
    let zero_point = n.optional(2)?.unwrap_or_else(|| n.b.fill(&[], n.b.zero(default_element)));
    Ok([spread(&n.numbers(1)?, x, axis, block_size)?, spread(&zero_point, x, axis, block_size)?])
}

/// Rounds a scaled value, adds the zero point, and saturates to the zero point's type.
pub fn quantized<'a>(scaled: Scalar<'a>, zero_point: Scalar<'a>) -> Scalar<'a> {
    (scaled.round() + zero_point).saturating_cast(zero_point.element)
}

pub fn quantize<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let x = n.numbers(0)?;
    let [scale, zero_point] = parameters(n, &x, n.element("output_dtype")?.unwrap_or(Element::U8))?;
    let element = zero_point.element;
    let saturates = n.flag("saturate", true)?;
    let precision =
        n.element("precision")?.filter(|element| element.is_float()).unwrap_or(Element::F32);
    n.b.map(element, [&x, &scale, &zero_point], |[x, scale, zero_point]| {
        let scaled = (x.cast(precision) / scale).cast(precision).widened();
        if !element.is_float() {
            quantized(scaled, zero_point)
        } else if saturates {
            (scaled + zero_point).saturating_cast(element)
        } else {
            scaled + zero_point
        }
    })
}

pub fn dequantized<'a>(x: Scalar<'a>, scale: Scalar<'a>, zero_point: Scalar<'a>) -> Scalar<'a> {
    let wide = if x.element.is_float() { Element::F32 } else { Element::I32 };
    (x.cast(wide) - zero_point).cast(Element::F32) * scale
}

pub fn dequantize<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let x = n.numbers(0)?;
    let [scale, zero_point] = parameters(n, &x, x.element)?;
    let element = n.element("output_dtype")?.unwrap_or(scale.element);
    n.b.map(element, [&x, &scale, &zero_point], |[x, scale, zero_point]| {
        dequantized(x, scale, zero_point)
    })
}

pub fn dynamic_quantize<'a>(n: &Node<'_, 'a>) -> Result<Vec<Tensor<'a>>> {
    Ok(quantize_by_range(&n.floats(0)?)?.into())
}

/// Returns `x` quantized to `ui8`, and the scale and zero point, which cover both 0 and the range
/// of `x`.
fn quantize_by_range<'a>(x: &Tensor<'a>) -> Result<[Tensor<'a>; 3]> {
    let b = x.b;
    let least = x.reduce_all(Combiner::Min);
    let greatest = x.reduce_all(Combiner::Max);
    let scale = b.map(Element::F32, [&least, &greatest], |[least, greatest]| {
        let range = greatest.max(0) - least.min(0);
        range.eq(0).select(range.like(1), range / 255)
    })?;
    let zero_point = b.map(Element::U8, [&least, &scale], |[least, scale]| {
        quantized(-least.min(0) / scale, b.zero(Element::U8))
    })?;
    let y = b.map(Element::U8, [x, &scale, &zero_point], |[x, scale, zero_point]| {
        quantized(x / scale, zero_point)
    })?;
    Ok([y, scale, zero_point])
}

/// Returns an integer operand minus its zero point, as `i32`. A vector of zero points runs along
/// `axis`.
pub fn centered<'a>(
    x: &Tensor<'a>,
    zero_point: Option<Tensor<'a>>,
    axis: i64,
) -> Result<Tensor<'a>> {
    ensure!(x.element.is_integer(), Unsupported, "a quantized operand cannot be {}", x.element);
    let Some(zero_point) = zero_point else { return Ok(x.cast(Element::I32)) };
    let zero_point = along(&zero_point, x, axis)?;
    x.b.map(Element::I32, [x, &zero_point], |[x, zero_point]| x.cast(Element::I32) - zero_point)
}

/// Shapes `values` to broadcast against `x`. A vector is aligned with `axis`, and a tensor of
/// higher rank must already broadcast.
pub fn along<'a>(values: &Tensor<'a>, x: &Tensor<'a>, axis: i64) -> Result<Tensor<'a>> {
    if values.rank() > 1 { values.broadcastable_to(&x.shape) } else { spread(values, x, axis, 0) }
}

/// Converts bytes and their zero point to `i32`, both shifted into the range of `u8` or of `i8`.
fn shifted<'a>(
    x: &Tensor<'a>,
    zero_point: Option<Tensor<'a>>,
    axis: i64,
    bytes: Element,
) -> Result<[Tensor<'a>; 2]> {
    let b = x.b;
    let shift = (bytes.integer_range().0 - x.element.integer_range().0) as i64;
    let zero_point =
        zero_point.map_or_else(|| Ok(b.fill(&[], b.zero(x.element))), |it| along(&it, x, axis))?;
    let moved = |x: Scalar<'a>| x.cast(Element::I32) + shift;
    let x = if shift == 0 { x.clone() } else { x.map(bytes, moved) };
    Ok([x.cast(Element::I32), zero_point.map(Element::I32, moved)])
}

/// The [`integer_product`] of the inputs at two positions, with the zero points at two others.
fn centered_product<'a>(
    n: &Node<'_, 'a>,
    operands: [usize; 2],
    zero_points: [usize; 2],
) -> Result<Tensor<'a>> {
    integer_product(
        [n.input(operands[0])?, n.input(operands[1])?],
        [n.optional(zero_points[0])?, n.optional(zero_points[1])?],
    )
}

/// The product of two operands, each minus its zero point, as `i32`.
///
/// Processors multiply unsigned bytes by signed ones much faster than wider integers. So bytes are
/// multiplied as they are, and the zero points are accounted for afterwards.
pub fn integer_product<'a>(
    [x, y]: [Tensor<'a>; 2],
    [x_zero, y_zero]: [Option<Tensor<'a>>; 2],
) -> Result<Tensor<'a>> {
    let b = x.b;
    // A zero point can leave a sum only if it is the same for all its terms.
    let is_separable = |side: &Tensor<'a>, zero_point: &Option<Tensor<'a>>, from_end: usize| {
        let is_uniform = |it: &Tensor<'a>| it.rank() < 2 || it.shape[it.rank() - from_end].is(1);
        side.element.is_integer()
            && side.element.bits() == 8
            && side.rank() >= 2
            && zero_point.as_ref().is_none_or(is_uniform)
    };
    if !is_separable(&x, &x_zero, 1) || !is_separable(&y, &y_zero, 2) {
        return matrix::product(&centered(&x, x_zero, -2)?, &centered(&y, y_zero, -1)?);
    }
    let is_symmetric = y.element == Element::Signed(8)
        && y_zero.as_ref().is_none_or(|it| {
            it.constant_range().is_some_and(|range| range.iter().all(|end| end.is(0)))
        });
    let [x, x_zero] = shifted(&x, x_zero, -2, Element::U8)?;
    let [y, y_zero] = shifted(&y, y_zero, -1, Element::Signed(8))?;
    let subtract = |sums: &Tensor<'a>, zero_point: &Tensor<'a>, totals: &Tensor<'a>| {
        b.map(Element::I32, [sums, zero_point, totals], |[sum, zero_point, total]| {
            sum - zero_point * total
        })
    };
    let sums =
        subtract(&matrix::product(&x, &y)?, &x_zero, &y.reduce(&[y.rank() - 2], Combiner::Sum))?;
    if is_symmetric {
        return Ok(sums);
    }
    let rows = b.map(Element::I32, [&x, &x_zero], |[x, zero_point]| x - zero_point)?;
    subtract(&sums, &y_zero, &rows.reduce(&[x.rank() - 1], Combiner::Sum))
}

/// An operand of a product, whose real values are `(values - zero_point) * scale`.
pub struct Quantized<'a> {
    pub values: Tensor<'a>,
    pub scale: Tensor<'a>,
    pub zero_point: Option<Tensor<'a>>,
}

impl<'a> Quantized<'a> {
    /// Quantizes `x` as `DynamicQuantizeLinear` does.
    pub fn by_range(x: &Tensor<'a>) -> Result<Self> {
        let [values, scale, zero_point] = quantize_by_range(x)?;
        Ok(Self { values, scale, zero_point: Some(zero_point) })
    }
}

/// Returns the product of two operands' real values, as `f32`.
pub fn scaled_product<'a>(x: &Quantized<'a>, y: &Quantized<'a>) -> Result<Tensor<'a>> {
    let sums = integer_product(
        [x.values.clone(), y.values.clone()],
        [x.zero_point.clone(), y.zero_point.clone()],
    )?;
    scaled_sums(&sums, &x.scale, &y.scale)
}

/// Multiplies the sums of an integer product by its operands' scales, which broadcast as in `Mul`.
pub fn scaled_sums<'a>(
    sums: &Tensor<'a>,
    x_scale: &Tensor<'a>,
    y_scale: &Tensor<'a>,
) -> Result<Tensor<'a>> {
    let x_scale = x_scale.broadcastable_to(&sums.shape)?;
    let y_scale = y_scale.broadcastable_to(&sums.shape)?;
    sums.b.map(Element::F32, [sums, &x_scale, &y_scale], |[sum, x_scale, y_scale]| {
        sum.cast(Element::F32) * (x_scale * y_scale)
    })
}

pub fn matmul_integer<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    centered_product(n, [0, 1], [2, 3])
}

pub fn conv_integer<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    convolve(
        n,
        &centered(&n.input(0)?, n.optional(2)?, 1)?,
        &centered(&n.input(1)?, n.optional(3)?, 0)?,
    )
}

/// Multiplies sums of products by the scales in inputs 1 and 4, and quantizes the result with the
/// scale and the zero point in inputs 6 and 7.
fn requantize<'a>(
    n: &Node<'_, 'a>,
    sums: &Tensor<'a>,
    [first_axis, second_axis]: [i64; 2],
) -> Result<Tensor<'a>> {
    let first = along(&n.floats(1)?, sums, first_axis)?;
    let second = along(&n.floats(4)?, sums, second_axis)?;
    let scale = n.floats(6)?.scalar()?;
    let zero_point = n.typed(7, Element::is_integer)?.scalar()?;
    let factor = n.b.map(Element::F32, [&first, &second, &scale], |[first, second, scale]| {
        first * second / scale
    })?;
    n.b.map(zero_point.element, [sums, &factor, &zero_point], |[sum, factor, zero_point]| {
        quantized(factor * sum, zero_point)
    })
}

pub fn qlinear_matmul<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    requantize(n, &centered_product(n, [0, 3], [2, 5])?, [-2, -1])
}

pub fn qlinear_conv<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let sums = convolve(
        n,
        &centered(&n.input(0)?, n.optional(2)?, 1)?,
        &centered(&n.input(3)?, n.optional(5)?, 0)?,
    )?;
    requantize(n, &with_bias(&sums, n.optional(8)?)?, [1, 1])
}
