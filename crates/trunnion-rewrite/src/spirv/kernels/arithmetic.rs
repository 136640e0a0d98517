//! Arithmetic, comparisons, conversions and composites.

use spirv::{Op, OpenclStd100Op as Cl};

use super::builder::{Scalar, Shape};
use super::{Result, Rewriter};
use trunnion_formats::spirv::types::Type;
use trunnion_formats::spirv::words::Id;

/// How many operands an instruction has, if it means the same in a kernel as in a shader.
fn unchanged(op: Op) -> Option<usize> {
    use Op::*;
    match op {
        SNegate | FNegate | Not | BitCount | LogicalNot | Any | All | IsNan | IsInf
        | ConvertFToU | ConvertFToS | ConvertSToF | ConvertUToF | UConvert | SConvert
        | FConvert => Some(1),
        IAdd
        | ISub
        | IMul
        | UDiv
        | SDiv
        | UMod
        | SRem
        | FAdd
        | FSub
        | FMul
        | FDiv
        | Dot
        | VectorTimesScalar
        | VectorExtractDynamic
        | BitwiseAnd
        | BitwiseOr
        | BitwiseXor
        | LogicalAnd
        | LogicalOr
        | LogicalEqual
        | LogicalNotEqual
        | IEqual
        | INotEqual
        | ULessThan
        | ULessThanEqual
        | UGreaterThan
        | UGreaterThanEqual
        | SLessThan
        | SLessThanEqual
        | SGreaterThan
        | SGreaterThanEqual
        | FOrdEqual
        | FOrdNotEqual
        | FOrdLessThan
        | FOrdLessThanEqual
        | FOrdGreaterThan
        | FOrdGreaterThanEqual
        | FUnordEqual
        | FUnordNotEqual
        | FUnordLessThan
        | FUnordLessThanEqual
        | FUnordGreaterThan
        | FUnordGreaterThanEqual => Some(2),
        VectorInsertDynamic => Some(3),
        _ => None,
    }
}

