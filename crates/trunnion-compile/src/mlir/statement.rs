//! Tensor operations that have no side effect, which the `generate` stage may replace.
//!
//! Each such *statement* has its `linalg` text and, usually, a typed [`Definition`] of the same
//! result. The function's text holds only a placeholder line for the statement. Once the whole
//! function is known, the placeholder becomes the text, a dispatch of a generated kernel, or
//! nothing.

use std::fmt::Display;

use super::ConstantData;
use super::builder::Ssa;
use super::instruction::{Body, Operator};
use super::symbolic::Expression;
use super::tensor::Data;
use super::{Access, Builder, Element, Loop, Scalar, Tensor};

/// A line of the function's text that stands for code which is not written yet. String literals
/// escape their line breaks, so a user's text cannot form such a line.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Placeholder {
    Statement(Ssa),
    /// The end of a section's host operations, where dispatches compute their arguments.
    HostCode {
        section: usize,
    },
}

impl Placeholder {
    pub(super) fn line(self) -> String {
        match self {
            Self::Statement(value) => format!("$statement {}\n", value.0),
            Self::HostCode { section } => format!("$host {section}\n"),
        }
    }

    pub fn parse(line: &str) -> Option<Self> {
        let (kind, number) = line.trim_end().strip_prefix('$')?.split_once(' ')?;
        match kind {
            "statement" => Some(Self::Statement(Ssa(number.parse().ok()?))),
            _ => Some(Self::HostCode { section: number.parse().ok()? }),
        }
    }
}

/// A [`Tensor`] that has an MLIR value, and that does not borrow its builder.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TensorRef {
    pub value: Ssa,
    /// The type of the stored elements.
    pub element: Element,
    /// A dimension is static in the MLIR type exactly if its expression is a constant.
    pub shape: Vec<Expression>,
}

pub struct Statement {
    pub text: String,
    /// The position in the builder's list of subjects.
    pub subject: usize,
    pub section: usize,
    /// The result, and what it is. `None` if only IREE's compiler can compute it.
    pub definition: Option<(TensorRef, Definition)>,
    pub idiom: Option<Idiom>,
}

/// One loop of a [`Definition::Nest`] or a [`Definition::Product`].
#[derive(Clone, Copy)]
pub struct LoopBounds {
    pub extent: Expression,
    pub is_reduction: bool,
}

/// How the iterations of a reduction are combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reducer {
    pub operator: Operator,
    /// The bit pattern of the starting value. Combining it any number of times changes no result.
    pub identity: u64,
}

/// The constant data of a tensor.
#[derive(Clone)]
pub enum Constant {
    /// Elements that the module contains.
    Embedded(ConstantData),
    /// The symbol of the global variable that holds a weight from a parameter file.
    Parameter(String),
}

pub enum Definition {
    Constant(Constant),
    /// The same elements in row-major order.
    Reshape(TensorRef),
    /// The element at `i` is the source's at `offsets + steps * i`, along each axis.
    Slice {
        source: TensorRef,
        offsets: Vec<Expression>,
        steps: Vec<Expression>,
    },
    /// Tensors that are placed at offsets and do not overlap. `background`, a tensor of rank 0,
    /// fills the rest. Without a background, the parts cover the result.
    Pieces {
        parts: Vec<(TensorRef, Vec<Expression>)>,
        background: Option<TensorRef>,
    },
    Nest {
        loops: Vec<LoopBounds>,
        reads: Vec<(TensorRef, Vec<Access>)>,
        reducer: Option<Reducer>,
        body: Body,
    },
    /// A sum of products of two tensors' elements. The result is a reshape of the parallel loops.
    Product {
        loops: Vec<LoopBounds>,
        reads: [(TensorRef, Vec<Access>); 2],
    },
}

/// What several statements compute together, which the last of them records.
#[derive(Clone)]
pub enum Idiom {
    /// With `hides_empty_rows`, a row of negative infinities becomes zeros and not NaNs.
    Softmax {
        scores: TensorRef,
        axis: usize,
        hides_empty_rows: bool,
    },
    IsNan(Ssa),
    /// The tensor with zeros in place of its NaNs.
    NanToZero(TensorRef),
}

