//! Arithmetic, comparisons, conversions and composites.

use spirv::{Op, OpenclStd100Op as Cl};

use super::builder::{Scalar, Shape};
use super::{Result, Rewriter};
use trunnion_formats::spirv::types::Type;
use trunnion_formats::spirv::words::Id;

/// Returns the operand count of an instruction that means the same in a kernel as in a shader, and
/// `None` for any other instruction.
fn identical_operand_count(op: Op) -> Option<usize> {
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
    pub(super) fn arithmetic(
        &mut self,
        op: Op,
        type_id: Id,
        operands: &[u32],
    ) -> Result<Option<Id>> {
        Ok(Some(match (op, operands) {
            _ if identical_operand_count(op) == Some(operands.len()) => {
                self.copy(op, type_id, operands, &[])?
            }
            (Op::CompositeExtract, [_, _, ..]) => {
                self.copy(op, type_id, &operands[..1], &operands[1..])?
            }
            (Op::CompositeInsert | Op::VectorShuffle, [_, _, _, ..]) => {
                self.copy(op, type_id, &operands[..2], &operands[2..])?
            }
            (Op::CompositeConstruct, _) => self.construct(type_id, operands)?,
            (Op::CopyObject, &[value]) => self.plain(value)?,
            (Op::Undef, []) => {
                let type_id = self.translate_type(type_id)?;
                self.out.declare(op, &[type_id])
            }
            (Op::Bitcast, &[value]) => {
                let (value, from) = self.shaped(value)?;
                let to = self.shape(type_id)?;
                // Signed and unsigned integers share one type in a kernel, so the cast may vanish.
                if from == to { value } else { self.out.compute(op, to, &[value]) }
            }
            (Op::Select, &[condition, yes, no]) => {
                let (mut condition, given) = self.shaped(condition)?;
                let shape = self.shape(type_id)?;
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
                let value = self.plain(value)?;
                let (by, given) = self.shaped(by)?;
                let shape = self.shape(type_id)?;
                let by = self.out.resize(by, given, shape);
                // An oversized shift yields an undefined value in a shader, but poison in LLVM,
                // which spreads to everything computed from it.
                let mask = self.out.number(shape, u64::from(shape.bits()) - 1);
                let by = self.out.compute(Op::BitwiseAnd, shape, &[by, mask]);
                self.out.compute(op, shape, &[value, by])
            }
            (Op::FRem, [_, _]) => {
                let operands = self.all_plain(operands)?;
                self.out.call(Cl::fmod, self.shape(type_id)?, &operands)
            }
            (Op::FMod | Op::SMod, &[left, right]) => {
                let left = self.plain(left)?;
                let right = self.plain(right)?;
                self.modulo(self.shape(type_id)?, left, right)
            }
            (
                Op::IAddCarry | Op::ISubBorrow | Op::UMulExtended | Op::SMulExtended,
                &[left, right],
            ) => {
                let (left, shape) = self.shaped(left)?;
                let right = self.plain(right)?;
                let halves = self.extended(op, shape, left, right);
                let type_id = self.translate_type(type_id)?;
                self.out.compose(type_id, &halves)
            }
            _ => return Ok(None),
        }))
    }

    fn copy(&mut self, op: Op, type_id: Id, ids: &[Id], literals: &[u32]) -> Result<Id> {
        let operands = [&self.all_plain(ids)?, literals].concat();
        let type_id = self.translate_type(type_id)?;
        Ok(self.out.value(op, type_id, &operands))
    }

    fn construct(&mut self, type_id: Id, operands: &[Id]) -> Result<Id> {
        let is_vector = matches!(self.index.types.get(type_id)?, Type::Vector { .. });
        let mut parts = Vec::new();
        for &operand in operands {
            if is_vector {
                let (part, shape) = self.shaped(operand)?;
                parts.extend(self.out.lanes(part, shape));
            } else {
                parts.push(self.plain(operand)?);
            }
        }
        let type_id = self.translate_type(type_id)?;
        Ok(self.out.compose(type_id, &parts))
    }

    /// Emits the remainder that has the sign of `right`. `OpSMod` and `OpFMod` are avoided, because
    /// drivers have had bugs in them.
    fn modulo(&mut self, shape: Shape, left: Id, right: Id) -> Id {
        let out = &mut self.out;
        let bools = shape.of_bools();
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
        let is_nonzero = out.compute(differs, bools, &[remainder, zero]);
        let needs_correction = out.compute(Op::LogicalAnd, bools, &[is_opposite, is_nonzero]);
        let wrapped = out.compute(add, shape, &[remainder, right]);
        out.compute(Op::Select, shape, &[needs_correction, wrapped, remainder])
    }

    /// Emulates extended arithmetic, which older drivers lack. Returns the low half of the result,
    /// and then the high half, the carry or the borrow.
    fn extended(&mut self, op: Op, shape: Shape, left: Id, right: Id) -> [Id; 2] {
        let out = &mut self.out;
        let both = [left, right];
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
