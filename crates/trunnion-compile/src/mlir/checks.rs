//! Checks of shapes and values. A check that is known to fail is a compile error, and a check that
//! depends on the inputs is emitted into the function, where it fails the call.

use std::fmt::Display;

use super::builder::{Ssa, joined};
use super::symbolic::MAX_DIMENSION;
use super::{Access, Builder, Combiner, Element, Loop, Scalar, Tensor};
use crate::Result;
use crate::error::{ensure, error};
use crate::ir::quote;

/// IREE's status code for an invalid argument.
const INVALID_ARGUMENT: i32 = 3;

/// The maximum number of check results that one kernel combines. The kernel binds a buffer for each
/// result.
const MAX_CHECKS_PER_KERNEL: usize = 6;

/// A check of values on the device, whose outcome the host has not read yet.
pub(super) struct DeviceCheck {
    /// A `tensor<i32>` that is 1 if the check passed, and otherwise 0.
    passed: Ssa,
    message: String,
}

impl<'a> Builder {
    /// Checks a host condition before any work that depends on it starts.
    pub fn require(&self, condition: Scalar<'a>, complaint: impl Display) -> Result<()> {
        let condition = condition.resolved();
        ensure!(!condition.is(0), InvalidData, "{complaint}");
        if !condition.is_true() {
            self.assert(condition, &format!("{}: {complaint}", self.subject()))?;
        }
        Ok(())
    }

    fn assert(&self, condition: Scalar<'a>, message: &str) -> Result<()> {
        let expression = condition.expression().ok_or_else(|| {
            error!(Unsupported, "a checked condition cannot be evaluated on the host")
        })?;
        if self.find_in_blocks(|block| block.required.get(&expression).copied()).is_none() {
            self.with_block(|block| block.required.insert(expression));
            // IREE's verifier rejects a status that is folded to 0 late in the pipeline, so the
            // status is a constant and the condition goes in an `scf.if`.
            let holds = self.emit_condition(expression);
            let message = quote(message);
            let status =
                self.host_operation(format_args!("arith.constant {INVALID_ARGUMENT} : i32"));
            self.host_statement(format_args!(
                "scf.if {holds} {{}} else {{ util.status.check_ok {status}, {message} }}"
            ));
        }
        Ok(())
    }

    /// Checks that two sizes are equal, and records the equality to simplify later expressions.
    pub fn require_equal(
        &self,
        a: Scalar<'a>,
        b: Scalar<'a>,
        complaint: impl Display,
    ) -> Result<()> {
        self.require(a.eq(b), complaint)?;
        if let (Some(a), Some(b)) = (a.expression(), b.expression()) {
            self.symbols.borrow_mut().learn_equal(a, b);
        }
        Ok(())
    }

    /// Checks that an operand has the expected shape. `subject` names the operand in the message.
    pub fn require_shape(
        &self,
        actual: &[Scalar<'a>],
        expected: &[Scalar<'a>],
        subject: &str,
    ) -> Result<()> {
        let shapes = format!(
            "{subject} has the shape [{}], which does not match [{}]",
            joined(actual),
            joined(expected)
        );
        ensure!(actual.len() == expected.len(), InvalidData, "{shapes}");
        let mut axes = actual.iter().zip(expected).enumerate();
        axes.try_for_each(|(axis, (&a, &b))| {
            self.require_equal(a, b, format_args!("{shapes} along axis {axis}"))
        })
    }

    /// Checks a shape that is computed from the model's values: no dimension may be negative, and
    /// the size in bytes must not overflow.
    pub fn require_valid_shape(&'a self, shape: &[Scalar<'a>]) -> Result<()> {
        let mut size = self.index(1);
        for &dimension in shape {
            self.require(dimension.ge(0), "the result would have a negative dimension")?;
            let fits = dimension.le(self.index(MAX_DIMENSION) / size);
            self.require(fits, "the result would have more than 2^48 elements")?;
            size = size * dimension.max(1);
        }
        Ok(())
    }

    /// Checks that `is_valid` holds for every element. The host reads the result of a device check
    /// only after all other work in the block, so that work must stay memory-safe when the check
    /// fails.
    pub fn check_all(
        &'a self,
        values: &Tensor<'a>,
        is_valid: impl Fn(Scalar<'a>) -> Scalar<'a>,
        complaint: impl Display,
    ) -> Result<()> {
        let flat = values.flatten();
        let loops = [Loop { extent: flat.shape[0], combiner: Some(Combiner::Min) }];
        let read = (&flat, Access::identity(1));
        let one = self.integer(Element::I32, 1);
        let passed = self.loop_nest(Element::I32, &loops, &[read], Some(one), &|_, x, so_far| {
            so_far.min(is_valid(x[0]))
        });
        if let Some(passed) = passed.host_value() {
            return self.require(passed.ne(0), complaint);
        }
        let passed = passed.ssa();
        let message = format!("{}: {complaint}", self.subject());
        self.with_block(|block| block.device_checks.push(DeviceCheck { passed, message }));
        Ok(())
    }

    /// Ends the block with a single read from the device, which returns the number of the first
    /// failed check, and fails the call with that check's message.
    pub(super) fn finish_device_checks(&'a self) -> Result<()> {
        let checks = self.with_block(|block| std::mem::take(&mut block.device_checks));
        if checks.is_empty() {
            return Ok(());
        }
        let numbered: Vec<_> = (0..).zip(&checks).collect();
        let mut first_failed = self.fill(&[], self.integer(Element::I32, -1));
        for group in numbered.rchunks(MAX_CHECKS_PER_KERNEL) {
            first_failed = self.generate(Element::I32, &[], |_| {
                group.iter().rfold(first_failed.at(&[]), |later, &(number, check)| {
                    self.on_device(Element::I32, &[], check.passed)
                        .at(&[])
                        .ne(0)
                        .select(later, number)
                })
            });
        }
        let first_failed = first_failed.read_one()?;
        numbered
            .iter()
            .try_for_each(|&(number, check)| self.assert(first_failed.ne(number), &check.message))
    }
}
