//! Operators of the domain `com.microsoft`, which ONNX Runtime's tools emit.

use super::attention::{
    angles_at, attend, merge_heads, rotate, scores, soft_capped, split_heads, with_past,
};
use super::elementwise::gelu;
use super::matrix::{product, transposed_if};
use super::normalization::{Moments, affine};
use super::quantization::{dequantized, quantized};
use super::*;

pub fn lower<'a>(n: &Node<'_, 'a>) -> Result<Vec<Tensor<'a>>> {
    let result = match n.operator() {
        "GroupQueryAttention" => return group_query_attention(n),
        "SkipLayerNormalization" | "SkipSimplifiedLayerNormalization" => {
            return skip_normalization(n);
        }
        "BiasGelu" | "FastGelu" | "Gelu" => {
            let x = with_optional_bias(&n.floats(0)?, n.optional(1)?)?;
            Ok(x.map(n.input(0)?.element, |x| gelu(x, n.operator() == "FastGelu")))
        }
        "DequantizeLinear" => quantization::dequantize(n),
        "FusedMatMul" => fused_matmul(n),
        "MatMulNBits" => matmul_n_bits(n),
        "QLinearAdd" | "QLinearMul" => {
            let combiner =
                if n.operator() == "QLinearAdd" { Combiner::Sum } else { Combiner::Product };
            let result = n.b.map(
                Element::F32,
                [&dequantized_input(n, 0)?, &dequantized_input(n, 3)?],
                |[x, y]| combiner.apply(x, y),
            )?;
            requantized(n, &result, 6, 0)
        }
        "QLinearAveragePool" | "QLinearGlobalAveragePool" => quantized_pool(n),
        "QLinearConcat" => {
            let parts = (2..n.input_count().max(3))
                .step_by(3)
                .map(|index| dequantized_input(n, index))
                .collect::<Result<Vec<_>>>()?;
            let joined =
                n.b.concatenate(&parts, resolve_axis(n.required_int("axis")?, parts[0].rank())?)?;
            requantized(n, &joined, 0, 2)
        }
        "QLinearLeakyRelu" | "QLinearSigmoid" => {
            let function =
                elementwise::activation(&n.operator()["QLinear".len()..], |name, default| {
                    n.float(name, default)
                })?;
            requantized(
                n,
                &dequantized_input(n, 0)?
                    .map(Element::F32, function.ok_or_else(unsupported_operator)?),
                3,
                0,
            )
        }
        "QuantizeLinear" => quantization::quantize(n),
        "QuickGelu" => {
            let x = n.floats(0)?;
            let alpha = n.float("alpha", 1.702)?;
            Ok(x.map(x.element, |x| x * (x * alpha).sigmoid()))
        }
        "RotaryEmbedding" => rotary_embedding(n),
        _ => Err(unsupported_operator()),
    };
    Ok(vec![result?])
}

/// Returns `x` plus the bias, if there is one, in the widened type of `x`.
fn with_optional_bias<'a>(x: &Tensor<'a>, bias: Option<Tensor<'a>>) -> Result<Tensor<'a>> {
    let Some(bias) = bias else { return Ok(x.widened()) };
    x.b.map(x.element.widened(), [x, &bias.broadcastable_to(&x.shape)?], |[x, bias]| x + bias)
}

/// Returns the scale in input `index`, and the zero point in the next input, which defaults to 0.
fn scale_and_zero<'a>(n: &Node<'_, 'a>, index: usize, element: Element) -> Result<[Tensor<'a>; 2]> {
    let zero_point = n.optional(index + 1)?.unwrap_or_else(|| n.b.fill(&[], n.b.zero(element)));
    Ok([n.floats(index)?.scalar()?, zero_point.scalar()?])
}

/// Dequantizes input `index`, with the scale and the zero point in the next two inputs.
fn dequantized_input<'a>(n: &Node<'_, 'a>, index: usize) -> Result<Tensor<'a>> {
    let x = n.typed(index, Element::is_integer)?;
    let [scale, zero_point] = scale_and_zero(n, index + 1, x.element)?;
    n.b.map(Element::F32, [&x, &scale, &zero_point], |[x, scale, zero_point]| {
        dequantized(x, scale, zero_point)
    })
}

