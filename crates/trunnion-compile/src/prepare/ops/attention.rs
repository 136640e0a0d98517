//! Attention, and rotary position embeddings.

use super::indexing::{Indices, take};
use super::*;

/// Splits `[batch, sequence, heads * size]` into `[batch, heads, sequence, size]`. A tensor of rank
/// 4 already has that layout, and is returned unchanged.
pub fn split_heads<'a>(x: &Tensor<'a>, heads: i64) -> Result<Tensor<'a>> {
    if x.rank() == 4 {
        return Ok(x.clone());
    }
    let [batch, length, width] = x.dimensions()?;
    ensure!(
        heads > 0,
        InvalidData,
        "an input with three dimensions requires an attribute for the number of heads"
    );
    x.b.require(
        (width % heads).eq(0),
        "the last dimension is not a multiple of the number of heads",
    )?;
    Ok(x.reshape(&[batch, length, x.b.index(heads), width / heads]).move_axis(2, 1))
}

/// Reverses [`split_heads`]: converts a result to the layout and element type of the input `like`.
pub fn merge_heads<'a>(x: &Tensor<'a>, like: &Tensor<'a>) -> Result<Tensor<'a>> {
    let [batch, heads, length, size] = x.dimensions()?;
    let x = x.cast(like.element);
    Ok(if like.rank() == 4 { x } else { x.move_axis(1, 2).reshape(&[batch, length, heads * size]) })
}

/// Multiplies each head of `x` by the head of `y` that its group shares.
fn grouped_product<'a>(x: &Tensor<'a>, y: &Tensor<'a>) -> Result<Tensor<'a>> {
    let b = x.b;
    let [batch, heads, rows, inner] = x.dimensions()?;
    let [y_batch, groups, _, columns] = y.dimensions()?;
    b.require_equal(batch, y_batch, "the batch sizes differ")?;
    b.require(
        groups.gt(0) & (heads % groups).eq(0),
        "the number of query heads is not a multiple of the number of key and value heads",
    )?;
    let x = x.reshape(&[batch, groups, heads / groups * rows, inner]);
    Ok(matrix::product(&x, y)?.reshape(&[batch, heads, rows, columns]))
}

/// Returns the scaled dot products of queries and keys.
pub fn scores<'a>(
    queries: &Tensor<'a>,
    keys: &Tensor<'a>,
    scale: Option<f64>,
) -> Result<Tensor<'a>> {
    let products = grouped_product(queries, &keys.move_axis(3, 2))?;
    Ok(products.map(products.element, |x| {
        scale.map_or_else(|| x / x.like(queries.shape[3]).sqrt(), |scale| x * scale)
    }))
}

pub fn soft_capped<'a>(scores: &Tensor<'a>, cap: f64) -> Tensor<'a> {
    if cap > 0.0 { scores.map(scores.element, |x| (x / cap).tanh() * cap) } else { scores.clone() }
}

/// Returns the attention output and the attention weights. A query whose keys are all masked
/// produces zeros.
pub fn attend<'a>(scores: &Tensor<'a>, values: &Tensor<'a>) -> Result<[Tensor<'a>; 2]> {
    let weights = normalization::softmax(scores, 3)?;
    let maxima = scores.reduce(&[3], Combiner::Max);
    let weights = scores.b.map(values.element, [&weights, &maxima], |[weight, maximum]| {
        maximum.ne(f64::NEG_INFINITY).select(weight, 0)
    })?;
    let weights = weights.marked_as_softmax(scores, 3, true);
    Ok([grouped_product(&weights, values)?, weights])
}

/// Appends new keys or values to the cached `past`, along the sequence axis.
pub fn with_past<'a>(past: Option<Tensor<'a>>, new: Tensor<'a>) -> Result<Tensor<'a>> {
    let Some(past) = past else { return Ok(new) };
    past.dimensions::<4>()?;
    new.b.concatenate(&[past, new], 2)
}

