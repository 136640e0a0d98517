//! Attention, and rotary position embeddings.

use super::indexing::{Indices, take};
use super::*;

/// Splits `[batch, sequence, heads * size]` into `[batch, heads, sequence, size]`. A tensor that has
/// four dimensions is in that form already.
pub fn split_heads<'a>(x: &Tensor<'a>, heads: i64) -> Result<Tensor<'a>> {
    if x.rank() == 4 {
        return Ok(x.clone());
    }
    let [batch, length, width] = x.dimensions()?;
    ensure!(heads > 0, InvalidData, "an input with three dimensions needs the count of heads");
    x.b.require((width % heads).eq(0), "the last dimension does not divide into the heads")?;
    Ok(x.reshape(&[batch, length, x.b.index(heads), width / heads]).move_axis(2, 1))
}

/// Returns a result with split heads to the form of the input `like`.
pub fn merge_heads<'a>(x: &Tensor<'a>, like: &Tensor<'a>) -> Result<Tensor<'a>> {
    let ([batch, heads, length, size], x) = (x.dimensions()?, x.cast(like.element));
    Ok(if like.rank() == 4 { x } else { x.move_axis(1, 2).reshape(&[batch, length, heads * size]) })
}

/// Multiplies each head of `x` by the head of `y` that its group shares.
fn grouped_product<'a>(x: &Tensor<'a>, y: &Tensor<'a>) -> Result<Tensor<'a>> {
    let (b, [batch, heads, rows, inner], [y_batch, groups, _, columns]) =
        (x.b, x.dimensions()?, y.dimensions()?);
    b.require_equal(batch, y_batch, "the batch sizes differ")?;
    b.require(
        groups.gt(0) & (heads % groups).eq(0),
        "the query heads do not divide into the key and value heads",
    )?;
    let x = x.reshape(&[batch, groups, heads / groups * rows, inner]);
    Ok(matrix::product(&x, y)?.reshape(&[batch, heads, rows, columns]))
}

/// The scaled products of queries and keys.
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

/// Returns the attention's result and its weights. A query that sees no key gives zeros.
pub fn attend<'a>(scores: &Tensor<'a>, values: &Tensor<'a>) -> Result<[Tensor<'a>; 2]> {
    let (weights, peaks) = (normalization::softmax(scores, 3)?, scores.reduce(&[3], Combiner::Max));
    let weights = scores.b.map(values.element, [&weights, &peaks], |[weight, peak]| {
        peak.ne(f64::NEG_INFINITY).select(weight, 0)
    })?;
    Ok([grouped_product(&weights, values)?, weights])
}

/// Appends new keys or values to the past ones.
pub fn with_past<'a>(past: Option<Tensor<'a>>, new: Tensor<'a>) -> Result<Tensor<'a>> {
    let Some(past) = past else { return Ok(new) };
    past.dimensions::<4>()?;
    new.b.concatenate(&[past, new], 2)
}

