//! Operators that create tensors from a few values.

use super::*;
use crate::mlir::ConstantData;

pub fn constant<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let b = n.b;
    let forms = [
        n.tensor("value")?,
        n.optional_int("value_int")?
            .map(|value| b.fill(&[], b.integer(Element::I64, value.into()))),
        n.optional_float("value_float")?.map(|value| b.fill(&[], b.float(Element::F32, value))),
        n.ints("value_ints")?.map(|values| b.vector(Element::I64, &b.indices(values))),
        n.float_list("value_floats")?.map(|values| float_vector(b, values)),
    ];
    forms
        .into_iter()
        .flatten()
        .next()
        .ok_or_else(|| error!(Unsupported, "strings and sparse tensors are not supported"))
}

pub fn float_vector<'a>(b: &'a Builder, values: &[f32]) -> Tensor<'a> {
    let bytes = values.iter().flat_map(|value| value.to_le_bytes()).collect();
    b.constant(Element::F32, &[values.len() as i64], ConstantData::new(bytes, size_of::<f32>()))
}

pub fn constant_of_shape<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let b = n.b;
    let shape = n.input(0)?.read()?;
    b.require_valid_shape(&shape)?;
    let value = n.tensor("value")?.unwrap_or_else(|| b.fill(&[], b.zero(Element::F32)));
    Ok(value.scalar()?.broadcast(&shape))
}

pub fn range<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let b = n.b;
    let start = n.numbers(0)?.scalar()?;
    let limit = n.like(1, &start)?.scalar()?;
    let step = n.like(2, &start)?.scalar()?;
    // The values are always computed in at least 32 bits.
    n.ignore(&["stash_type"]);
    let message = "the step is 0";
    let length = if start.element.is_float() {
        b.check_all(&step, |step| step.ne(0), message)?;
        let length = b.map(Element::I64, [&start, &limit, &step], |[start, limit, step]| {
            let distance = limit - start;
            let wide = if b.has_float64 { Element::F64 } else { distance.element };
            step.eq(0).select(b.zero(wide), (distance.cast(wide) / step).ceil())
        });
        length?.read_one()?.max(0)
    } else {
        let start = start.read_one()?;
        let limit = limit.read_one()?;
        let step = step.read_one()?;
        b.require(step.ne(0), message)?;
        // These bounds keep the arithmetic from overflowing.
        const FAR: i64 = 1 << 61;
        b.require(
            b.all([start, limit].map(|end| end.gt(-FAR) & end.lt(FAR))),
            "an end of the range is beyond 2^61",
        )?;
        step.gt(0)
            .select(limit - start, start - limit)
            .max(0)
            .div_ceil(step.clamp(-2 * FAR, 2 * FAR).abs())
    };
    b.require_valid_shape(&[length])?;
    Ok(b.generate(start.element, &[length], |index| start.at(&[]) + step.at(&[]) * index[0]))
}

pub fn eye_like<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let x = n.input(0)?;
    let diagonal = n.int("k", 0)?;
    let element = n.element("dtype")?.unwrap_or(x.element);
    Ok(n.b.generate(element, &x.dimensions::<2>()?, |index| {
        (index[1] - index[0]).cast(Element::I64).eq(diagonal)
    }))
}

pub fn one_hot<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let b = n.b;
    let indices = n.numbers(0)?;
    let values = n.input(2)?;
    let axis = n.axis(-1, indices.rank() + 1)?;
    let depth = n.numbers(1)?.cast(Element::I64).read_one()?;
    b.require_shape(&values.shape, &[b.index(2)], "values")?;
    b.require(depth.gt(0), "the depth is not positive")?;
    let indices = indices.unsqueeze(axis);
    let shape = indices.shape_with(axis, depth);
    b.require_valid_shape(&shape)?;
    b.map_indexed(values.element, [&indices.broadcast(&shape)], |index, [hot]| {
        let hot = hot.cast(Element::I64);
        let is_on = hot.lt(0).select(hot + depth, hot).eq(index[axis]);
        is_on.select(values.at(&[b.index(1)]), values.at(&[b.index(0)]))
    })
}
