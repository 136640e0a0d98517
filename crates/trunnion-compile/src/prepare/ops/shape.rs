//! Operators that read or change a tensor's shape.

use super::axes::{Axes, resolve_axes};
use super::*;

pub fn shape<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let x = n.input(0)?;
    let rank = x.rank() as i64;
    let position = |axis: i64| (if axis < 0 { axis + rank } else { axis }).clamp(0, rank) as usize;
    let start = position(n.int("start", 0)?);
    let end = position(n.int("end", rank)?);
    Ok(n.b.vector(Element::I64, &x.shape[start..end.max(start)]))
}

pub fn reshape<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let b = n.b;
    let x = n.input(0)?;
    let mut shape = n.required_list("shape", 1)?;
    let allows_zero = n.flag("allowzero", false)?;
    for (axis, size) in shape.iter_mut().enumerate().filter(|_| !allows_zero) {
        match x.shape.get(axis) {
            Some(&input_size) if input_size.same(*size) => {}
            // A size that the exporter computes is meant literally. Supporting a 0 that copies the
            // input's dimension would hide from later operators which dimensions are equal.
            Some(&input_size) if size.known().is_none() && size.ge(0).is_true() => {
                b.require(
                    size.ne(0) | input_size.eq(0),
                    "a computed size is 0, which is ambiguous without allowzero",
                )?;
            }
            Some(&input_size) => *size = size.eq(0).select(input_size, *size),
            None => b.require(size.ne(0), "a size of 0 has no dimension to copy")?,
        }
    }
    let inferred_count = shape.iter().fold(b.index(0), |count, size| count + size.eq(-1));
    b.require(inferred_count.le(1), "the shape has more than one -1")?;
    let given: Vec<_> = shape.iter().map(|size| size.eq(-1).select(b.index(1), *size)).collect();
    b.require_valid_shape(&given)?;
    let given_size = b.product(&given);
    let inferred = x.size() / b.product(&given);
    // If the quotient's dynamic factors cancel, it is correct for an empty tensor too, and needs no
    // check.
    if !(inferred * given_size).same(x.size()) || given_size.is(0) {
        b.require(
            given_size.ne(0) | inferred_count.eq(0),
            "a size of -1 is ambiguous when another size is 0",
        )?;
    }
    let shape: Vec<_> = shape.iter().map(|size| size.eq(-1).select(inferred, *size)).collect();
    let message = format!("the size of {} does not fit the new shape", n.describe_input(0));
    b.require_equal(b.product(&shape), x.size(), message)?;
    Ok(x.reshape(&shape))
}

pub fn flatten<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let x = n.input(0)?;
    let axis = n.int("axis", 1)?;
    let axis = if axis == x.rank() as i64 { x.rank() } else { resolve_axis(axis, x.rank())? };
    Ok(x.reshape(&[n.b.product(&x.shape[..axis]), n.b.product(&x.shape[axis..])]))
}

pub fn squeeze<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let b = n.b;
    let x = n.input(0)?;
    let Some(axes) = n.list("axes", 1)?.filter(|axes| !axes.is_empty()) else {
        let kept: Vec<_> = x.shape.iter().copied().filter(|size| !size.is(1)).collect();
        let message = "a dynamic dimension is 1, which would change the result's rank; \
                       list the axes to remove";
        b.require(b.all(kept.iter().map(|size| size.ne(1))), message)?;
        return Ok(x.reshape(&kept));
    };
    let axes = Axes::new(b, &axes, x.rank())?;
    for (axis, &size) in x.shape.iter().enumerate() {
        b.require_equal(
            axes.contains(axis).select(size, 1),
            b.index(1),
            format_args!("dimension {axis} is not 1"),
        )?;
    }
    Ok(x.reshape(&axes.remove_from(&x.shape)))
}

pub fn unsqueeze<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let x = n.input(0)?;
    let axes = n.required_list("axes", 1)?;
    Ok(x.reshape(&Axes::new(n.b, &axes, x.rank() + axes.len())?.insert_into(&x.shape)))
}

pub fn transpose<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let x = n.input(0)?;
    let order = match n.ints("perm")? {
        Some(order) => resolve_axes(n.b, order, x.rank())?,
        None => (0..x.rank()).rev().collect(),
    };
    ensure!(
        order.len() == x.rank(),
        InvalidData,
        "perm has {} axes for {} dimensions",
        order.len(),
        x.rank()
    );
    Ok(x.transpose(&order))
}

pub fn expand<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let x = n.input(0)?;
    let sizes = n.input(1)?.read()?;
    n.b.require_valid_shape(&sizes)?;
    let shape = n.b.broadcast_shapes(&[&x.shape, &sizes])?;
    Ok(x.broadcast(&shape))
}

pub fn tile<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let b = n.b;
    let x = n.input(0)?;
    let repeats = n.input(1)?.read()?;
    ensure!(
        repeats.len() == x.rank(),
        InvalidData,
        "{} repeats are given for {} dimensions",
        repeats.len(),
        x.rank()
    );
    b.require_valid_shape(&[&repeats[..], &x.shape].concat())?;
    let shape: Vec<_> = repeats.iter().zip(&x.shape).map(|(&count, &size)| count * size).collect();
    Ok(x.tile(&repeats, &shape))
}

/// Returns the block size, and whether the channel is the outermost part of the depth (mode `CRD`).
fn block_attributes<'a>(n: &Node<'_, 'a>) -> Result<(Scalar<'a>, bool)> {
    Ok((n.b.index(n.positive("blocksize", None)?), n.choice("mode", &["DCR", "CRD"])? == "CRD"))
}

pub fn depth_to_space<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let x = n.input(0)?;
    let (block, is_channel_first) = block_attributes(n)?;
    let [batch, depth, height, width] = x.dimensions()?;
    n.b.require(
        (depth % (block * block)).eq(0),
        "the depth is not a multiple of the block's area",
    )?;
    let channels = depth / (block * block);
    let blocks = if is_channel_first {
        x.reshape(&[batch, channels, block, block, height, width]).transpose(&[0, 1, 4, 2, 5, 3])
    } else {
        x.reshape(&[batch, block, block, channels, height, width]).transpose(&[0, 3, 4, 1, 5, 2])
    };
    Ok(blocks.reshape(&[batch, channels, height * block, width * block]))
}

pub fn space_to_depth<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let x = n.input(0)?;
    let (block, is_channel_first) = block_attributes(n)?;
    let [batch, channels, height, width] = x.dimensions()?;
    n.b.require(
        (height % block).eq(0) & (width % block).eq(0),
        "the height or width is not a multiple of the block size",
    )?;
    let rows = height / block;
    let columns = width / block;
    let order = if is_channel_first { [0, 1, 3, 5, 2, 4] } else { [0, 3, 5, 1, 2, 4] };
    let blocks = x.reshape(&[batch, channels, rows, block, columns, block]).transpose(&order);
    Ok(blocks.reshape(&[batch, channels * block * block, rows, columns]))
}
