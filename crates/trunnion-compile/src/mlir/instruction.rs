//! The scalar instructions of a kernel body, in the form that the `generate` stage replays.

use std::collections::HashSet;

use super::builder::{Ssa, joined};
use super::scalar::Source;
use super::statement::TensorRef;
use super::{Element, Scalar};

/// An operation of MLIR's `arith` or `math` dialect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operator {
    /// An operation whose operands and result have one type. A name without a dialect, such as
    /// `addf`, is in `arith`.
    Plain(&'static str),
    /// `cmpf` or `cmpi`, with its predicate.
    Compare(&'static str, &'static str),
    /// A conversion between types, such as `extf`.
    Convert(&'static str),
    Select,
}

impl Operator {
    /// Returns the operation as MLIR. `first_type` is the type of the first operand.
    pub fn text(self, operands: &[String], first_type: &str, result_type: &str) -> String {
        let operands = joined(operands);
        match self {
            Self::Plain(name) if name.contains('.') => format!("{name} {operands} : {result_type}"),
            Self::Plain(name) => format!("arith.{name} {operands} : {result_type}"),
            Self::Compare(name, predicate) => {
                format!("arith.{name} {predicate}, {operands} : {first_type}")
            }
            Self::Convert(name) => {
                format!("arith.{name} {operands} : {first_type} to {result_type}")
            }
            Self::Select => format!("arith.select {operands} : {first_type}, {result_type}"),
        }
    }
}

/// A [`Scalar`] that does not borrow its builder.
#[derive(Clone, Copy, Debug)]
pub struct Term {
    pub element: Element,
    pub source: Source,
    /// The bit pattern, if the scalar is a constant.
    pub bits: Option<u64>,
}

impl Scalar<'_> {
    pub(super) fn term(self) -> Term {
        Term { element: self.element, source: self.source, bits: self.bits() }
    }
}

#[derive(Clone, Debug)]
pub enum Instruction {
    Compute {
        result: Ssa,
        element: Element,
        operator: Operator,
        operands: Vec<Term>,
    },
    /// The counter of one loop of the enclosing loop nest.
    Counter {
        result: Ssa,
        position: usize,
    },
    /// Reads one element of a tensor.
    Extract {
        result: Ssa,
        tensor: TensorRef,
        index: Vec<Term>,
    },
    Loop(InnerLoop),
}

/// A sequential loop inside a kernel body.
#[derive(Clone, Debug)]
pub struct InnerLoop {
    pub count: Term,
    pub counter: Ssa,
    pub carried: Vec<Carried>,
    pub body: Vec<Instruction>,
}

/// A value that an [`InnerLoop`] updates.
#[derive(Clone, Debug)]
pub struct Carried {
    pub initial: Term,
    /// The value's name inside the loop.
    pub current: Ssa,
    pub next: Term,
    /// The value's name after the loop.
    pub result: Ssa,
}

/// The scalar function that a loop nest applies in each iteration.
#[derive(Clone, Debug)]
pub struct Body {
    /// One argument for each element that the nest reads.
    pub arguments: Vec<Ssa>,
    /// The argument that holds a reduction's value so far.
    pub accumulator: Ssa,
    pub instructions: Vec<Instruction>,
    pub result: Term,
}

impl Body {
    /// Removes the instructions whose results nothing uses.
    pub(super) fn pruned(mut self) -> Self {
        let mut used = HashSet::new();
        let value_of = |term: &Term| match term.source {
            Source::Kernel(value) => Some(value),
            _ => None,
        };
        used.extend(value_of(&self.result));
        self.instructions.reverse();
        self.instructions.retain(|instruction| {
            let is_used = match instruction {
                Instruction::Compute { result, .. }
                | Instruction::Counter { result, .. }
                | Instruction::Extract { result, .. } => used.contains(result),
                Instruction::Loop(inner) => {
                    inner.carried.iter().any(|it| used.contains(&it.result))
                }
            };
            if is_used {
                visit_instructions(std::slice::from_ref(instruction), &mut |inner| {
                    used.extend(inner.operands().iter().filter_map(value_of));
                });
            }
            is_used
        });
        self.instructions.reverse();
        self
    }
}

impl Instruction {
    /// The operands, without those of a loop's instructions.
    pub fn operands(&self) -> Vec<Term> {
        match self {
            Self::Compute { operands, .. } | Self::Extract { index: operands, .. } => {
                operands.clone()
            }
            Self::Counter { .. } => Vec::new(),
            Self::Loop(inner) => inner
                .carried
                .iter()
                .flat_map(|it| [it.initial, it.next])
                .chain([inner.count])
                .collect(),
        }
    }
}

/// Calls `visit` on each instruction, including those inside loops.
pub fn visit_instructions<'i>(
    instructions: &'i [Instruction],
    visit: &mut dyn FnMut(&'i Instruction),
) {
    for instruction in instructions {
        visit(instruction);
        if let Instruction::Loop(inner) = instruction {
            visit_instructions(&inner.body, visit);
        }
    }
}
