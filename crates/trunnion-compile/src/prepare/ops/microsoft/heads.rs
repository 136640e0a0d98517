//! ONNX Runtime's forms of attention, and its rotary embedding.

use super::attention::{
    angles_at, attend, merge_heads, rotate, scores, soft_capped, split_heads, with_past,
};
use super::quantization::scaled_product;
use super::quantized_products::operand;
use super::*;

/// Returns the attribute `scale`, in which 0 stands for the default.
fn scale(n: &Node<'_, '_>) -> Result<Option<f64>> {
    Ok(n.optional_float("scale")?.filter(|&scale| scale != 0.0))
}

/// Converts a padding mask to booleans that broadcast against `scores`, and are true for the keys
/// that count.
///
/// A mask of rank 1 holds the end of each sequence, optionally followed by the start of each. A
/// mask of rank 2 has a flag for each key, and one of rank 3 for each query and key.
fn attended_keys<'a>(
    n: &Node<'_, 'a>,
    mask: &Tensor<'a>,
    scores: &Tensor<'a>,
) -> Result<Tensor<'a>> {
    let b = n.b;
    let [batch, _, length, total] = scores.dimensions()?;
    let one = b.index(1);
    ensure!(mask.element == Element::I32, InvalidData, "the mask is {}, not i32", mask.element);
    let (expected, rows) = match mask.shape[..] {
        [count] => {
            let has_starts = count.eq(batch * 2);
            b.require(
                count.eq(batch) | has_starts,
                "a mask of one dimension must have one or two values for each sequence",
            )?;
            // ONNX Runtime accepts any other position that is out of range.
            if n.operator() != "MultiHeadAttention" {
                let ends = mask.slice_along(0, b.index(0), batch);
                b.check_all(&ends, |end| end.ge(0), "a length in mask_index is negative")?;
            }
            return Ok(b.generate(Element::Bool, &[batch, one, one, total], |i| {
                let start = has_starts.select(mask.at_clamped(&[batch + i[0]]), 0);
                i[3].ge(start.to_index()) & i[3].lt(mask.at(&i[..1]).to_index())
            }));
        }
        [_, _] => (vec![batch, total], one),
        [_, _, _] => (vec![batch, length, total], length),
        _ => return Err(error!(Unsupported, "a mask of rank {} is not supported", mask.rank())),
    };
    b.require_shape(&mask.shape, &expected, "the mask")?;
    Ok(mask.map(Element::Bool, |flag| flag.gt(0)).reshape(&[batch, one, rows, total]))
}

/// Attention with the masks that `Attention` and `MultiHeadAttention` share. The keys and values
/// include `past_length` cached positions.
fn masked_attention<'a>(
    n: &Node<'_, 'a>,
    [queries, keys, values]: [&Tensor<'a>; 3],
    past_length: Scalar<'a>,
    mask: Option<Tensor<'a>>,
    bias: Option<Tensor<'a>>,
) -> Result<Tensor<'a>> {
    let b = n.b;
    let penalty = n.float("mask_filter_value", -10_000.0)?;
    b.require_shape(&keys.shape[..2], &queries.shape[..2], "the batch of keys")?;
    b.require_shape(&values.shape[..3], &keys.shape[..3], "the batch of values")?;
    let mut scores = scores(queries, keys, scale(n)?)?;
    if let Some(bias) = bias {
        b.require_shape(&bias.dimensions::<4>()?[2..], &scores.shape[2..], "attention_bias")?;
        scores = with_optional_bias(&scores, Some(bias))?;
    }
    if let Some(mask) = mask {
        let attended = attended_keys(n, &mask, &scores)?;
        scores = b.map(scores.element, [&scores, &attended], |[score, is_attended]| {
            is_attended.select(score, score + penalty)
        })?;
    }
    if n.flag("unidirectional", false)? {
        // In ONNX Runtime, the last query sees every key, even if the keys outnumber the queries.
        let last = queries.shape[2] - 1;
        let has_more_keys = keys.shape[2].gt(past_length + queries.shape[2]);
        scores = b.map_indexed(scores.element, [&scores], |i, [score]| {
            let is_visible = i[3].le(past_length + i[2]) | has_more_keys & i[2].eq(last);
            is_visible.select(score, f64::NEG_INFINITY)
        })?;
    }
    let [result, _] = attend(&scores, values)?;
    Ok(result)
}

pub fn attention<'a>(n: &Node<'_, 'a>) -> Result<Vec<Tensor<'a>>> {
    let input = n.floats(0)?;
    let weights = n.like(1, &input)?;
    weights.dimensions::<2>()?;
    let projected = matrix::product(&input, &weights)?;
    self_attention(n, &projected, input.element, [3, 4], n.optional_like(5, &input)?)
}

pub fn quantized_attention<'a>(n: &Node<'_, 'a>) -> Result<Vec<Tensor<'a>>> {
    let input = operand(n, [0, 3, 6])?;
    let weights = operand(n, [1, 4, 7])?;
    weights.values.dimensions::<2>()?;
    self_attention(n, &scaled_product(&input, &weights)?, input.scale.element, [5, 8], None)
}

