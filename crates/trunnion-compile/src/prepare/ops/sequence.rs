//! Sequences and optional values inside a graph. Sequence lengths and positions must be constants.

use super::*;

/// The maximum number of tensors that `SplitToSequence` produces.
const MAX_LENGTH: i64 = 4096;

pub fn pass_through<'a>(n: &Node<'_, 'a>) -> Result<Vec<Value<'a>>> {
    n.ignore(&["type"]);
    Ok(vec![n.value(0)])
}

fn input<'a>(n: &Node<'_, 'a>) -> Result<Vec<Tensor<'a>>> {
    match n.value(0) {
        Value::Sequence(tensors) => Ok(tensors),
        _ => Err(error!(InvalidData, "input 0 is not a sequence")),
    }
}

/// Returns the position in input `index`, or `default` if that input is absent. A negative position
/// counts back from `length`, and the result must be below `limit`.
fn position(
    n: &Node<'_, '_>,
    index: usize,
    length: usize,
    default: i64,
    limit: usize,
) -> Result<usize> {
    let given = n.optional(index)?.map(|position| position.read_one()).transpose()?;
    let given = given
        .map_or(Some(default), Scalar::known)
        .ok_or_else(|| error!(Unsupported, "the position must be a constant"))?;
    let position = if given < 0 { given + length as i64 } else { given };
    ensure!(
        (0..limit as i64).contains(&position),
        InvalidData,
        "position {given} is outside a sequence of {length} tensors"
    );
    Ok(position as usize)
}

pub fn make<'a>(n: &Node<'_, 'a>) -> Result<Vec<Tensor<'a>>> {
    match n.operator() {
        "SequenceConstruct" => n.variadic(),
        "SequenceEmpty" => n.element("dtype").map(|_| Vec::new()),
        "SequenceErase" => {
            let mut tensors = input(n)?;
            tensors.remove(position(n, 1, tensors.len(), -1, tensors.len())?);
            Ok(tensors)
        }
        "SequenceInsert" => {
            let mut tensors = input(n)?;
            let tensor = tensors.first().map_or_else(|| n.input(1), |first| n.like(1, first))?;
            tensors.insert(
                position(n, 2, tensors.len(), tensors.len() as i64, tensors.len() + 1)?,
                tensor,
            );
            Ok(tensors)
        }
        _ => split(n),
    }
}

fn split<'a>(n: &Node<'_, 'a>) -> Result<Vec<Tensor<'a>>> {
    let b = n.b;
    let x = n.input(0)?;
    let sizes = n.optional(1)?;
    let axis = n.axis(0, x.rank())?;
    let keeps_axis = n.flag("keepdims", true)? || sizes.is_some();
    if let Some(sizes) = sizes.as_ref().filter(|sizes| sizes.rank() > 0) {
        return slicing::split_into(&x, axis, &sizes.read()?);
    }
    let size = sizes.map_or(Ok(b.index(1)), |size| size.read_one())?;
    let total = x.shape[axis];
    b.require(size.gt(0), "the size of the parts is not positive")?;
    let size = size.min(total.max(1));
    let count = total.div_ceil(size).known().filter(|&count| count <= MAX_LENGTH);
    let count = count.ok_or_else(|| {
        error!(Unsupported, "the number of parts must be a constant of at most {MAX_LENGTH}")
    })?;
    let parts = slicing::split_into(
        &x,
        axis,
        &(0..count).map(|part| size.min(total - size * part)).collect::<Vec<_>>(),
    )?;
    Ok(parts
        .into_iter()
        .map(|part| if keeps_axis { part } else { part.index_along(axis, b.index(0)) })
        .collect())
}

pub fn at<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let mut tensors = input(n)?;
    Ok(tensors.swap_remove(position(n, 1, tensors.len(), 0, tensors.len())?))
}

pub fn length<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    Ok(n.b.fill(&[], n.b.integer(Element::I64, input(n)?.len() as i128)))
}

pub fn concat<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let tensors = input(n)?;
    let stacks = n.flag("new_axis", false)?;
    let rank = tensors.first().ok_or_else(|| error!(InvalidData, "the sequence is empty"))?.rank();
    ensure!(
        tensors.iter().all(|tensor| tensor.rank() == rank),
        InvalidData,
        "the tensors differ in rank"
    );
    let axis = resolve_axis(n.required_int("axis")?, rank + usize::from(stacks))?;
    n.b.concatenate(
        &tensors
            .into_iter()
            .map(|x| if stacks { x.unsqueeze(axis) } else { x })
            .collect::<Vec<_>>(),
        axis,
    )
}
