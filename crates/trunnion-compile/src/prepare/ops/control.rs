//! `If`, `Loop` and `Scan`.

use std::cell::Cell;

use super::window::per_axis;
use super::*;
use crate::ErrorKind;

/// Each iteration of an unrolled loop adds to the time that compiling takes.
const MAX_UNROLLED: i64 = 64;

fn tensors(values: Vec<Value<'_>>) -> Result<Vec<Tensor<'_>>> {
    values.into_iter().map(Value::into_tensor).collect()
}

fn run<'a>(n: &Node<'_, 'a>, graph: &'a str, inputs: Vec<Tensor<'a>>) -> Result<Vec<Tensor<'a>>> {
    tensors(n.run(graph, values(inputs))?)
}

fn condition<'a>(tensor: &Tensor<'a>) -> Result<Scalar<'a>> {
    Ok(tensor.read_one()?.ne(0))
}

pub fn branch<'a>(n: &Node<'_, 'a>) -> Result<Vec<Tensor<'a>>> {
    n.ignore(&["then_branch", "else_branch"]);
    let condition = condition(&n.input(0)?)?;
    let run_branch = |holds| run(n, if holds { "then_branch" } else { "else_branch" }, Vec::new());
    let failed = Cell::new(None);
    let outcome =
        n.b.branch(condition, |holds| run_branch(holds).inspect_err(|_| failed.set(Some(holds))));
    match (outcome, failed.get()) {
        // A branch may be invalid for the shapes that it has here, and exist only for other
        // shapes. Taking that branch then fails the call, so only the other one needs code.
        (Err(error), Some(holds)) if error.kind() == ErrorKind::InvalidData => {
            n.b.require(if holds { !condition } else { condition }, error)?;
            run_branch(!holds)
        }
        (outcome, _) => outcome,
    }
}

/// Appends this iteration's scan outputs to the stacks from earlier iterations. `stacks` is empty
/// the first time that [`Builder::repeat`] builds the body.
fn stacked<'a>(
    counter: Scalar<'a>,
    stacks: &[Tensor<'a>],
    values: &[Tensor<'a>],
) -> Result<Vec<Tensor<'a>>> {
    let append = |(index, value): (usize, &Tensor<'a>)| {
        let b = value.b;
        let row = value.unsqueeze(0);
        let Some(stack) = stacks.get(index) else { return Ok(row) };
        let fits = b.all(stack.shape.iter().zip(&row.shape).skip(1).map(|(old, &new)| old.eq(new)));
        b.require(counter.eq(0) | fits, "a scan output changes its shape between iterations")?;
        b.concatenate(&[stack.reshape(&row.shape_with(0, counter)), row], 0)
    };
    values.iter().enumerate().map(append).collect()
}

/// The values that one iteration of a `Loop` passes to the next.
struct Iteration<'a> {
    continues: Scalar<'a>,
    state: Vec<Value<'a>>,
    stacks: Vec<Tensor<'a>>,
}

pub fn repeat<'a>(n: &Node<'_, 'a>) -> Result<Vec<Value<'a>>> {
    let b = n.b;
    let limit = n.optional(0)?.map_or(Ok(b.index(i64::MAX)), |limit| limit.read_one())?;
    let enters = n.optional(1)?.map_or(Ok(b.boolean(true)), |enters| condition(&enters))?;
    let enters = enters & limit.gt(0);
    let initial: Vec<_> = (2..n.input_count()).map(|index| n.value(index)).collect();
    let iterate = |counter: Scalar<'a>, state: Vec<Value<'a>>, stacks: &[Tensor<'a>]| {
        let count = state.len();
        let leading = [b.fill(&[], counter.cast(Element::I64)), b.fill(&[], b.boolean(true))];
        let mut state = n.run("body", values(leading).into_iter().chain(state).collect())?;
        ensure!(state.len() > count, InvalidData, "the body has too few outputs");
        let stacks = stacked(counter, stacks, &tensors(state.split_off(count + 1))?)?;
        let continues = condition(&state.remove(0).into_tensor()?)? & (counter + 1).lt(limit);
        Ok(Iteration { continues, state, stacks })
    };
    if initial.iter().any(|value| matches!(value, Value::Sequence(_))) {
        return unroll(
            b,
            Iteration { continues: enters, state: initial, stacks: Vec::new() },
            iterate,
        );
    }
    let initial = tensors(initial)?;
    let results = b.repeat(enters, &initial, |counter, carried| {
        let (state, stacks) = carried.split_at(initial.len());
        let next = iterate(counter, values(state.to_vec()), stacks)?;
        Ok((next.continues, [tensors(next.state)?, next.stacks].concat()))
    });
    results.map(values)
}