/// `projected` has the queries, keys and values side by side, still without the bias in input 2.
/// `mask` and `past` are positions of inputs.
fn self_attention<'a>(
    n: &Node<'_, 'a>,
    projected: &Tensor<'a>,
    element: Element,
    [mask, past]: [usize; 2],
    score_bias: Option<Tensor<'a>>,
) -> Result<Vec<Tensor<'a>>> {
    let b = n.b;
    let heads = n.positive("num_heads", None)?;
    for name in ["do_rotary", "past_present_share_buffer"] {
        ensure!(!n.flag(name, false)?, Unsupported, "{name} is not supported");
    }
    // Only `do_rotary` uses this attribute.
    n.ignore(&["rotary_embedding_dim"]);
    let [_, _, width] = projected.dimensions()?;
    let bias = n.optional(2)?.map(|_| n.floats(2)).transpose()?;
    if let Some(bias) = &bias {
        b.require_shape(&bias.shape, &[width], "the bias")?;
    }
    let projected = with_optional_bias(projected, bias)?.cast(element);
    let widths = n.ints("qkv_hidden_sizes")?.map_or(vec![width / 3; 3], |sizes| b.indices(sizes));
    ensure!(widths.len() == 3, InvalidData, "qkv_hidden_sizes must have three values");
    let parts = slicing::split_into(&projected, 2, &widths)?;
    let past = n.optional_like(past, &projected)?;
    if let Some(past) = &past {
        b.require_equal(past.dimensions::<5>()?[0], b.index(2), "past must hold keys and values")?;
    }
    let with_cache = |which: usize| {
        let cached = past.as_ref().map(|past| past.index_along(0, b.index(which as i64)));
        with_past(cached, split_heads(&parts[1 + which], heads)?)
    };
    let keys = with_cache(0)?;
    let values = with_cache(1)?;
    let result = masked_attention(
        n,
        [&split_heads(&parts[0], heads)?, &keys, &values],
        past.as_ref().map_or(b.index(0), |past| past.shape[3]),
        n.optional(mask)?,
        score_bias,
    )?;
    let mut outputs = vec![merge_heads(&result, &projected)?];
    if n.has_output(1) {
        outputs.push(b.concatenate(&[keys.unsqueeze(0), values.unsqueeze(0)], 0)?);
    }
    Ok(outputs)
}

pub fn multi_head_attention<'a>(n: &Node<'_, 'a>) -> Result<Vec<Tensor<'a>>> {
    let b = n.b;
    let heads = n.positive("num_heads", None)?;
    let input = n.floats(0)?;
    let is_packed = input.rank() == 5 || n.optional(2)?.is_none();
    ensure!(!is_packed, Unsupported, "packed queries, keys and values are not supported");
    let [_, _, width] = input.dimensions()?;
    let mut parts = [input.clone(), n.like(1, &input)?, n.like(2, &input)?];
    let past_keys = n.optional_like(6, &input)?;
    let past_values = n.optional_like(7, &input)?;
    // Keys and values of rank 4 come from a cache, and already have their biases.
    let is_cached = parts[1].rank() == 4;
    ensure!(
        matches!(parts[1].rank(), 3 | 4) && parts[1].rank() == parts[2].rank(),
        InvalidData,
        "the keys and the values must both have 3 dimensions, or both 4"
    );
    ensure!(
        !is_cached || past_keys.is_none(),
        Unsupported,
        "past_key is not supported with keys of 4 dimensions"
    );
    if let Some(bias) = n.optional_like(3, &input)? {
        let values = &parts[2].shape;
        let value_width = if is_cached { values[1] * values[3] } else { values[2] };
        b.require_shape(&bias.shape, &[width * 2 + value_width], "the bias")?;
        let biases = slicing::split_into(&bias, 0, &[width, width, value_width])?;
        for (part, bias) in parts.iter_mut().zip(biases).filter(|(part, _)| part.rank() == 3) {
            *part = with_optional_bias(part, Some(bias))?.cast(input.element);
        }
    }
    let new_keys = split_heads(&parts[1], heads)?;
    let keys = with_past(past_keys, new_keys.clone())?;
    let values = with_past(past_values, split_heads(&parts[2], heads)?)?;
    let result = masked_attention(
        n,
        [&split_heads(&parts[0], heads)?, &keys, &values],
        keys.shape[2] - new_keys.shape[2],
        n.optional(4)?,
        n.optional_like(5, &input)?,
    )?;
    Ok(vec![merge_heads(&result, &input)?, keys, values])
}

pub fn rotary_embedding<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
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

pub fn group_query_attention<'a>(n: &Node<'_, 'a>) -> Result<Vec<Tensor<'a>>> {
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
    if let (Some(keys), Some(values)) = (n.optional(3)?, n.optional(4)?) {
        b.require_shape(&values.shape, &keys.shape, "past_value")?;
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
    let window = n.int("local_window_size", -1)?;
    ensure!(n.int("smooth_softmax", -1)? <= 0, Unsupported, "smooth_softmax is not supported");
    let scores = soft_capped(&scores(&parts[0], &keys, scale(n)?)?, n.float("softcap", 0.0)?);
    let scores = b.map_indexed(scores.element, [&scores], |i, [score]| {
        let distance = past_length(i[0]) + i[2] - i[3];
        let is_near = if window > 0 { distance.lt(window.min(1 << 30)) } else { b.boolean(true) };
        (distance.ge(0) & is_near).select(score, f64::NEG_INFINITY)
    })?;
    Ok(vec![merge_heads(&attend(&scores, &values)?[0], &input)?, keys, values])
}