/// Quantizes a result to the type of input `like`, with the scale in input `scale` and the zero
/// point in the next input.
fn requantized<'a>(
    n: &Node<'_, 'a>,
    x: &Tensor<'a>,
    scale: usize,
    like: usize,
) -> Result<Tensor<'a>> {
    let element = n.input(like)?.element;
    let [scale, zero_point] = scale_and_zero(n, scale, element)?;
    n.b.map(element, [x, &scale, &zero_point], |[x, scale, zero_point]| {
        quantized(x / scale, zero_point.cast(element))
    })
}

fn quantized_pool<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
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

fn fused_matmul<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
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

fn matmul_n_bits<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let b = n.b;
    let x = n.floats(0)?;
    let packed = n.typed(1, |element| element == Element::U8)?;
    let [inner, columns] =
        [n.positive("K", None)?, n.positive("N", None)?].map(|size| b.index(size));
    let bits = n.int("bits", 4)?;
    let block_size = n.positive("block_size", None)?;
    ensure!(
        matches!(bits, 2 | 4 | 8) && block_size % 8 == 0,
        Unsupported,
        "blocks of {block_size} values of {bits} bits are not supported"
    );
    // `accuracy_level` permits a less precise computation, but does not require one.
    n.ignore(&["accuracy_level"]);
    let blocks = inner.div_ceil(block_size);
    let per_byte = 8 / bits;
    let rows = |x: Tensor<'a>, width: Scalar<'a>, name: &str| {
        b.require(
            x.size().eq(columns * width),
            format_args!("the size of {name} does not match K and N"),
        )?;
        Ok(x.reshape(&[columns, width]))
    };
    let unpack = |x: &Tensor<'a>, row, at: Scalar<'a>| {
        x.at(&[row, at / per_byte]) >> (at % per_byte * bits) & ((1 << bits) - 1)
    };
    let packed = rows(packed, blocks * block_size / per_byte, "B")?;
    let scales = rows(n.floats(2)?, blocks, "scales")?;
    let zero_points = n.optional(3)?.map(|given| {
        let width = if given.element == Element::U8 { blocks.div_ceil(per_byte) } else { blocks };
        rows(given, width, "zero_points")
    });
    let zero_points = zero_points.transpose()?;
    let weights = b.generate(x.element, &[columns, inner], |index| {
        let column = index[0];
        let block = index[1] / block_size;
        let zero_point = match &zero_points {
            Some(given) if given.element == Element::U8 => unpack(given, column, block),
            Some(given) => given.at(&[column, block]),
            None => b.index(1 << (bits - 1)),
        };
        (unpack(&packed, column, index[1]).cast(Element::F32) - zero_point)
            * scales.at(&[column, block])
    });
    Ok(with_optional_bias(&product(&x, &transposed_if(weights, true))?, n.optional(5)?)?
        .cast(x.element))
}

fn skip_normalization<'a>(n: &Node<'_, 'a>) -> Result<Vec<Tensor<'a>>> {
    let x = n.floats(0)?;
    let epsilon = n.float("epsilon", 1e-12)?;
    let is_rms = n.operator() != "SkipLayerNormalization";
    x.require_rank_at_least(1)?;
    let (shift, bias) =
        if is_rms { (None, n.optional(3)?) } else { (n.optional(3)?, n.optional(4)?) };
    let sum = with_optional_bias(&with_optional_bias(&x, Some(n.like(1, &x)?))?, bias)?;
    let moments = Moments::of(&sum, &[x.rank() - 1], !is_rms)?;
    let result = affine(&moments.normalized(epsilon)?, &n.floats(2)?, shift.as_ref(), x.element)?;
    Ok(vec![result, moments.mean.clone(), moments.inverse_deviation(epsilon), sum.cast(x.element)])
}

