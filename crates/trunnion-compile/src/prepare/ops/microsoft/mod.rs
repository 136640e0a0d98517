//! Operators of the domain `com.microsoft`, which ONNX Runtime's optimizer and quantizers emit.
//!
//! Each is built from the same pieces as the standard operators that it replaces, so the `generate`
//! stage fuses it in the same way.

mod blocks;
mod fused;
mod heads;
mod norms;
mod qlinear;
mod quantized_products;

use super::*;

pub fn lower<'a>(n: &Node<'_, 'a>) -> Result<Vec<Tensor<'a>>> {
    match n.operator() {
        "Attention" => heads::attention(n),
        "DynamicQuantizeLSTM" => recurrent::recurrent(n),
        "EmbedLayerNormalization" | "QEmbedLayerNormalization" => norms::embed(n),
        "GroupQueryAttention" => heads::group_query_attention(n),
        "MultiHeadAttention" => heads::multi_head_attention(n),
        "QAttention" => heads::quantized_attention(n),
        "SkipLayerNormalization" | "SkipSimplifiedLayerNormalization" => norms::skip(n),
        _ => Ok(vec![with_one_output(n)?]),
    }
}

fn with_one_output<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    match n.operator() {
        "BiasGelu" | "FastGelu" | "Gelu" => fused::bias_gelu(n),
        "DequantizeLinear" => quantization::dequantize(n),
        "DynamicQuantizeMatMul" => quantized_products::dynamic_matmul(n),
        "FusedConv" => fused::conv(n),
        "FusedGemm" => fused::gemm(n),
        "FusedMatMul" => fused::matmul(n),
        "GatherBlockQuantized" => blocks::gather(n),
        "MatMulIntegerToFloat" => quantized_products::matmul_to_float(n),
        "MatMulNBits" => blocks::matmul(n),
        "QGemm" => quantized_products::gemm(n),
        "QLinearAdd" => qlinear::binary(n, Combiner::Sum),
        "QLinearAveragePool" | "QLinearGlobalAveragePool" => qlinear::pool(n),
        "QLinearConcat" => qlinear::concat(n),
        "QLinearLeakyRelu" | "QLinearSigmoid" => qlinear::activation(n),
        "QLinearMul" => qlinear::binary(n, Combiner::Product),
        "QLinearSoftmax" => qlinear::softmax(n),
        "QLinearWhere" => qlinear::select(n),
        "QuantizeLinear" => quantization::quantize(n),
        "QuickGelu" => fused::quick_gelu(n),
        "RotaryEmbedding" => heads::rotary_embedding(n),
        _ => Err(unsupported_operator()),
    }
}

/// Returns `x` plus the bias, if there is one, in the widened type of `x`.
fn with_optional_bias<'a>(x: &Tensor<'a>, bias: Option<Tensor<'a>>) -> Result<Tensor<'a>> {
    let Some(bias) = bias else { return Ok(x.widened()) };
    x.b.map(x.element.widened(), [x, &bias.broadcastable_to(&x.shape)?], |[x, bias]| x + bias)
}
