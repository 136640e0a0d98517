//! The `QLinear` operators, which dequantize their operands, compute in floats, and quantize the
//! result.

use super::quantization::{dequantized, quantized};
use super::*;

/// Returns the scale and the zero point in two inputs. The zero point defaults to 0.
fn scale_and_zero<'a>(
    n: &Node<'_, 'a>,
    [scale, zero_point]: [usize; 2],
    element: Element,
) -> Result<[Tensor<'a>; 2]> {
    let zero_point = n.optional(zero_point)?.unwrap_or_else(|| n.b.fill(&[], n.b.zero(element)));
    Ok([n.floats(scale)?.scalar()?, zero_point.scalar()?])
}

/// Dequantizes `x` with the scale and the zero point in two of the node's inputs.
pub fn dequantized_by<'a>(
    n: &Node<'_, 'a>,
    x: &Tensor<'a>,
    inputs: [usize; 2],
) -> Result<Tensor<'a>> {
    ensure!(x.element.is_integer(), Unsupported, "a quantized operand cannot be {}", x.element);
    let [scale, zero_point] = scale_and_zero(n, inputs, x.element)?;
    n.b.map(Element::F32, [x, &scale, &zero_point], |[x, scale, zero_point]| {
        dequantized(x, scale, zero_point)
    })
}

/// Dequantizes input `index`, with the scale and the zero point in the next two inputs.
fn dequantized_input<'a>(n: &Node<'_, 'a>, index: usize) -> Result<Tensor<'a>> {
    dequantized_by(n, &n.input(index)?, [index + 1, index + 2])
}

/// Quantizes a result to the type of input `like`, with the scale in input `scale` and the zero
/// point in the next input.
pub fn requantized<'a>(
    n: &Node<'_, 'a>,
    x: &Tensor<'a>,
    scale: usize,
    like: usize,
) -> Result<Tensor<'a>> {
    let element = n.typed(like, Element::is_integer)?.element;
    let [scale, zero_point] = scale_and_zero(n, [scale, scale + 1], element)?;
    n.b.map(element, [x, &scale, &zero_point], |[x, scale, zero_point]| {
        quantized(x / scale, zero_point.cast(element))
    })
}

pub fn binary<'a>(n: &Node<'_, 'a>, combiner: Combiner) -> Result<Tensor<'a>> {
    let operands = [&dequantized_input(n, 0)?, &dequantized_input(n, 3)?];
    requantized(n, &n.b.map(Element::F32, operands, |[x, y]| combiner.apply(x, y))?, 6, 0)
}

pub fn select<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let condition = n.typed(0, |element| element == Element::Bool)?;
    let operands = [&condition, &dequantized_input(n, 1)?, &dequantized_input(n, 4)?];
    let chosen = n.b.map(Element::F32, operands, |[condition, x, y]| condition.select(x, y))?;
    requantized(n, &chosen, 7, 1)
}

pub fn concat<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let parts = (2..n.input_count().max(3))
        .step_by(3)
        .map(|index| dequantized_input(n, index))
        .collect::<Result<Vec<_>>>()?;
    let axis = resolve_axis(n.required_int("axis")?, parts[0].rank())?;
    requantized(n, &n.b.concatenate(&parts, axis)?, 0, 2)
}

pub fn activation<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let name = &n.operator()["QLinear".len()..];
    let function = elementwise::activation(name, |name, default| n.float(name, default))?;
    let function = function.ok_or_else(unsupported_operator)?;
    requantized(n, &dequantized_input(n, 0)?.map(Element::F32, function), 3, 0)
}

pub fn softmax<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let input = dequantized_input(n, 0)?;
    let (x, axis) = normalization::softmax_operand(n, &input, n.required_int("opset")?)?;
    requantized(n, &normalization::softmax(&x, axis)?.reshape(&input.shape), 3, 0)
}

pub fn pool<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let x = dequantized_input(n, 0)?;
    x.require_rank_at_least(3)?;
    let channel_axis = if n.flag("channels_last", false)? { x.rank() - 1 } else { 1 };
    let x = x.move_axis(channel_axis, 1);
    let pooled = if n.operator() == "QLinearAveragePool" {
        pooling::average_of(n, x)?
    } else {
        x.mean(&(2..x.rank()).collect::<Vec<_>>())
    };
    requantized(n, &pooled.move_axis(1, channel_axis), 3, 0)
}
