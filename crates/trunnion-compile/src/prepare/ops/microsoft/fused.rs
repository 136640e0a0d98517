//! Float operators with a bias, a transposition or an activation merged into them.

use super::convolution::{convolve, with_bias};
use super::elementwise::{Function, activation, gelu};
use super::matrix::{product, transposed_if};
use super::*;

pub fn bias_gelu<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let x = n.floats(0)?;
    Ok(with_optional_bias(&x, n.optional(1)?)?
        .map(x.element, |x| gelu(x, n.operator() == "FastGelu")))
}

pub fn quick_gelu<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let x = n.floats(0)?;
    let alpha = n.float("alpha", 1.702)?;
    Ok(x.map(x.element, |x| x * (x * alpha).sigmoid()))
}

/// Returns the function that the attribute `activation` names. `parameter` is as for
/// [`activation`].
fn merged_activation<'a>(
    n: &Node<'_, 'a>,
    mut parameter: impl FnMut(&'static str, f32) -> Result<f64>,
) -> Result<Function<'a>> {
    Ok(match n.text("activation")?.as_deref() {
        None => Box::new(|x| x),
        Some("Relu") => Box::new(|x| x.max(0)),
        Some("Clip") => {
            let least = parameter("alpha", f32::MIN)?;
            let greatest = parameter("beta", f32::MAX)?;
            Box::new(move |x| x.clamp(least, greatest))
        }
        Some(name) => activation(name, parameter)?
            .ok_or_else(|| error!(Unsupported, "the activation {name:?} is not supported"))?,
    })
}

pub fn conv<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let x = n.floats(0)?;
    let mut listed = n.float_list("activation_params")?.unwrap_or_default().iter();
    let function = merged_activation(n, |_, _| {
        let next = listed.next().map(|&value| value.into());
        next.ok_or_else(|| error!(InvalidData, "activation_params has too few values"))
    })?;
    let sums = with_bias(&convolve(n, &x, &n.like(1, &x)?)?, n.optional_like(2, &x)?)?;
    let addend = n.optional_like(3, &x)?;
    if let Some(addend) = &addend {
        n.b.require_shape(&addend.shape, &sums.shape, "Z")?;
    }
    Ok(with_optional_bias(&sums, addend)?.map(x.element, function))
}

pub fn gemm<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let element = n.floats(0)?.element;
    let function = merged_activation(n, |name, default| {
        n.float(if name == "alpha" { "activation_alpha" } else { "activation_beta" }, default)
    })?;
    Ok(matrix::gemm(n)?.map(element, |x| function(x.widened())))
}

pub fn matmul<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let x = n.floats(0)?;
    let alpha = n.float("alpha", 1.0)?;
    let operand = |x: Tensor<'a>, batch_flag, flag| {
        let x = if n.flag(batch_flag, false)? && x.rank() > 2 {
            x.move_axis(0, x.rank() - 2)
        } else {
            x
        };
        Ok(transposed_if(x, n.flag(flag, false)?))
    };
    let result = product(
        &operand(x.clone(), "transBatchA", "transA")?,
        &operand(n.like(1, &x)?, "transBatchB", "transB")?,
    )?;
    Ok(result.map(x.element, |x| x * alpha))
}
