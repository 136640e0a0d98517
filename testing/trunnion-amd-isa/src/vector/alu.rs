//! Binds a [`LaneOp`] to the operands and modifiers of a vector ALU instruction.

use half::f16;

use super::dpp::Dpp;
use super::lane::{Float, LaneOp, OperandType, Results};
use super::source::{Field, LANE_BITS, Source, flush};
use crate::syntax::{Location, Operand, Statement};
use crate::wave::{EXEC, SINK, STAGING, VCC, Wave};
use crate::{FaultResult, unsupported};

/// The register, or the part of a register, that receives a result.
#[derive(Clone, Copy)]
pub struct Target {
    pub register: usize,
    pub field: Field,
    /// The bits of the register that the write preserves.
    pub kept: u32,
    pub sign_extend: bool,
}

impl Target {
    pub fn whole(register: usize) -> Self {
        Self { register, field: Field::WHOLE, kept: 0, sign_extend: false }
    }

    pub fn half(register: usize, high: bool) -> Self {
        let field = Field::half(high);
        Self { register, field, kept: !field.mask(), sign_extend: false }
    }
}

/// The scale (`mul:`, `div:`) and the `clamp` that are applied to a float result.
#[derive(Clone, Copy, PartialEq)]
pub struct OutputModifiers {
    scale: f64,
    clamps: bool,
}

impl OutputModifiers {
    pub fn take(s: &mut Statement<'_>, kind: OperandType) -> FaultResult<Option<Self>> {
        if !matches!(kind, OperandType::F16 | OperandType::F32 | OperandType::F64) {
            return Ok(None);
        }
        let scale = s.number("mul")?.unwrap_or(1) as f64 / s.number("div")?.unwrap_or(1) as f64;
        let clamps = s.flag("clamp");
        Ok((clamps || scale != 1.0).then_some(Self { scale, clamps }))
    }

    fn apply<T: Float>(self, results: &mut Results) {
        let [low, high] = &mut results.rows;
        for (low, high) in low.iter_mut().zip(high) {
            let value = T::from_raw(crate::wave::join(*low, *high)).widen() * self.scale;
            // A NaN is clamped to 0.
            let clamped = if value > 0.0 { value.min(1.0) } else { 0.0 };
            let bits = T::narrow(if self.clamps { clamped } else { value }).raw();
            (*low, *high) = (bits as u32, (bits >> 32) as u32);
        }
    }
}

/// One vector ALU operation with its operands.
pub struct Alu {
    op: LaneOp,
    sources: Vec<Source>,
    /// The row of the register file from which `op` reads each source.
    rows: [usize; 4],
    /// A bit for each source that must first be copied to a staging row. See [`Source::stage`].
    staged: u8,
    target: Option<Target>,
    /// The scalar registers that receive the result's lane mask.
    masks: [u8; 2],
    output_modifiers: Option<OutputModifiers>,
}

/// Results that are not yet written back, because an instruction must read all its sources first.
#[derive(Default)]
pub struct Pending {
    enabled: u64,
    halves: [Results; 2],
}

impl Pending {
    /// Returns the first lane's 32-bit value, and its bit of the lane mask.
    pub fn first_lane(&self) -> (u32, bool) {
        (self.halves[0].rows[0][0], self.halves[0].bits & 1 == 1)
    }
}

impl Alu {
    pub fn new(
        op: LaneOp,
        sources: Vec<Source>,
        target: Option<Target>,
        output_modifiers: Option<OutputModifiers>,
    ) -> Self {
        let mut rows = [0; 4];
        let mut staged = 0;
        for (index, source) in sources.iter().enumerate() {
            rows[index] = source.unmodified_register().unwrap_or(STAGING + 2 * index);
            staged |= u8::from(source.unmodified_register().is_none()) << index;
        }
        Self { op, sources, rows, staged, target, masks: [SINK; 2], output_modifiers }
    }

