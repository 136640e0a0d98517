//! Random tensors. Each node draws a new tensor on each call, from a stream that the node's seed
//! determines.

use std::f64::consts::TAU;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::*;

/// Returns the SplitMix64 generator's value at a position in its stream.
fn split_mix(position: Scalar<'_>) -> Scalar<'_> {
    let z = position.cast(Element::U64) * 0x9E37_79B9_7F4A_7C15_u64.cast_signed();
    let z = (z ^ z >> 30) * 0xBF58_476D_1CE4_E5B9_u64.cast_signed();
    let z = (z ^ z >> 27) * 0x94D0_49BB_1331_11EB_u64.cast_signed();
    z ^ z >> 31
}

/// Returns a tensor whose elements `value` computes from their index and two independent uniform
/// values in `[0, 1)`.
fn draw<'a>(
    n: &Node<'_, 'a>,
    element: Element,
    shape: &[Scalar<'a>],
    value: impl Fn(&[Scalar<'a>], [Scalar<'a>; 2]) -> Scalar<'a>,
) -> Result<Tensor<'a>> {
    let b = n.b;
    let default_seed = BuildHasherDefault::<DefaultHasher>::new().hash_one(b.subject());
    let seed = if n.operator() == "Dropout" {
        n.optional_int("seed")?.map(|seed| seed as f64)
    } else {
        n.optional_float("seed")?
    };
    let seed = seed.map_or(default_seed, f64::to_bits);
    let call = b.counter((seed >> 2).cast_signed()).cast(Element::I64);
    Ok(b.generate(element, shape, |index| {
        let bits = split_mix(split_mix(call) + b.ravel(index, shape));
        value(
            index,
            [bits >> 40, bits >> 16 & 0xFF_FFFF]
                .map(|bits| bits.cast(Element::I32).cast(Element::F32) / (1 << 24)),
        )
    }))
}

pub fn random<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let (shape, default) = if n.operator().ends_with("Like") {
        n.input(0).map(|x| (x.shape, x.element))?
    } else {
        (n.b.indices(n.required_ints("shape")?), Element::F32)
    };
    n.b.require_valid_shape(&shape)?;
    let element = n.element("dtype")?.unwrap_or(default);
    ensure!(element.is_float(), InvalidData, "the result must have a float type, not {element}");
    if n.operator().starts_with("RandomUniform") {
        let low = n.float("low", 0.0)?;
        let high = n.float("high", 1.0)?;
        return draw(n, element, &shape, |_, [u, _]| u * (high - low) + low);
    }
    let mean = n.float("mean", 0.0)?;
    let scale = n.float("scale", 1.0)?;
    // The Box-Muller transform.
    draw(n, element, &shape, |_, [u, v]| {
        ((-u + 1).ln() * -2).max(0).sqrt() * (v * TAU).cos() * scale + mean
    })
}

pub fn bernoulli<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let x = n.floats(0)?;
    draw(n, n.element("dtype")?.unwrap_or(x.element), &x.shape, |index, [u, _]| u.lt(x.at(index)))
}

pub fn multinomial<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let b = n.b;
    let x = n.floats(0)?;
    let [batch, classes] = x.dimensions()?;
    b.require(classes.gt(0), "there are no classes")?;
    let totals = normalization::softmax(&x, 1)?.scan(1, Combiner::Sum);
    let shape = [batch, b.index(n.positive("sample_size", Some(1))?)];
    draw(n, n.element("dtype")?.unwrap_or(Element::I32), &shape, |index, [u, _]| {
        let threshold = totals.at(&[index[0], classes - 1]) * u;
        b.sum_over(Element::Index, &[classes - 1], |class| {
            totals.at(&[index[0], class[0]]).le(threshold)
        })
    })
}

pub fn dropout<'a>(n: &Node<'_, 'a>) -> Result<Vec<Tensor<'a>>> {
    let b = n.b;
    let x = n.floats(0)?;
    n.ignore(&["ratio", "is_test"]);
    let ratio = n
        .optional(1)?
        .map_or_else(|| Ok(b.fill(&[], b.float(Element::F32, 0.5))), |ratio| ratio.scalar())?;
    let is_training = n.optional(2)?.map(|flag| flag.scalar()).transpose()?;
    let Some(is_training) =
        is_training.filter(|flag| !flag.host_value().is_some_and(|flag| flag.is(0)))
    else {
        n.ignore(&["seed"]);
        let mask =
            b.fill(&x.shape, b.integer(if n.opset < 10 { x.element } else { Element::Bool }, 1));
        return Ok(vec![x, mask]);
    };
    let ratio = b.map(Element::F32, [&is_training, &ratio], |[is_training, ratio]| {
        is_training.ne(0).select(ratio, 0)
    })?;
    let mask = draw(n, Element::Bool, &x.shape, |_, [u, _]| u.ge(ratio.at(&[])))?;
    Ok(vec![
        b.map(x.element, [&x, &mask, &ratio], |[x, is_kept, ratio]| {
            is_kept.select(x / (-ratio + 1), 0)
        })?,
        mask,
    ])
}
