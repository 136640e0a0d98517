//! Branches and loops that the host runs, and state that persists between calls.

use std::fmt::Write;

use super::builder::{Ssa, joined};
use super::symbolic::MAX_DIMENSION;
use super::tensor::tensor_type;
use super::{Builder, Element, Scalar, Tensor};
use crate::Result;
use crate::error::ensure;

/// IREE's compiler fails on a chain of about eight loops, where its analysis of their timepoints
/// reaches a limit on iterations. So after this many loops, the host waits for the results of each
/// loop, which ends the chain.
const MAX_UNAWAITED_LOOPS: usize = 2;

/// The type of a tensor that a branch returns, or that a loop carries between iterations.
#[derive(Clone)]
struct BlockType<'a> {
    element: Element,
    /// `None` where the size differs between branches or iterations.
    shape: Vec<Option<Scalar<'a>>>,
}

impl<'a> BlockType<'a> {
    fn of(tensor: &Tensor<'a>) -> Self {
        Self {
            element: tensor.element,
            shape: tensor.shape.iter().map(|size| Some(size.resolved())).collect(),
        }
    }

    /// Makes each dimension that differs from `tensor`'s dynamic. Returns whether the type changed.
    fn cover(&mut self, tensor: &Tensor<'a>) -> Result<bool> {
        let element = self.element;
        let rank = self.shape.len();
        ensure!(
            element == tensor.element,
            InvalidData,
            "a value is {element} in one branch or iteration, and {} in another",
            tensor.element
        );
        ensure!(
            rank == tensor.rank(),
            Unsupported,
            "a value has {rank} or {} dimensions, depending on the inputs",
            tensor.rank()
        );
        let differing = self
            .shape
            .iter_mut()
            .zip(&tensor.shape)
            .filter(|(own, other)| own.is_some_and(|own| !own.same(**other)));
        Ok(differing.map(|(own, _)| *own = None).count() > 0)
    }

    fn mlir_type(&self, b: &'a Builder) -> String {
        let dynamic = || b.variable(b.new_ssa(), (0, MAX_DIMENSION));
        tensor_type(
            self.element.stored(),
            &self.shape.iter().map(|size| size.unwrap_or_else(dynamic)).collect::<Vec<_>>(),
        )
    }

    fn convert(&self, tensor: &Tensor<'a>) -> Ssa {
        let value = tensor.ssa();
        let from = tensor.mlir_type();
        let to = self.mlir_type(tensor.b);
        tensor.b.statement(format_args!("tensor.cast {value} : {from} to {to}"))
    }

    /// Wraps `value` as a tensor of this type. The dynamic sizes are read on the host, so `value`
    /// must be defined before the current section.
    fn tensor(&self, b: &'a Builder, value: Ssa) -> Tensor<'a> {
        let kind = self.mlir_type(b);
        let size = |(axis, size): (i64, &Option<Scalar<'a>>)| {
            size.unwrap_or_else(|| {
                let axis = b.host_constant(axis);
                b.variable(
                    b.host_operation(format_args!("tensor.dim {value}, {axis} : {kind}")),
                    (0, MAX_DIMENSION),
                )
            })
        };
        b.on_device(self.element, &(0..).zip(&self.shape).map(size).collect::<Vec<_>>(), value)
    }
}

impl<'a> Builder {
    /// Builds a block that yields the tensors that `build` returns, followed by its scalars.
    /// `types` is the current guess of the tensors' types, and is widened to cover them.
    fn yielding(
        &'a self,
        types: &mut [BlockType<'a>],
        build: impl FnOnce() -> Result<(Vec<Scalar<'a>>, Vec<Tensor<'a>>)>,
    ) -> Result<Attempt<'a>> {
        let (text, outcome) = self.block(|| {
            let (scalars, tensors) = build()?;
            ensure!(tensors.len() >= types.len(), InvalidData, "a subgraph has too few results");
            let mut is_final = tensors.len() == types.len();
            for (kind, tensor) in types.iter_mut().zip(&tensors) {
                is_final &= !kind.cover(tensor)?;
            }
            let mut values: Vec<_> =
                types.iter().zip(&tensors).map(|(kind, tensor)| kind.convert(tensor)).collect();
            values.extend(scalars.iter().map(|scalar| scalar.ssa()));
            self.finish_device_checks()?;
            let kinds = scalars.iter().map(|scalar| scalar.element.scalar_type());
            let kinds = joined(types.iter().map(|kind| kind.mlir_type(self)).chain(kinds));
            self.tensor_operation(0, format_args!("scf.yield {} : {kinds}", joined(values)));
            Ok((is_final, tensors[types.len()..].iter().map(BlockType::of).collect()))
        });
        outcome.map(|(is_final, added)| Attempt { text, is_final, added })
    }

