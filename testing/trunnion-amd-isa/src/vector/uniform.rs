//! gfx1201's floating-point operations on scalar registers: the scalar unit's own, and the vector
//! unit's `v_s_*`. Each has the result of the vector operation of the same name, and ignores EXEC.

use super::alu::{Alu, OutputModifiers};
use super::lane::OperandType;
use super::source::Source;
use crate::code::{Instruction, vectorised};
use crate::syntax::Statement;
use crate::wave::SCC;
use crate::{FaultResult, unsupported};

pub fn decode(s: &mut Statement<'_>) -> FaultResult<Instruction> {
    let name = s.name.trim_start_matches("v_").trim_start_matches("s_");
    let reads_high_half = name == "cvt_hi_f32_f16";
    let Some(op) = super::find(if reads_high_half { "cvt_f32_f16" } else { name }) else {
        return s.unknown();
    };
    let is_compare = op.has_bit;
    let mut operands = s.operands.clone();
    let destination = if is_compare { SCC } else { operands[0].scalar_destination()? };
    if op.accumulates {
        operands.rotate_left(1);
    } else if !is_compare {
        operands.remove(0);
    }
    operands[0].high |= reads_high_half;
    let kinds = op.sources.into_iter().take_while(|&kind| kind != OperandType::Absent);
    if kinds.clone().count() != operands.len() {
        return unsupported("this number of operands");
    }
    let sources = operands.into_iter().zip(kinds).map(|(operand, kind)| Source::new(operand, kind));
    let output_modifiers = OutputModifiers::take(s, op.value)?;
    let alu = Alu::new(op, sources.collect(), None, output_modifiers);
    Ok(vectorised(
        #[inline(always)]
        move |wave, shared| {
            alu.compute(wave, 1, &mut shared.pending[0]);
            let (value, bit) = shared.pending[0].first_lane();
            wave.set_scalar(destination, if is_compare { bit.into() } else { value });
            Ok(())
        },
    ))
}
