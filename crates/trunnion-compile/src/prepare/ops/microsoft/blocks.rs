//! Weights of a few bits, with a scale and a zero point for each block of values.

use super::matrix::{product, transposed_if};
use super::*;

/// Loads a value of `bits` bits from bytes that are packed along the last axis, lowest bits first.
fn unpacked<'a>(bytes: &Tensor<'a>, index: &[Scalar<'a>], bits: i64) -> Scalar<'a> {
    let last = index.len() - 1;
    let per_byte = 8 / bits;
    bytes.at_along(index, last, index[last] / per_byte) >> (index[last] % per_byte * bits)
        & ((1 << bits) - 1)
}

pub fn matmul<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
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
            Some(given) if given.element == Element::U8 => unpacked(given, &[column, block], bits),
            Some(given) => given.at(&[column, block]),
            None => b.index(1 << (bits - 1)),
        };
        (unpacked(&packed, index, bits).cast(Element::F32) - zero_point)
            * scales.at(&[column, block])
    });
    Ok(with_optional_bias(&product(&x, &transposed_if(weights, true))?, n.optional(5)?)?
        .cast(x.element))
}

pub fn gather<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let b = n.b;
    let data = n.typed(0, |e| e == Element::U8 || e.is_integer() && e.bits() == 4)?;
    let indices = n.typed(1, |e| matches!(e, Element::I32 | Element::I64))?;
    let scales = n.floats(2)?;
    let zero_points = n.optional_like(3, &data)?;
    let axis = resolve_axis(n.int("gather_axis", 0)?, data.rank())?;
    let block_axis = resolve_axis(n.int("quantize_axis", 1)?, data.rank())?;
    let block_size = n.positive("block_size", Some(128))?;
    let bits = n.int("bits", 4)?;
    let is_packed = data.element == Element::U8;
    ensure!(
        bits == 4 || is_packed && matches!(bits, 2 | 8),
        Unsupported,
        "values of {bits} bits in {} are not supported",
        data.element
    );
    ensure!(
        !is_packed || axis == 0 && block_axis > 0 && block_axis == data.rank() - 1,
        Unsupported,
        "bytes must be gathered along the first axis, and quantized along the last"
    );
    let per_element = if is_packed { 8 / bits } else { 1 };
    let table = data.shape_with(block_axis, data.shape[block_axis] * per_element);
    let blocks = table[block_axis].div_ceil(block_size);
    b.require_shape(&scales.shape, &data.shape_with(block_axis, blocks), "scales")?;
    if let Some(given) = &zero_points {
        let expected = data.shape_with(block_axis, blocks.div_ceil(per_element));
        b.require_shape(&given.shape, &expected, "zero_points")?;
    }
    let load = |x: &Tensor<'a>, index: &[Scalar<'a>]| {
        if is_packed { unpacked(x, index, bits) } else { x.at(index) }.cast(Element::F32)
    };
    let default_zero = b.integer(Element::F32, if is_packed { 1 << (bits - 1) } else { 0 });
    let rows = table[axis];
    let shape = [&table[..axis], &indices.shape, &table[axis + 1..]].concat();
    b.require_valid_shape(&shape)?;
    b.require(rows.gt(0) | indices.size().eq(0), "the data is empty")?;
    Ok(b.generate(scales.element, &shape, |index| {
        let (outer, rest) = index.split_at(axis);
        let (chooser, inner) = rest.split_at(indices.rank());
        let given = indices.at(chooser).cast(Element::I64);
        let row = given.lt(0).select(given + rows, given);
        let source = [outer, &[row.clamp(0, rows - 1).to_index()], inner].concat();
        let mut block = source.clone();
        block[block_axis] = source[block_axis] / block_size;
        let zero_point = zero_points.as_ref().map_or(default_zero, |given| load(given, &block));
        // Unlike `Gather`, this operator defines the result for an index that is out of range.
        (row.ge(0) & row.lt(rows))
            .select((load(&data, &source) - zero_point) * scales.at(&block), 0)
    }))
}
