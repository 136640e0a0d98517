//! Layer normalizations of a sum: of a residual connection, or of embeddings.

use super::indexing::{Indices, take};
use super::normalization::{Moments, affine};
use super::qlinear::dequantized_by;
use super::*;

pub fn skip<'a>(n: &Node<'_, 'a>) -> Result<Vec<Tensor<'a>>> {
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

/// The positions of the inputs that both embedding operators have.
const WORDS: usize = 2;
const POSITIONS: usize = 3;
const SEGMENTS: usize = 4;
const GAMMA: usize = 5;
const BETA: usize = 6;

pub fn embed<'a>(n: &Node<'_, 'a>) -> Result<Vec<Tensor<'a>>> {
    let b = n.b;
    let is_quantized = n.operator() == "QEmbedLayerNormalization";
    let [batch, length] = n.input(0)?.dimensions()?;
    let [_, width] = n.input(WORDS)?.dimensions()?;
    // Only the rows that are used get dequantized, so `part` is an excerpt of input `input`.
    let as_floats = |part: Tensor<'a>, input: usize| {
        if is_quantized {
            dequantized_by(n, &part, [input + 6, input + 11])
        } else {
            n.floats(input).map(|_| part)
        }
    };
    let table = |input: usize| {
        let table = n.input(input)?;
        let [_, own_width] = table.dimensions()?;
        b.require_equal(own_width, width, "the embeddings differ in width").map(|()| table)
    };
    let look_up = |input: usize, ids: usize| {
        let table = table(input)?;
        let ids = Indices::check_non_negative(n, ids, n.input(ids)?, table.shape[0])?;
        as_floats(take(&table, 0, &ids)?, input)
    };

    let words = look_up(WORDS, 0)?;
    let position_ids = if is_quantized { None } else { n.optional(8)? };
    let positions = if let Some(ids) = position_ids {
        b.require_equal(ids.dimensions::<2>()?[1], length, "position_ids has the wrong length")?;
        look_up(POSITIONS, 8)?
    } else {
        let table = table(POSITIONS)?;
        b.require(length.le(table.shape[0]), "the input is longer than position_embedding")?;
        as_floats(table.slice_along(0, b.index(0), length), POSITIONS)?
    };
    let mut sum = with_optional_bias(&words, Some(positions))?;
    if let Some(ids) = n.optional(1)? {
        b.require_shape(&ids.shape, &[batch, length], "segment_ids")?;
        sum = with_optional_bias(&sum, Some(look_up(SEGMENTS, 1)?))?;
    }
    let vector = |input: usize, name| {
        let vector = n.input(input)?;
        b.require_shape(&vector.shape, &[width], name)?;
        as_floats(vector, input)
    };
    let normalized = Moments::of(&sum, &[2], true)?.normalized(n.float("epsilon", 1e-12)?)?;
    let result =
        affine(&normalized, &vector(GAMMA, "gamma")?, Some(&vector(BETA, "beta")?), words.element)?;

    // The attribute only says whether the model uses the second output.
    n.ignore(&["mask_index_type"]);
    let token_counts = if let Some(mask) = n.optional(7)? {
        b.require_shape(&mask.shape, &[batch, length], "mask")?;
        mask.map(Element::I32, |flag| flag.eq(1)).reduce(&[1], Combiner::Sum).reshape(&[batch])
    } else {
        b.fill(&[batch], b.zero(Element::I32))
    };
    Ok(vec![result, token_counts, sum.cast(words.element)])
}
