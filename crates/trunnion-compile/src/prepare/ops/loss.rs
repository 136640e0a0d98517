//! Classification losses.

use super::indexing::Indices;
use super::*;

pub fn negative_log_likelihood<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let x = n.floats(0)?;
    Ok(loss(n, &x)?.cast(x.element))
}

pub fn cross_entropy<'a>(n: &Node<'_, 'a>) -> Result<Vec<Tensor<'a>>> {
    let x = n.floats(0)?;
    x.require_rank_at_least(2)?;
    let logarithms = normalization::log_softmax(&x, 1)?;
    Ok(vec![loss(n, &logarithms)?.cast(x.element), logarithms.cast(x.element)])
}

/// Computes the loss from log-probabilities, with the node's labels and class weights.
fn loss<'a>(n: &Node<'_, 'a>, logarithms: &Tensor<'a>) -> Result<Tensor<'a>> {
    let b = n.b;
    let labels = n.typed(1, Element::is_integer)?;
    let element = logarithms.element.widened();
    logarithms.require_rank_at_least(2)?;
    let classes = logarithms.shape[1];
    let ignored = n.optional_int("ignore_index")?;
    b.require_shape(
        &labels.shape,
        &[&logarithms.shape[..1], &logarithms.shape[2..]].concat(),
        "the labels",
    )?;
    let class_weights = n.optional(2)?.unwrap_or_else(|| b.fill(&[classes], b.integer(element, 1)));
    b.require_shape(&class_weights.shape, &[classes], "the weights")?;
    let is_counted = |label: Scalar<'a>| {
        ignored.map_or(b.boolean(true), |ignored| label.cast(Element::I64).ne(ignored))
    };
    let targets = labels.map(labels.element, |label| is_counted(label).select(label, 0));
    let targets = Indices::check_non_negative(n, 1, targets, classes)?;

    let weights = b.map_indexed(element, [&labels], |index, [label]| {
        is_counted(label).select(class_weights.at(&[targets.at(index)]), 0)
    })?;
    let losses = b.map_indexed(element, [&labels, &weights], |index, [label, weight]| {
        is_counted(label).select(
            -logarithms.at(&[&index[..1], &[targets.at(index)], &index[1..]].concat()) * weight,
            0,
        )
    })?;
    match n.choice("reduction", &["mean", "sum", "none"])? {
        "mean" => b.map(
            element,
            [&losses.reduce_all(Combiner::Sum), &weights.reduce_all(Combiner::Sum)],
            |[loss, weight]| loss / weight,
        ),
        "sum" => Ok(losses.reduce_all(Combiner::Sum)),
        _ => Ok(losses),
    }
}
