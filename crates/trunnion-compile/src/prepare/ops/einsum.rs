//! `Einsum`, as a chain of matrix products.

use std::collections::BTreeMap;

use super::*;

/// A letter, or one of the dimensions that `...` stands for, counted from the end.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    Ellipsis(std::cmp::Reverse<usize>),
    Letter(char),
}

/// A tensor with a label for each axis.
struct Term<'a> {
    tensor: Tensor<'a>,
    labels: Vec<Label>,
}

pub fn einsum<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let equation = n.text("equation")?.unwrap_or_default().replace(' ', "");
    let (sources, target) =
        equation.split_once("->").map_or((&*equation, None), |(l, r)| (l, Some(r)));
    let element = n.numbers(0)?.element;
    let inputs = n.variadic()?;
    ensure!(
        sources.split(',').count() == inputs.len(),
        InvalidData,
        "the equation {equation:?} does not have a term for each input"
    );
    let (mut terms, mut counts, mut sizes) =
        (Vec::new(), BTreeMap::<Label, usize>::new(), BTreeMap::new());
    for (text, tensor) in sources.split(',').zip(inputs) {
        let labels = parse(text, tensor.rank().saturating_sub(text.replace("...", "").len()))?;
        ensure!(
            labels.len() == tensor.rank(),
            InvalidData,
            "the term {text:?} does not fit {} dimensions",
            tensor.rank()
        );
        for (&label, &size) in labels.iter().zip(&tensor.shape) {
            *counts.entry(label).or_default() += 1;
            let common = sizes.entry(label).or_insert(size);
            *common = n.b.broadcast_shapes(&[&[*common], &[size]])?[0];
        }
        terms.push(Term { tensor, labels }.diagonal()?);
    }
    let is_ellipsis = |label: &Label| matches!(label, Label::Ellipsis(_));
    let output = match target {
        Some(text) => parse(text, counts.keys().filter(|label| is_ellipsis(label)).count())?,
        None => counts
            .iter()
            .filter(|(label, count)| is_ellipsis(label) || **count == 1)
            .map(|(&label, _)| label)
            .collect(),
    };
    let is_valid = output
        .iter()
        .enumerate()
        .all(|(at, label)| counts.contains_key(label) && !output[..at].contains(label));
    ensure!(
        is_valid,
        InvalidData,
        "the equation {equation:?} has an unknown or repeated label in its result"
    );

    for term in &mut terms {
        term.tensor = term
            .tensor
            .widened()
            .broadcast(&term.labels.iter().map(|label| sizes[label]).collect::<Vec<_>>());
    }
    let mut result = terms.remove(0);
    while !terms.is_empty() {
        let next = terms.remove(0);
        let needed: Vec<_> =
            terms.iter().flat_map(|term| &term.labels).chain(&output).copied().collect();
        result = result.contract(next, &needed)?;
    }
    Ok(result.sum_except(&output).arranged(&output).cast(element))
}

/// Parses the labels of a term whose `...` stands for `ellipsis_rank` dimensions.
fn parse(text: &str, ellipsis_rank: usize) -> Result<Vec<Label>> {
    let (before, after, ellipsis_rank) = text
        .split_once("...")
        .map_or((text, "", 0), |(before, after)| (before, after, ellipsis_rank));
    ensure!(
        [before, after].concat().chars().all(|c| c.is_ascii_alphabetic()),
        InvalidData,
        "the term {text:?} is not valid"
    );
    let ellipsis =
        (0..ellipsis_rank).rev().map(|position| Label::Ellipsis(std::cmp::Reverse(position)));
    Ok(before
        .chars()
        .map(Label::Letter)
        .chain(ellipsis)
        .chain(after.chars().map(Label::Letter))
        .collect())
}

impl<'a> Term<'a> {
    fn axis(&self, label: &Label) -> Option<usize> {
        self.labels.iter().position(|own| own == label)
    }

    fn sizes(&self, labels: &[Label]) -> Vec<Scalar<'a>> {
        labels.iter().filter_map(|label| Some(self.tensor.shape[self.axis(label)?])).collect()
    }

    fn labels_where(&self, is_kept: impl Fn(&Label) -> bool) -> Vec<Label> {
        self.labels.iter().copied().filter(is_kept).collect()
    }

    /// Keeps the elements whose indices agree where a label is repeated.
    fn diagonal(self) -> Result<Self> {
        let firsts =
            self.labels.iter().enumerate().filter(|(axis, label)| self.axis(label) == Some(*axis));
        let labels: Vec<_> = firsts.map(|(_, &label)| label).collect();
        if labels.len() == self.labels.len() {
            return Ok(self);
        }
        let x = &self.tensor;
        x.b.require_shape(&x.shape, &self.sizes(&self.labels), "an operand with a repeated label")?;
        let tensor = x.b.generate(x.element, &self.sizes(&labels), |index| {
            let position =
                |label| labels.iter().position(|own| own == label).map(|axis| index[axis]);
            x.at(&self.labels.iter().filter_map(position).collect::<Vec<_>>())
        });
        Ok(Self { tensor, labels })
    }

    fn sum_except(self, needed: &[Label]) -> Self {
        let summed: Vec<_> =
            (0..self.labels.len()).filter(|&axis| !needed.contains(&self.labels[axis])).collect();
        let labels = self.labels_where(|label| needed.contains(label));
        let tensor = self.tensor.reduce(&summed, Combiner::Sum).reshape(&self.sizes(&labels));
        Self { tensor, labels }
    }

    fn arranged(&self, labels: &[Label]) -> Tensor<'a> {
        self.tensor
            .transpose(&labels.iter().filter_map(|label| self.axis(label)).collect::<Vec<_>>())
    }

    /// Multiplies two terms, and sums over the labels that are not `needed` later.
    fn contract(self, other: Self, needed: &[Label]) -> Result<Self> {
        let left = self.sum_except(&[needed, &other.labels].concat());
        let right = other.sum_except(&[needed, &left.labels].concat());
        let batch =
            left.labels_where(|label| right.labels.contains(label) && needed.contains(label));
        let inner =
            left.labels_where(|label| right.labels.contains(label) && !needed.contains(label));
        let rows = left.labels_where(|label| !right.labels.contains(label));
        let columns = right.labels_where(|label| !left.labels.contains(label));
        let matrices = |term: &Self, groups: [&[Label]; 3]| {
            term.arranged(&groups.concat())
                .reshape(&groups.map(|group| term.tensor.b.product(&term.sizes(group))))
        };
        let product = matrix::product(
            &matrices(&left, [&batch, &rows, &inner]),
            &matrices(&right, [&batch, &inner, &columns]),
        )?;
        let shape = [left.sizes(&batch), left.sizes(&rows), right.sizes(&columns)].concat();
        Ok(Self { tensor: product.reshape(&shape), labels: [batch, rows, columns].concat() })
    }
}