pub(super) fn expressions(values: &[Scalar<'_>]) -> Vec<Expression> {
    values.iter().map(|value| value.unresolved_expression()).collect()
}

pub(super) fn loop_bounds(loops: &[Loop<'_>]) -> Vec<LoopBounds> {
    let bounds = |it: &Loop<'_>| LoopBounds {
        extent: it.extent.unresolved_expression(),
        is_reduction: it.combiner.is_some(),
    };
    loops.iter().map(bounds).collect()
}

impl Builder {
    /// Emits an operation that returns one tensor and has no side effect.
    pub(super) fn statement(&self, operation: impl Display) -> Ssa {
        let result = self.new_ssa();
        let statement = Statement {
            text: self.line(&[result], operation),
            subject: self.subject_count() - 1,
            section: self.with_block(|block| block.section),
            definition: None,
            idiom: None,
        };
        self.statements.borrow_mut().insert(result, statement);
        self.with_block(|block| block.tensors += &Placeholder::Statement(result).line());
        result
    }

    /// Returns the tensor that `emit` computes, and records that it equals `definition`.
    pub(super) fn defined_as<'a>(
        &'a self,
        definition: Definition,
        emit: impl FnOnce() -> Tensor<'a>,
    ) -> Tensor<'a> {
        let start = self.new_ssa();
        let result = emit();
        // An older value is one of the operands, and must not be defined in terms of itself.
        if matches!(result.data, Data::Device(value) if value > start) {
            self.define(result.reference(), definition);
        }
        result
    }

    pub(super) fn define(&self, result: TensorRef, definition: Definition) {
        if let Some(statement) = self.statements.borrow_mut().get_mut(&result.value) {
            statement.definition = Some((result, definition));
        }
    }

    /// Returns the tensor that `emit` computes, which must be the sum of the products of the two
    /// `reads` over the reduction loops.
    pub fn as_product<'a>(
        &'a self,
        loops: &[Loop<'a>],
        reads: [(&Tensor<'a>, Vec<Access>); 2],
        emit: impl FnOnce() -> Tensor<'a>,
    ) -> Tensor<'a> {
        if loops.iter().any(|it| it.extent.resolved().is(0)) {
            return emit();
        }
        let reads = reads.map(|(tensor, accesses)| (tensor.reference(), accesses));
        self.defined_as(Definition::Product { loops: loop_bounds(loops), reads }, emit)
    }

    fn idiom_of(&self, tensor: &Tensor<'_>) -> Option<Idiom> {
        self.statements.borrow().get(&tensor.device_value()?)?.idiom.clone()
    }
}

impl Tensor<'_> {
    pub(super) fn reference(&self) -> TensorRef {
        let shape = expressions(&self.shape);
        TensorRef { value: self.ssa(), element: self.element.stored(), shape }
    }

    fn device_value(&self) -> Option<Ssa> {
        match self.data {
            Data::Device(value) => Some(value),
            _ => None,
        }
    }

    /// The size of an axis of the tensor that this one is a reshape of, if that size is static.
    pub fn size_before_reshape(&self, axis: usize) -> Option<i64> {
        let statements = self.b.statements.borrow();
        let source_of = |value| match &statements.get(&value)?.definition {
            Some((_, Definition::Reshape(source))) => Some(source),
            _ => None,
        };
        let sources =
            std::iter::successors(source_of(self.device_value()?), |it| source_of(it.value));
        self.b.symbols.borrow().as_constant(*sources.last()?.shape.get(axis)?)
    }

    fn with_idiom(self, operand: &Self, idiom: impl FnOnce(TensorRef) -> Idiom) -> Self {
        if let (Some(value), true) = (self.device_value(), operand.is_on_device())
            && let Some(statement) = self.b.statements.borrow_mut().get_mut(&value)
        {
            statement.idiom = Some(idiom(operand.reference()));
        }
        self
    }

    /// Records that this tensor is the softmax of `scores`, so that attention can be recognised.
    pub fn marked_as_softmax(self, scores: &Self, axis: usize, hides_empty_rows: bool) -> Self {
        self.with_idiom(scores, |scores| Idiom::Softmax { scores, axis, hides_empty_rows })
    }

    /// Records that this tensor says where `tested` is NaN.
    pub fn marked_as_nan_test(self, tested: &Self) -> Self {
        self.with_idiom(tested, |tested| Idiom::IsNan(tested.value))
    }

    /// Records that this tensor chooses between two others by a condition.
    pub fn marked_as_selection(self, condition: &Self, if_true: &Self, if_false: &Self) -> Self {
        let is_zero = if_true.host_value().and_then(Scalar::known_float) == Some(0.0);
        let tests_nan = matches!(self.b.idiom_of(condition), Some(Idiom::IsNan(tested))
            if if_false.device_value() == Some(tested));
        if is_zero && tests_nan && self.rank() == if_false.rank() {
            self.with_idiom(if_false, Idiom::NanToZero)
        } else {
            self
        }
    }
}
