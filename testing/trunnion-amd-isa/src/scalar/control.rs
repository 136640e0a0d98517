//! Branches, barriers, fences, clocks and the hardware registers.

use super::{ScalarDestination, ScalarSource};
use crate::code::{Decoded, Instruction, on_registers};
use crate::syntax::{Scope, Statement, integer, items};
use crate::vector::OperandType;
use crate::wave::{Mode, SCC, State, VCC, Wave};
use crate::{Fault, FaultResult, Memory, barrier, unsupported};

/// Whether the instruction is only a wait or a hint, which the interpreter can skip.
pub fn has_no_effect(s: &mut Statement<'_>) -> bool {
    const HINTS: &str = "s_nop v_nop s_waitcnt s_waitcnt_depctr s_waitcnt_vmcnt s_waitcnt_lgkmcnt \
        s_waitcnt_expcnt s_delay_alu s_clause s_setprio s_set_inst_prefetch_distance s_wakeup \
        s_dcache_inv s_dcache_wb s_icache_inv s_gl1_inv buffer_gl0_inv s_wait_alu \
        s_wait_loadcnt s_wait_storecnt s_wait_dscnt s_wait_kmcnt s_wait_expcnt s_wait_samplecnt \
        s_wait_bvhcnt s_wait_loadcnt_dscnt s_wait_storecnt_dscnt s_prefetch_inst \
        s_prefetch_inst_pc_rel s_prefetch_data s_prefetch_data_pc_rel";
    HINTS.split(' ').any(|hint| hint == s.name)
        || s.name == "s_sendmsg" && s.take("sendmsg") == Some("(MSG_DEALLOC_VGPRS)")
}

pub fn decode(s: &mut Statement<'_>) -> FaultResult<Option<Decoded>> {
    let next = s.context.next_pc;
    let control =
        |run: fn(&mut Wave) -> FaultResult| Decoded::Control(Box::new(move |wave, _| run(wave)));
    Ok(Some(match &*s.name.clone() {
        "s_endpgm" => control(barrier::end_wave),
        "s_barrier" => control(|wave| barrier::signal(wave).and_then(|()| barrier::wait(wave))),
        "s_barrier_signal" if names_workgroup_barrier(s)? => control(barrier::signal),
        "s_barrier_wait" if names_workgroup_barrier(s)? => control(barrier::wait),
        "s_sleep" => Decoded::Control(on_registers(|wave| wave.state = State::Yielding)),
        "s_trap" => return Err(Fault::Trap.into()),
        "s_code_end" => return Err(Fault::Illegal.into()),

        "s_branch" => branch(s, |_| true)?,
        "s_cbranch_scc0" => branch(s, |wave| wave.scalar(SCC) == 0)?,
        "s_cbranch_scc1" => branch(s, |wave| wave.scalar(SCC) != 0)?,
        "s_cbranch_vccz" => branch(s, |wave| wave.mask(VCC) == 0)?,
        "s_cbranch_vccnz" => branch(s, |wave| wave.mask(VCC) != 0)?,
        "s_cbranch_execz" => branch(s, |wave| wave.exec() == 0)?,
        "s_cbranch_execnz" => branch(s, |wave| wave.exec() != 0)?,
        "s_getpc_b64" => write_scalar(s, move |_, _| next)?,
        "s_setpc_b64" => {
            let target = ScalarSource::new(s.expect_operands::<1>()?[0], OperandType::U64)?;
            Decoded::Control(on_registers(move |wave| wave.pc = target.get(wave)))
        }
        "s_swappc_b64" => {
            let [link, target] = s.expect_operands()?;
            let link = ScalarDestination::new(link)?;
            let target = ScalarSource::new(target, OperandType::U64)?;
            Decoded::Control(on_registers(move |wave| {
                wave.pc = target.get(wave);
                link.set(wave, next);
            }))
        }

        // gfx1100 uses this instruction for a release of any scope, so assume the widest.
        "s_waitcnt_vscnt" => fence(|memory| memory.release()),
        "buffer_gl1_inv" => fence(|memory| memory.acquire()),
        "buffer_wbl2" | "buffer_inv" => match (&*s.name.clone(), s.flag("sc0"), s.flag("sc1")) {
            ("buffer_wbl2", true, true) => fence(|memory| memory.release()),
            ("buffer_inv", _, true) => fence(|memory| memory.acquire()),
            _ => Decoded::Nothing,
        },
        "global_wb" | "global_inv" => match (&*s.name.clone(), s.scope()?) {
            ("global_wb", Scope::System) => fence(|memory| memory.release()),
            ("global_inv", Scope::Agent | Scope::System) => fence(|memory| memory.acquire()),
            _ => Decoded::Nothing,
        },

        "s_memtime" | "s_memrealtime" => write_scalar(s, |_, memory| memory.clock())?,
        "s_sendmsg_rtn_b64" if s.take("sendmsg") == Some("(MSG_RTN_GET_REALTIME)") => {
            write_scalar(s, |_, memory| memory.clock())?
        }
        "s_getreg_b32" => match hardware_register(s)? {
            ("MODE", field) => write_scalar(s, move |wave, _| field.extract(wave.mode.bits()))?,
            ("SHADER_CYCLES" | "SHADER_CYCLES_LO", field) => {
                write_scalar(s, move |_, memory| field.extract(memory.clock() as u32))?
            }
            ("SHADER_CYCLES_HI", field) => {
                write_scalar(s, move |_, memory| field.extract((memory.clock() >> 32) as u32))?
            }
            (name, _) => return unsupported(format!("reading the register {name}")),
        },
        "s_setreg_b32" | "s_setreg_imm32_b32" => match hardware_register(s)? {
            ("MODE", field) => set_mode(s, field)?,
            (name, _) => return unsupported(format!("writing the register {name}")),
        },
        "s_round_mode" => set_mode(s, Field { offset: 0, mask: 0xf })?,
        "s_denorm_mode" => set_mode(s, Field { offset: 4, mask: 0xf })?,
        _ => return Ok(None),
    }))
}

