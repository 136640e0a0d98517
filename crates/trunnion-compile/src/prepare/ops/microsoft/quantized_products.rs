//! Products of 8-bit operands that are scaled back to floats.

use super::matrix::transposed_if;
use super::qlinear::requantized;
use super::quantization::{Quantized, integer_product, scaled_product, scaled_sums};
use super::*;

/// Returns the operand whose values, scale and zero point are these three inputs.
pub fn operand<'a>(n: &Node<'_, 'a>, inputs: [usize; 3]) -> Result<Quantized<'a>> {
    let [values, scale, zero_point] = inputs;
    let values = n.input(values)?;
    Ok(Quantized {
        scale: n.floats(scale)?,
        zero_point: n.optional_like(zero_point, &values)?,
        values,
    })
}

pub fn dynamic_matmul<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let x = n.floats(0)?;
    let result = scaled_product(&Quantized::by_range(&x)?, &operand(n, [1, 2, 3])?)?;
    Ok(with_optional_bias(&result, n.optional_like(4, &x)?)?.cast(x.element))
}

pub fn matmul_to_float<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let x = operand(n, [0, 2, 4])?;
    let result = scaled_product(&x, &operand(n, [1, 3, 5])?)?;
    Ok(with_optional_bias(&result, n.optional_like(6, &x.scale)?)?.cast(x.scale.element))
}

pub fn gemm<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let x = operand(n, [0, 1, 2])?;
    let y = operand(n, [3, 4, 5])?;
    let alpha = n.float("alpha", 1.0)?;
    let matrix = |side: &Quantized<'a>, flag| {
        side.values.dimensions::<2>()?;
        Ok(transposed_if(side.values.clone(), n.flag(flag, false)?))
    };
    let sums = integer_product(
        [matrix(&x, "transA")?, matrix(&y, "transB")?],
        [x.zero_point, y.zero_point],
    )?;
    let addend = n.optional_like(6, &sums)?;
    let x_scale = x.scale.scalar()?.map(Element::F32, |scale| scale * alpha);
    let result = scaled_sums(&with_optional_bias(&sums, addend)?, &x_scale, &y.scale)?;
    if n.optional(7)?.is_some() { requantized(n, &result, 7, 8) } else { Ok(result) }
}