    /// Returns the tensors of `branch(true)` if the host condition holds, and otherwise those of
    /// `branch(false)`.
    pub fn branch(
        &'a self,
        condition: Scalar<'a>,
        branch: impl Fn(bool) -> Result<Vec<Tensor<'a>>>,
    ) -> Result<Vec<Tensor<'a>>> {
        if let Some(known) = condition.resolved().known() {
            return branch(known == 1);
        }
        // Each branch is built again until both agree on the result types. A size that was computed
        // inside a branch differs from one attempt to the next, and so becomes dynamic.
        let build =
            |types: &mut [_], which| self.yielding(types, || Ok((Vec::new(), branch(which)?)));
        let mut types = build(&mut [], true)?.added;
        loop {
            let then = build(&mut types, true)?;
            let otherwise = build(&mut types, false)?;
            ensure!(
                otherwise.added.is_empty(),
                InvalidData,
                "the branches return different numbers of results"
            );
            if then.is_final && otherwise.is_final {
                let kinds = joined(types.iter().map(|kind| kind.mlir_type(self)));
                let operation = format!(
                    "scf.if {} -> ({kinds}) {{\n{}}} else {{\n{}}}",
                    condition.ssa(),
                    then.text,
                    otherwise.text
                );
                let results = self.tensor_operation(types.len(), operation);
                self.finish_section();
                return Ok(types
                    .iter()
                    .zip(results)
                    .map(|(kind, value)| kind.tensor(self, value))
                    .collect());
            }
        }
    }

    /// Emits a host loop, which is entered if `enters` holds. `body` receives the iteration number
    /// and the loop-carried tensors. It returns whether to continue, and the tensors' next values.
    ///
    /// `body` may return more tensors than `initial` has. Each extra tensor becomes loop-carried
    /// too, and starts with size 0 along its first axis and its dynamic axes. `body` is called
    /// repeatedly until the carried types stop changing, and the first call does not receive the
    /// extra tensors.
    pub fn repeat(
        &'a self,
        enters: Scalar<'a>,
        initial: &[Tensor<'a>],
        body: impl Fn(Scalar<'a>, &[Tensor<'a>]) -> Result<(Scalar<'a>, Vec<Tensor<'a>>)>,
    ) -> Result<Vec<Tensor<'a>>> {
        let mut initial = initial.to_vec();
        let mut types: Vec<_> = initial.iter().map(BlockType::of).collect();
        let (arguments, text) = loop {
            let arguments: Vec<_> = (0..types.len() + 2).map(|_| self.new_ssa()).collect();
            let entry_types = types.clone();
            let attempt = self.yielding(&mut types, || {
                let counter = self.variable(arguments[entry_types.len()], (0, MAX_DIMENSION));
                let carried = entry_types
                    .iter()
                    .zip(&arguments)
                    .map(|(kind, &value)| kind.tensor(self, value));
                let (continues, next) = body(counter, &carried.collect::<Vec<_>>())?;
                // IREE's compiler misorders the register moves at a jump that passes both 32-bit
                // and 64-bit values, so the condition is passed as an `index`.
                Ok((vec![counter + 1, continues.to_index()], next))
            })?;
            if attempt.is_final {
                break (arguments, attempt.text);
            }
            for mut kind in attempt.added {
                for (axis, size) in kind.shape.iter_mut().enumerate() {
                    *size = size.filter(|size| axis > 0 && size.known().is_some());
                }
                let shape: Vec<_> =
                    kind.shape.iter().map(|size| size.unwrap_or(self.index(0))).collect();
                initial.push(self.empty(kind.element, &shape));
                types.push(kind);
            }
        };

        let mut starts: Vec<_> =
            types.iter().zip(&initial).map(|(kind, tensor)| kind.convert(tensor)).collect();
        starts.extend([self.index(0).ssa(), enters.to_index().ssa()]);
        let kinds: Vec<_> = types
            .iter()
            .map(|kind| kind.mlir_type(self))
            .chain(["index".into(), "index".into()])
            .collect();
        let tested: Vec<_> = starts.iter().map(|_| self.new_ssa()).collect();
        let starts =
            joined(tested.iter().zip(starts).map(|(name, start)| format!("{name} = {start}")));
        let arguments =
            joined(arguments.iter().zip(&kinds).map(|(name, kind)| format!("{name}: {kind}")));
        let kinds = joined(kinds);
        let zero = self.index(0).ssa();
        let holds = self.new_ssa();
        let flag = tested[tested.len() - 1];
        let test = format!(
            "{holds} = arith.cmpi ne, {flag}, {zero} : index\nscf.condition({holds}) {} : {kinds}",
            joined(&tested)
        );
        let operation = format!(
            "scf.while ({starts}) : ({kinds}) -> ({kinds}) {{\n{test}\n}} \
             do {{\n^bb0({arguments}):\n{text}}}"
        );
        let results = self.tensor_operation(tested.len(), operation);
        self.finish_section();
        let waits = self.loop_count.replace(self.loop_count.get() + 1) >= MAX_UNAWAITED_LOOPS;
        let tensors = types.iter().zip(&results).map(|(kind, &value)| kind.tensor(self, value));
        Ok(tensors.map(|tensor| if waits { tensor.awaited() } else { tensor }).collect())
    }

    /// Returns the value of a new global counter, which starts at `start` and is incremented each
    /// time execution reaches this point.
    pub fn counter(&'a self, start: i64) -> Scalar<'a> {
        let name = format!("@counter{}", self.globals.borrow().len());
        let _ = writeln!(
            self.globals.borrow_mut(),
            "util.global private mutable {name} = {start} : index"
        );
        let count = self.host_operation(format_args!("util.global.load {name} : index"));
        let count = self.variable(count, (i64::MIN, i64::MAX));
        self.host_statement(format_args!(
            "util.global.store {}, {name} : index",
            (count + 1).ssa()
        ));
        count
    }
}

/// A block that was built for a guess of its result types.
struct Attempt<'a> {
    text: String,
    /// Whether the guessed types were correct, so that `text` can be used.
    is_final: bool,
    /// The types of the results beyond those that were guessed.
    added: Vec<BlockType<'a>>,
}
