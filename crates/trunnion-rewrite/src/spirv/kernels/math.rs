//! Translates `GLSL.std.450` functions to `OpenCL.std`.
//!
//! OpenCL's functions are at least as precise as Vulkan requires, and are defined wherever GLSL's
//! are.

use spirv::{GlslStd450Op as Glsl, Op, OpenclStd100Op as Cl};

use super::builder::{Scalar, Shape};
use super::{Result, Rewriter, name_of, unsupported};
use trunnion_formats::spirv::words::Id;

/// Returns the equivalent OpenCL function, and its number of arguments.
fn counterpart(function: Glsl) -> Option<(Cl, usize)> {
    Some(match function {
        Glsl::Round => (Cl::round, 1),
        Glsl::RoundEven => (Cl::rint, 1),
        Glsl::Trunc => (Cl::trunc, 1),
        Glsl::Floor => (Cl::floor, 1),
        Glsl::Ceil => (Cl::ceil, 1),
        Glsl::FAbs => (Cl::fabs, 1),
        Glsl::SAbs => (Cl::s_abs, 1),
        Glsl::FSign => (Cl::sign, 1),
        Glsl::Sin => (Cl::sin, 1),
        Glsl::Cos => (Cl::cos, 1),
        Glsl::Tan => (Cl::tan, 1),
        Glsl::Asin => (Cl::asin, 1),
        Glsl::Acos => (Cl::acos, 1),
        Glsl::Atan => (Cl::atan, 1),
        Glsl::Sinh => (Cl::sinh, 1),
        Glsl::Cosh => (Cl::cosh, 1),
        Glsl::Tanh => (Cl::tanh, 1),
        Glsl::Asinh => (Cl::asinh, 1),
        Glsl::Acosh => (Cl::acosh, 1),
        Glsl::Atanh => (Cl::atanh, 1),
        Glsl::Exp => (Cl::exp, 1),
        Glsl::Exp2 => (Cl::exp2, 1),
        Glsl::Log => (Cl::log, 1),
        Glsl::Log2 => (Cl::log2, 1),
        Glsl::Sqrt => (Cl::sqrt, 1),
        Glsl::InverseSqrt => (Cl::rsqrt, 1),
        Glsl::Atan2 => (Cl::atan2, 2),
        Glsl::Pow => (Cl::pow, 2),
        // If one argument is NaN, these return the other. `NMin` must do so, and `FMin` may.
        Glsl::FMin | Glsl::NMin => (Cl::fmin, 2),
        Glsl::FMax | Glsl::NMax => (Cl::fmax, 2),
        Glsl::SMin => (Cl::s_min, 2),
        Glsl::SMax => (Cl::s_max, 2),
        Glsl::UMin => (Cl::u_min, 2),
        Glsl::UMax => (Cl::u_max, 2),
        Glsl::SClamp => (Cl::s_clamp, 3),
        Glsl::UClamp => (Cl::u_clamp, 3),
        Glsl::Fma => (Cl::fma, 3),
        _ => return None,
    })
}

impl Rewriter<'_> {
    pub(super) fn math(&mut self, op: Op, type_id: Id, operands: &[u32]) -> Result<Option<Id>> {
        // `accept::check` has rejected every instruction set but `GLSL.std.450`.
        let (Op::ExtInst, &[_, number, ref arguments @ ..]) = (op, operands) else {
            return Ok(None);
        };
        let error =
            || unsupported(format_args!("the function {}", name_of(Glsl::from_u32, number)));
        let function = Glsl::from_u32(number).ok_or_else(error)?;
        let shape = self.shape(type_id).map_err(|_| error())?;
        let arguments = self.all_plain(arguments).map_err(|_| error())?;
        let out = &mut self.out;
        Ok(Some(match (function, &arguments[..], counterpart(function)) {
            (_, _, Some((equivalent, count))) if count == arguments.len() => {
                out.call(equivalent, shape, &arguments)
            }
            (Glsl::FClamp | Glsl::NClamp, &[value, min, max], _) => {
                let raised = out.call(Cl::fmax, shape, &[value, min]);
                out.call(Cl::fmin, shape, &[raised, max])
            }
            (Glsl::SSign, &[value], _) => {
                let [min, max] = [u64::MAX, 1].map(|bound| out.number(shape, bound));
                out.call(Cl::s_clamp, shape, &[value, min, max])
            }
            // OpenCL's `fract` never returns 1, but GLSL's does for a tiny negative number.
            (Glsl::Fract, &[value], _) => {
                let floor = out.call(Cl::floor, shape, &[value]);
                out.compute(Op::FSub, shape, &[value, floor])
            }
            (Glsl::FindILsb | Glsl::FindUMsb | Glsl::FindSMsb, &[value], _)
                if shape.scalar == Scalar::Int(32) =>
            {
                self.find_bit(function, shape, value)
            }
            _ => return Err(error()),
        }))
    }

    /// Emits `FindILsb`, `FindUMsb` or `FindSMsb`. Each is the index of the highest set bit of a
    /// value derived from the argument, or -1 if that value is zero.
    fn find_bit(&mut self, function: Glsl, shape: Shape, value: Id) -> Id {
        let last = self.out.number(shape, 31);
        let out = &mut self.out;
        let bits = match function {
            Glsl::FindILsb => {
                let negated = out.compute(Op::SNegate, shape, &[value]);
                out.compute(Op::BitwiseAnd, shape, &[value, negated])
            }
            Glsl::FindSMsb => {
                let sign = out.compute(Op::ShiftRightArithmetic, shape, &[value, last]);
                out.compute(Op::BitwiseXor, shape, &[value, sign])
            }
            _ => value,
        };
        let zeros = out.call(Cl::clz, shape, &[bits]);
        out.compute(Op::ISub, shape, &[last, zeros])
    }
}