fn rotary_embedding<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let b = n.b;
    let input = n.floats(0)?;
    let mut positions = n.typed(1, Element::is_integer)?;
    ensure!(
        n.float("scale", 1.0)? == 1.0 && !n.flag("is_packed_batching", false)?,
        Unsupported,
        "scale and packed batching are not supported"
    );
    input.require_rank_at_least(3)?;
    // Without `num_heads`, the tables cover a whole head, so their width implies the head size.
    let implied = (input.shape[2] / (n.floats(2)?.dimensions::<2>()?[1] * 2)).known().unwrap_or(0);
    let x = split_heads(
        &input,
        Some(n.int("num_heads", 0)?).filter(|&heads| heads > 0).unwrap_or(implied),
    )?;
    if positions.rank() < 2 {
        let first = positions.scalar()?;
        positions =
            b.generate(Element::I64, &[b.index(1), x.shape[2]], |index| first.at(&[]) + index[1]);
    }
    let rotated = rotate(
        &x,
        &angles_at(n, 2, 1, positions)?,
        n.int("rotary_embedding_dim", 0)?,
        n.flag("interleaved", false)?,
    )?;
    merge_heads(&rotated, &input)
}

fn group_query_attention<'a>(n: &Node<'_, 'a>) -> Result<Vec<Tensor<'a>>> {
    let b = n.b;
    let input = n.floats(0)?;
    let [batch, length, _] = input.dimensions()?;
    let heads = n.positive("num_heads", None)?;
    let kv_heads = n.positive("kv_num_heads", None)?;
    let mut parts = match n.optional_like(1, &input)? {
        Some(keys) => vec![
            split_heads(&input, heads)?,
            split_heads(&keys, kv_heads)?,
            split_heads(&n.like(2, &input)?, kv_heads)?,
        ],
        None => slicing::split_into(
            &split_heads(&input, heads + 2 * kv_heads)?,
            1,
            &b.indices(&[heads, kv_heads, kv_heads]),
        )?,
    };
    // Each sequence has its own length, and a first prompt may be padded at its end.
    let last_positions = n.typed(5, Element::is_integer)?.flatten();
    let total = n.input(6)?.read_one()?;
    b.require_shape(&last_positions.shape, &[batch], "seqlens_k")?;
    b.require(
        length.gt(0) & total.ge(length),
        "the query is empty, or longer than total_sequence_length",
    )?;
    b.require_valid_shape(&[batch, total])?;
    let last_positions = indexing::Indices::check_non_negative(n, 5, last_positions, total)?;
    let past_length = |sequence| (last_positions.at(&[sequence]) + 1 - length).max(0);
    let is_interleaved = n.flag("rotary_interleaved", false)?;
    if n.flag("do_rotary", false)? {
        let angles = angles_at(
            n,
            7,
            5,
            b.generate(Element::I64, &[batch, length], |i| past_length(i[0]) + i[1]),
        )?;
        for part in &mut parts[..2] {
            *part = rotate(part, &angles, 0, is_interleaved)?;
        }
    }
    let present = |past: usize, new: &Tensor<'a>| {
        let past = n.optional_like(past, &input)?;
        let stored = past
            .as_ref()
            .map_or(Ok(b.index(0)), |past| past.dimensions::<4>().map(|shape| shape[2]))?;
        let both = with_past(past, new.clone())?;
        Ok(b.generate(input.element, &both.shape_with(2, total.max(stored)), |i| {
            let position = i[2];
            let start = past_length(i[0]);
            let source = position.lt(start).select(position, stored + position - start);
            both.at_or(&[i[0], i[1], source, i[3]], b.zero(input.element))
        }))
    };
    let keys: Tensor<'a> = present(3, &parts[1])?;
    let values: Tensor<'a> = present(4, &parts[2])?;
    let scale = n.optional_float("scale")?.filter(|&scale| scale != 0.0);
    let window = n.int("local_window_size", -1)?;
    ensure!(n.int("smooth_softmax", -1)? <= 0, Unsupported, "smooth_softmax is not supported");
    let scores = soft_capped(&scores(&parts[0], &keys, scale)?, n.float("softcap", 0.0)?);
    let scores = b.map_indexed(scores.element, [&scores], |i, [score]| {
        let distance = past_length(i[0]) + i[2] - i[3];
        let is_near = if window > 0 { distance.lt(window.min(1 << 30)) } else { b.boolean(true) };
        (distance.ge(0) & is_near).select(score, f64::NEG_INFINITY)
    })?;
    Ok(vec![merge_heads(&attend(&scores, &values)?[0], &input)?, keys, values])
}