/// Builds each iteration of a loop separately. A sequence needs that, because its length must be
/// known while compiling. PyTorch exports `as_strided` as such a loop over the axes.
fn unroll<'a>(
    b: &'a Builder,
    mut last: Iteration<'a>,
    iterate: impl Fn(Scalar<'a>, Vec<Value<'a>>, &[Tensor<'a>]) -> Result<Iteration<'a>>,
) -> Result<Vec<Value<'a>>> {
    for counter in 0..=MAX_UNROLLED {
        match last.continues.resolved().known() {
            Some(0) => return Ok([last.state, values(last.stacks)].concat()),
            Some(_) => last = iterate(b.index(counter), last.state, &last.stacks)?,
            None => break,
        }
    }
    Err(error!(
        Unsupported,
        "a loop that carries a sequence must have a fixed count of at most {MAX_UNROLLED} \
         iterations"
    ))
}

pub fn scan<'a>(n: &Node<'_, 'a>) -> Result<Vec<Tensor<'a>>> {
    ensure!(n.opset >= 9, Unsupported, "opsets before 9 are not supported for this operator");
    let b = n.b;
    let count = n.positive("num_scan_inputs", None)? as usize;
    let inputs = (0..n.input_count()).map(|index| n.input(index)).collect::<Result<Vec<_>>>()?;
    let state_count = inputs
        .len()
        .checked_sub(count)
        .ok_or_else(|| error!(InvalidData, "num_scan_inputs is too large"))?;
    let (initial, sequences) = inputs.split_at(state_count);
    let axis = |name, index: usize, rank| {
        resolve_axis(n.ints(name)?.and_then(|axes| axes.get(index).copied()).unwrap_or(0), rank)
    };
    let oriented = |x: Tensor<'a>, direction: i64| if direction == 0 { x } else { x.reverse(0) };

    let mut leading = Vec::<Tensor<'a>>::new();
    for (index, (x, direction)) in
        sequences.iter().zip(per_axis(n, "scan_input_directions", count, 0)?).enumerate()
    {
        leading
            .push(oriented(x.move_axis(axis("scan_input_axes", index, x.rank())?, 0), direction));
        b.require_equal(
            leading[index].shape[0],
            leading[0].shape[0],
            "the scanned inputs differ in length",
        )?;
    }
    let length = leading[0].shape[0];
    b.require(length.gt(0), "the scanned inputs are empty")?;
    let mut results = b.repeat(b.boolean(true), initial, |counter, carried| {
        let (state, stacks) = carried.split_at(state_count);
        let elements = leading.iter().map(|sequence| sequence.index_along(0, counter));
        let results = run(n, "body", state.iter().cloned().chain(elements).collect())?;
        ensure!(results.len() >= state_count, InvalidData, "the body has too few outputs");
        let (next, scanned) = results.split_at(state_count);
        Ok(((counter + 1).lt(length), [next, &stacked(counter, stacks, scanned)?].concat()))
    })?;
    let directions = per_axis(n, "scan_output_directions", results.len() - state_count, 0)?;
    n.ignore(&["scan_output_axes"]);
    for (index, stack) in results[state_count..].iter_mut().enumerate() {
        let sized = stack.reshape(&stack.shape_with(0, length));
        *stack = oriented(sized, directions[index])
            .move_axis(0, axis("scan_output_axes", index, stack.rank())?);
    }
    Ok(results)
}