    /// Binds the operands and modifiers of the VOP1, VOP2, VOP3, VOPC, DPP and SDWA encodings.
    pub fn bind(op: LaneOp, s: &mut Statement<'_>) -> FaultResult<Self> {
        let mut operands = s.operands.clone().into_iter();
        let mut next = || operands.next();
        let destination = if op.value == OperandType::Absent { None } else { next() };
        let sets_exec = s.name.starts_with("v_cmpx");
        let names_mask = op.has_bit && !(sets_exec && s.context.arch.is_rdna());
        let mask = if names_mask { next() } else { None };

        let selects = s.list("op_sel")?.unwrap_or_default();
        let mut sources = Vec::new();
        for (index, kind) in
            op.sources.into_iter().take_while(|&k| k != OperandType::Absent).enumerate()
        {
            let mut operand = match (next(), kind, destination) {
                (Some(operand), ..) => operand,
                (None, OperandType::Bit | OperandType::Index, _) => {
                    Operand::at(Location::Scalar(VCC), 2)
                }
                (None, _, Some(destination)) if op.accumulates => destination,
                _ => return unsupported("too few operands"),
            };
            operand.high |= kind.bits() == 16 && selects.get(index) == Some(&1);
            sources.push(Source::new(operand, kind));
        }
        if next().is_some() {
            return unsupported("too many operands");
        }
        sources[0].dpp = Dpp::take(s)?;
        for (source, name) in sources.iter_mut().zip(["src0_sel", "src1_sel"]) {
            if let Some(field) = s.take(name) {
                source.field = Field::from_name(field)?;
            }
        }

        let target = match destination {
            Some(operand) => {
                let high = operand.high || selects.last() == Some(&1);
                let keeps = high || keeps_other_half(s);
                Some(match take_sdwa_target(s, operand.vector()?)? {
                    Some(target) => target,
                    None if op.value.bits() == 16 && keeps => Target::half(operand.vector()?, high),
                    None => Target::whole(operand.vector()?),
                })
            }
            None => None,
        };
        let named = mask.map_or(Ok(SINK), |operand| operand.scalar_destination())?;
        let output_modifiers = OutputModifiers::take(s, op.value)?;
        let masks = [named, if sets_exec { EXEC } else { SINK }];
        Ok(Self { masks, ..Self::new(op, sources, target, output_modifiers) })
    }

    /// Computes the results of the lanes in the mask `enabled`.
    #[inline(always)]
    pub fn compute(&self, wave: &mut Wave, mut enabled: u64, pending: &mut Pending) {
        let mut rows = self.rows;
        let staged = if wave.mode.flushes_f32_inputs() { u8::MAX } else { self.staged };
        if staged != 0 {
            for (index, source) in self.sources.iter().enumerate() {
                if staged >> index & 1 == 1 {
                    rows[index] = STAGING + 2 * index;
                    enabled &= source.stage(wave, rows[index]);
                }
            }
        }
        pending.enabled = enabled;
        for (half, (file, results)) in wave.halves.iter().zip(&mut pending.halves).enumerate() {
            if (enabled >> (32 * half)) as u32 == 0 {
                continue;
            }
            (self.op.run)(file, &rows, results);
            match (self.output_modifiers, self.op.value) {
                (None, _) => {}
                (Some(output_modifiers), OperandType::F16) => {
                    output_modifiers.apply::<f16>(results)
                }
                (Some(output_modifiers), OperandType::F32) => {
                    output_modifiers.apply::<f32>(results)
                }
                (Some(output_modifiers), _) => output_modifiers.apply::<f64>(results),
            }
            if wave.mode.flushes_f32_results() && self.op.value == OperandType::F32 {
                flush(&mut results.rows[0]);
            }
        }
    }

    #[inline(always)]
    pub fn commit(&self, wave: &mut Wave, pending: &Pending) {
        if let Some(target) = &self.target {
            let words = 1 + usize::from(self.op.value.bits() == 64);
            for (half, (file, results)) in wave.halves.iter_mut().zip(&pending.halves).enumerate() {
                let enabled = (pending.enabled >> (32 * half)) as u32;
                for (old, new) in file.0[target.register..].iter_mut().zip(&results.rows[..words]) {
                    match enabled {
                        u32::MAX if target.field == Field::WHOLE => *old = *new,
                        0 => {}
                        _ => merge(old, new, enabled, target),
                    }
                }
            }
        }
        if self.op.has_bit {
            let bits = crate::wave::join(pending.halves[0].bits, pending.halves[1].bits);
            self.masks.iter().for_each(|&mask| wave.set_mask(mask, bits & pending.enabled));
        }
    }
}

#[inline(always)]
fn merge(old: &mut [u32; 32], new: &[u32; 32], enabled: u32, target: &Target) {
    let low = Field { shift: 0, ..target.field };
    for ((old, &new), bit) in old.iter_mut().zip(new).zip(LANE_BITS) {
        let placed = low.extract(new, target.sign_extend) << target.field.shift;
        *old = if enabled & bit != 0 { *old & target.kept | placed } else { *old };
    }
}

fn take_sdwa_target(s: &mut Statement<'_>, register: usize) -> FaultResult<Option<Target>> {
    let Some(name) = s.take("dst_sel") else { return Ok(None) };
    let field = Field::from_name(name)?;
    let unused = s.take("dst_unused");
    let kept = if unused == Some("UNUSED_PRESERVE") { !field.mask() } else { 0 };
    Ok(Some(Target { register, field, kept, sign_extend: unused == Some("UNUSED_SEXT") }))
}

/// Whether a 16-bit result preserves the other half of its register. On gfx942, the opcodes
/// inherited from older architectures still clear the other half.
fn keeps_other_half(s: &Statement<'_>) -> bool {
    const NEWER: [&str; 8] =
        ["v_add_i", "v_sub_i", "v_mad_", "v_fma_", "v_div_fixup_", "v_min3", "v_max3", "v_med3"];
    let is_newer =
        NEWER.iter().any(|start| s.name.starts_with(start)) && !s.name.contains("legacy");
    s.context.arch.is_rdna() || is_newer
}