impl Rewriter<'_> {
    pub(super) fn arithmetic(&mut self, op: Op, kind: Id, operands: &[u32]) -> Result<Option<Id>> {
        Ok(Some(match (op, operands) {
            _ if unchanged(op) == Some(operands.len()) => self.copy(op, kind, operands, &[])?,
            (Op::CompositeExtract, [_, _, ..]) => {
                self.copy(op, kind, &operands[..1], &operands[1..])?
            }
            (Op::CompositeInsert | Op::VectorShuffle, [_, _, _, ..]) => {
                self.copy(op, kind, &operands[..2], &operands[2..])?
            }
            (Op::CompositeConstruct, _) => self.construct(kind, operands)?,
            (Op::CopyObject, &[value]) => self.plain(value)?,
            (Op::Undef, []) => {
                let kind = self.kind(kind)?;
                self.out.declare(op, &[kind])
            }
            (Op::Bitcast, &[value]) => {
                let ((value, from), to) = (self.shaped(value)?, self.shape(kind)?);
                // Signed and unsigned integers have become one type.
                if from == to { value } else { self.out.compute(op, to, &[value]) }
            }
            (Op::Select, &[condition, yes, no]) => {
                let ((mut condition, given), shape) = (self.shaped(condition)?, self.shape(kind)?);
                if given.lanes != shape.lanes {
                    condition = self
                        .out
                        .join_lanes(shape.of_bools(), &vec![condition; shape.lanes as usize]);
                }
                let operands = [condition, self.plain(yes)?, self.plain(no)?];
                self.out.compute(op, shape, &operands)
            }
            (
                Op::ShiftLeftLogical | Op::ShiftRightLogical | Op::ShiftRightArithmetic,
                &[value, by],
            ) => {
                let (value, (by, given), shape) =
                    (self.plain(value)?, self.shaped(by)?, self.shape(kind)?);
                let by = self.out.resize(by, given, shape);
                // Too long a shift gives a shader any value, but poisons all that follows in LLVM.
                let mask = self.out.number(shape, u64::from(shape.bits()) - 1);
                let by = self.out.compute(Op::BitwiseAnd, shape, &[by, mask]);
                self.out.compute(op, shape, &[value, by])
            }
            (Op::FRem, [_, _]) => {
                let operands = self.all_plain(operands)?;
                self.out.call(Cl::fmod, self.shape(kind)?, &operands)
            }
            (Op::FMod | Op::SMod, &[left, right]) => {
                let (left, right) = (self.plain(left)?, self.plain(right)?);
                self.modulo(self.shape(kind)?, left, right)
            }
            (
                Op::IAddCarry | Op::ISubBorrow | Op::UMulExtended | Op::SMulExtended,
                &[left, right],
            ) => {
                let ((left, shape), right) = (self.shaped(left)?, self.plain(right)?);
                let (halves, kind) = (self.extended(op, shape, left, right), self.kind(kind)?);
                self.out.compose(kind, &halves)
            }
            _ => return Ok(None),
        }))
    }

    fn copy(&mut self, op: Op, kind: Id, ids: &[Id], literals: &[u32]) -> Result<Id> {
        let (operands, kind) = ([&self.all_plain(ids)?, literals].concat(), self.kind(kind)?);
        Ok(self.out.value(op, kind, &operands))
    }

    fn construct(&mut self, kind: Id, operands: &[Id]) -> Result<Id> {
        let is_vector = matches!(self.index.types.get(kind)?, Type::Vector { .. });
        let mut parts = Vec::new();
        for &operand in operands {
            if is_vector {
                let (part, shape) = self.shaped(operand)?;
                parts.extend(self.out.lanes(part, shape));
            } else {
                parts.push(self.plain(operand)?);
            }
        }
        let kind = self.kind(kind)?;
        Ok(self.out.compose(kind, &parts))
    }

    /// The remainder that has the sign of `right`. Drivers' own forms of it have had faults.
    fn modulo(&mut self, shape: Shape, left: Id, right: Id) -> Id {
        let (out, bools) = (&mut self.out, shape.of_bools());
        let (remainder, less, differs, add) = match shape.scalar {
            Scalar::Float(_) => (
                out.call(Cl::fmod, shape, &[left, right]),
                Op::FOrdLessThan,
                Op::FOrdNotEqual,
                Op::FAdd,
            ),
            _ => (
                out.compute(Op::SRem, shape, &[left, right]),
                Op::SLessThan,
                Op::INotEqual,
                Op::IAdd,
            ),
        };
        let zero = out.number(shape, 0);
        let signs = [remainder, right].map(|value| out.compute(less, bools, &[value, zero]));
        let is_opposite = out.compute(Op::LogicalNotEqual, bools, &signs);
        let is_left_over = out.compute(differs, bools, &[remainder, zero]);
        let is_wrong = out.compute(Op::LogicalAnd, bools, &[is_opposite, is_left_over]);
        let wrapped = out.compute(add, shape, &[remainder, right]);
        out.compute(Op::Select, shape, &[is_wrong, wrapped, remainder])
    }

    /// The low half of a result, and then the high half, the carry or the borrow. Older drivers
    /// lack these instructions.
    fn extended(&mut self, op: Op, shape: Shape, left: Id, right: Id) -> [Id; 2] {
        let (out, both) = (&mut self.out, [left, right]);
        let (low, compared) = match op {
            Op::IAddCarry => {
                let sum = out.compute(Op::IAdd, shape, &both);
                (sum, [sum, left])
            }
            Op::ISubBorrow => (out.compute(Op::ISub, shape, &both), both),
            _ => {
                let high = if op == Op::SMulExtended { Cl::s_mul_hi } else { Cl::u_mul_hi };
                return [out.compute(Op::IMul, shape, &both), out.call(high, shape, &both)];
            }
        };
        let has_wrapped = out.compute(Op::ULessThan, shape.of_bools(), &compared);
        let [one, zero] = [1, 0].map(|value| out.number(shape, value));
        [low, out.compute(Op::Select, shape, &[has_wrapped, one, zero])]
    }
}