pub fn attention<'a>(n: &Node<'_, 'a>) -> Result<Vec<Tensor<'a>>> {
    let b = n.b;
    let input = n.floats(0)?;
    let queries = split_heads(&input, n.int("q_num_heads", 0)?)?;
    let kv_heads = n.int("kv_num_heads", 0)?;
    let new_keys = split_heads(&n.like(1, &input)?, kv_heads)?;
    let new_values = split_heads(&n.floats(2)?, kv_heads)?;
    let keys = with_past(n.optional_like(4, &new_keys)?, new_keys.clone())?;
    let values = with_past(n.optional_like(5, &new_values)?, new_values)?;
    let length = queries.shape[2];
    let total = keys.shape[2];
    let is_causal = n.flag("is_causal", false)?;
    let left = n.int("left_window_size", -1)?;
    let right = n.int("right_window_size", -1)?;
    // The softmax is always computed in at least 32 bits.
    n.ignore(&["softmax_precision"]);

    let raw = scores(&queries, &keys, n.optional_float("scale")?)?;
    let capped = soft_capped(&raw, n.float("softcap", 0.0)?);
    let mut biased = capped.clone();
    let masked = b.float(raw.element, f64::NEG_INFINITY);
    if let Some(mask) = n.optional(3)? {
        mask.require_rank_at_least(1)?;
        let bias = if mask.element == Element::Bool {
            mask.map(raw.element, |attends| attends.select(masked.like(0), masked))
        } else {
            mask.cast(raw.element)
        };
        // From opset 24 on, the keys beyond the end of a short mask are masked out.
        let none = vec![b.index(0); mask.rank()];
        let mut after = vec![b.index(0); mask.rank()];
        if n.opset >= 24 {
            after[mask.rank() - 1] = (total - mask.shape[mask.rank() - 1]).max(0);
        }
        let bias = bias.pad(&none, &after, &b.fill(&[], masked)).broadcastable_to(&raw.shape)?;
        biased = b.map(raw.element, [&biased, &bias], |[score, bias]| score + bias)?;
    }
    let valid_lengths = n
        .optional(6)?
        .map(|_| indexing::sequence_lengths(n, 6, queries.shape[0], total))
        .transpose()?;
    let biased = b.map_indexed(raw.element, [&biased], |index, [score]| {
        let valid = valid_lengths.as_ref().map(|lengths| lengths.at(&index[..1]));
        let key = index[3];
        let position = index[2] + valid.map_or(total - new_keys.shape[2], |valid| valid - length);
        let limits = [
            valid.map(|valid| key.lt(valid)),
            is_causal.then(|| key.le(position)),
            (left >= 0).then(|| (position - key).le(total.min(left))),
            (right >= 0).then(|| (key - position).le((total + length).min(right))),
        ];
        b.all(limits.into_iter().flatten()).select(score, masked)
    })?;
    let [result, weights] = attend(&biased, &values)?;
    let stages = [raw, capped, biased, weights];
    let stage =
        usize::try_from(n.int("qk_matmul_output_mode", 0)?).ok().and_then(|mode| stages.get(mode));
    let stage =
        stage.ok_or_else(|| error!(InvalidData, "qk_matmul_output_mode must be from 0 to 3"))?;
    Ok(vec![merge_heads(&result, &input)?, keys, values, stage.cast(input.element)])
}

/// Applies a rotary embedding to `x`, which is `[batch, heads, sequence, size]`. `angles` holds the
/// cosines and the sines as `[batch, sequence, pairs]`. The first `rotated` features of each head
/// are rotated, or as many as `angles` covers if `rotated` is 0.
pub fn rotate<'a>(
    x: &Tensor<'a>,
    angles: &[Tensor<'a>; 2],
    rotated: i64,
    is_interleaved: bool,
) -> Result<Tensor<'a>> {
    let b = x.b;
    let [batch, _, length, size] = x.dimensions()?;
    let pairs = if rotated > 0 { b.index(rotated / 2) } else { angles[0].dimensions::<3>()?[2] };
    b.require((pairs * 2).le(size) & pairs.gt(0), "the rotated dimensions do not fit a head")?;
    let shape = [batch, length, pairs];
    let [cos, sin] = angles
        .each_ref()
        .map(|table| table.require_broadcast_to(&shape).map(|()| table.broadcast(&shape)));
    let cos = cos?;
    let sin = sin?;
    b.map_indexed(x.element, [x], |index, [value]| {
        let feature = index[3].min(pairs * 2 - 1);
        let (pair, is_first) = if is_interleaved {
            (feature / 2, (feature % 2).eq(0))
        } else {
            (feature % pairs, feature.lt(pairs))
        };
        let distance = if is_interleaved { b.index(1) } else { pairs };
        let other = x.at_along(index, 3, is_first.select(feature + distance, feature - distance));
        let angle = [index[0], index[2], pair];
        index[3]
            .lt(pairs * 2)
            .select(value * cos.at(&angle) + is_first.select(-other, other) * sin.at(&angle), value)
    })
}

/// Gathers the rows at `positions` from the cosine and sine tables, which are the node's inputs
/// `first_table` and `first_table + 1`. `input` is the input that an error about a position names.
pub fn angles_at<'a>(
    n: &Node<'_, 'a>,
    first_table: usize,
    input: usize,
    positions: Tensor<'a>,
) -> Result<[Tensor<'a>; 2]> {
    let cos = n.floats(first_table)?;
    let sin = n.floats(first_table + 1)?;
    n.b.require_shape(&sin.shape, &cos.dimensions::<2>()?, "sin_cache")?;
    let positions = Indices::check_non_negative(n, input, positions, cos.shape[0])?;
    Ok([take(&cos, 0, &positions)?, take(&sin, 0, &positions)?])
}

pub fn rotary_embedding<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let input = n.floats(0)?;
    let x = split_heads(&input, n.int("num_heads", 0)?)?;
    let angles = match n.optional(3)? {
        Some(positions) => angles_at(n, 1, 3, positions)?,
        None => [n.floats(1)?, n.floats(2)?],
    };
    let rotated = n.int("rotary_embedding_dim", 0)?;
    if rotated == 0 {
        n.b.require_equal(
            angles[0].dimensions::<3>()?[2] * 2,
            x.shape[3],
            "cos_cache does not match the size of a head",
        )?;
    }
    merge_heads(&rotate(&x, &angles, rotated, n.flag("interleaved", false)?)?, &input)
}