fn names_workgroup_barrier(s: &Statement<'_>) -> FaultResult<bool> {
    Ok(s.expect_operands::<1>()?[0].integer()? as i16 == -1)
}

fn branch(s: &Statement<'_>, is_taken: impl Fn(&Wave) -> bool + 'static) -> FaultResult<Decoded> {
    let words = s.expect_operands::<1>()?[0].integer()? as i16;
    let target = s.context.next_pc.wrapping_add_signed(4 * i64::from(words));
    Ok(Decoded::Control(on_registers(move |wave| {
        if is_taken(wave) {
            wave.pc = target;
        }
    })))
}

fn fence(apply: fn(&mut dyn Memory)) -> Decoded {
    Decoded::Plain(Box::new(move |_, shared| {
        apply(shared.memory);
        Ok(())
    }))
}

fn write_scalar(
    s: &Statement<'_>,
    value: impl Fn(&Wave, &dyn Memory) -> u64 + 'static,
) -> FaultResult<Decoded> {
    let destination = ScalarDestination::new(s.expect_operands::<1>()?[0])?;
    Ok(Decoded::Plain(Box::new(move |wave, shared| {
        destination.set(wave, value(wave, shared.memory));
        Ok(())
    })))
}

#[derive(Clone, Copy)]
struct Field {
    offset: u32,
    mask: u32,
}

impl Field {
    fn extract(self, register: u32) -> u64 {
        (register >> self.offset & self.mask).into()
    }
}

/// Parses `hwreg(HW_REG_NAME)` or `hwreg(HW_REG_NAME, offset, size)`. The returned name lacks the
/// `WAVE_` that gfx1201 puts before some names.
fn hardware_register<'a>(s: &mut Statement<'a>) -> FaultResult<(&'a str, Field)> {
    let mut parts = items(s.take("hwreg").unwrap_or_default());
    let Some(name) = parts.next().and_then(|name| name.strip_prefix("HW_REG_")) else {
        return unsupported("a hardware register with no name");
    };
    let [offset, size] =
        [0, 32].map(|whole| parts.next().and_then(integer).unwrap_or(whole) as u32);
    Ok((name.trim_start_matches("WAVE_"), Field { offset, mask: u32::MAX >> (32 - size) }))
}

fn set_mode(s: &Statement<'_>, Field { offset, mask }: Field) -> FaultResult<Decoded> {
    let value = ScalarSource::new(s.expect_operands::<1>()?[0], OperandType::B32)?;
    let instruction: Instruction = Box::new(move |wave, _| {
        let others = wave.mode.bits() & !(mask << offset);
        wave.mode = Mode::new(others | (value.get(wave) as u32 & mask) << offset)?;
        Ok(())
    });
    Ok(Decoded::Plain(instruction))
}