pub fn attention<'a>(n: &Node<'_, 'a>) -> Result<Vec<Tensor<'a>>> {
    let (b, input) = (n.b, n.floats(0)?);
    let (queries, kv_heads) =
        (split_heads(&input, n.int("q_num_heads", 0)?)?, n.int("kv_num_heads", 0)?);
    let (new_keys, new_values) =
        (split_heads(&n.like(1, &input)?, kv_heads)?, split_heads(&n.floats(2)?, kv_heads)?);
    let keys = with_past(n.optional_like(4, &new_keys)?, new_keys.clone())?;
    let values = with_past(n.optional_like(5, &new_values)?, new_values)?;
    let (length, total) = (queries.shape[2], keys.shape[2]);
    let (is_causal, left, right) = (
        n.flag("is_causal", false)?,
        n.int("left_window_size", -1)?,
        n.int("right_window_size", -1)?,
    );
    // The softmax is always computed in at least 32 bits.
    n.ignore(&["softmax_precision"]);

    let raw = scores(&queries, &keys, n.optional_float("scale")?)?;
    let capped = soft_capped(&raw, n.float("softcap", 0.0)?);
    let (mut biased, hidden) = (capped.clone(), b.float(raw.element, f64::NEG_INFINITY));
    if let Some(mask) = n.optional(3)? {
        mask.require_rank_at_least(1)?;
        let bias = if mask.element == Element::Bool {
            mask.map(raw.element, |sees| sees.select(hidden.like(0), hidden))
        } else {
            mask.cast(raw.element)
        };
        // From opset 24 on, a mask that is shorter than the keys hides the rest.
        let (none, mut after) = (vec![b.index(0); mask.rank()], vec![b.index(0); mask.rank()]);
        if n.opset >= 24 {
            after[mask.rank() - 1] = (total - mask.shape[mask.rank() - 1]).max(0);
        }
        let bias = bias.pad(&none, &after, &b.fill(&[], hidden)).broadcastable_to(&raw.shape)?;
        biased = b.map(raw.element, [&biased, &bias], |[score, bias]| score + bias)?;
    }
    let valid_lengths = n
        .optional(6)?
        .map(|_| indexing::sequence_lengths(n, 6, queries.shape[0], total))
        .transpose()?;
    let biased = b.map_indexed(raw.element, [&biased], |index, [score]| {
        let valid = valid_lengths.as_ref().map(|lengths| lengths.at(&index[..1]));
        let (key, position) =
            (index[3], index[2] + valid.map_or(total - new_keys.shape[2], |valid| valid - length));
        let limits = [
            valid.map(|valid| key.lt(valid)),
            is_causal.then(|| key.le(position)),
            (left >= 0).then(|| (position - key).le(total.min(left))),
            (right >= 0).then(|| (key - position).le((total + length).min(right))),
        ];
        b.all(limits.into_iter().flatten()).select(score, hidden)
    })?;
    let [result, weights] = attend(&biased, &values)?;
    let stages = [raw, capped, biased, weights];
    let stage =
        usize::try_from(n.int("qk_matmul_output_mode", 0)?).ok().and_then(|mode| stages.get(mode));
    let stage =
        stage.ok_or_else(|| error!(InvalidData, "qk_matmul_output_mode is not from 0 to 3"))?;
    Ok(vec![merge_heads(&result, &input)?, keys, values, stage.cast(input.element)])
}

/// Rotates pairs of the first features of `[batch, heads, sequence, size]` by the angles whose
/// cosines and sines are given as `[batch, sequence, pairs]`.
pub fn rotate<'a>(
    x: &Tensor<'a>,
    angles: &[Tensor<'a>; 2],
    rotated: i64,
    is_interleaved: bool,
) -> Result<Tensor<'a>> {
    let (b, [batch, _, length, size]) = (x.b, x.dimensions()?);
    let pairs = if rotated > 0 { b.index(rotated / 2) } else { angles[0].dimensions::<3>()?[2] };
    b.require((pairs * 2).le(size) & pairs.gt(0), "the rotated dimensions do not fit a head")?;
    let shape = [batch, length, pairs];
    let [cos, sin] = angles
        .each_ref()
        .map(|table| table.require_broadcast_to(&shape).map(|()| table.broadcast(&shape)));
    let (cos, sin) = (cos?, sin?);
    b.map_indexed(x.element, [x], |index, [own]| {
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
            .select(own * cos.at(&angle) + is_first.select(-other, other) * sin.at(&angle), own)
    })
}

/// The rows of the cosine and sine tables, in the inputs from `first_table` on, for some positions.
pub fn angles_at<'a>(
    n: &Node<'_, 'a>,
    first_table: usize,
    input: usize,
    positions: Tensor<'a>,
) -> Result<[Tensor<'a>; 2]> {
    let (cos, sin) = (n.floats(first_table)?, n.floats(first_table + 1)?);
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
