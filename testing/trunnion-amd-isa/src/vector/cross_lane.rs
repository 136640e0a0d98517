//! Moves between lanes, and between a lane and a scalar register.

use crate::code::{Instruction, on_registers};
use crate::scalar::{ScalarDestination, ScalarSource};
use crate::syntax::{Operand, Statement, integer, items};
use crate::vector::OperandType;
use crate::wave::{Wave, lanes_of};
use crate::{Arch, FaultResult, unsupported};

pub fn decode(s: &mut Statement<'_>) -> FaultResult<Option<Instruction>> {
    let value = |operand| ScalarSource::new(operand, OperandType::B32);
    Ok(Some(match &*s.name.clone() {
        "v_readfirstlane_b32" => {
            let [to, from] = s.expect_operands()?;
            read_lane(to, from, |wave| lanes_of(wave.exec()).next().unwrap_or(0))?
        }
        "v_readlane_b32" => {
            let [to, from, lane] = s.expect_operands()?;
            let lane = value(lane)?;
            read_lane(to, from, move |wave| lane.get(wave) as usize % wave.lanes())?
        }
        "v_writelane_b32" => {
            let [to, from, lane] = s.expect_operands()?;
            let to = to.vector()?;
            let from = value(from)?;
            let lane = value(lane)?;
            on_registers(move |wave| {
                *wave.lane_mut(to, lane.get(wave) as usize % wave.lanes()) = from.get(wave) as u32;
            })
        }
        "v_swap_b32" | "v_swap_b16" => swap(s)?,
        "v_permlane64_b32" if s.context.lanes == 32 => on_registers(|_| {}),
        "v_permlane64_b32" => {
            let [to, from] = s.expect_operands()?;
            shuffle(to, from, Inactive::IsRead, |_, lane| lane ^ 32)?
        }
        name @ ("v_permlane16_b32" | "v_permlanex16_b32") => {
            let [to, from, low, high] = s.expect_operands()?;
            let low = value(low)?;
            let high = value(high)?;
            let cross = 16 * usize::from(name.contains('x'));
            let inactive = match s.bits("op_sel")?.unwrap_or(0) & 3 {
                0 => Inactive::StopsWrite,
                2 => Inactive::IsZero,
                _ => Inactive::IsRead,
            };
            shuffle(to, from, inactive, move |wave, lane| {
                let selectors = low.get(wave) | high.get(wave) << 32;
                (lane & !15 ^ cross) | (selectors >> (4 * (lane % 16))) as usize & 15
            })?
        }
        _ => return Ok(None),
    }))
}

/// Decodes the `ds_` instructions that use the LDS crossbar but access no LDS memory.
pub fn decode_lds_permute(s: &mut Statement<'_>) -> FaultResult<Option<Instruction>> {
    if s.name == "ds_swizzle_b32" {
        let [to, from] = s.expect_operands()?;
        let pattern = swizzle(s.take("offset").unwrap_or("0"))?;
        return shuffle(to, from, Inactive::IsZero, move |_, lane| pattern(lane)).map(Some);
    }
    if s.name != "ds_bpermute_b32" && s.name != "ds_permute_b32" {
        return Ok(None);
    }
    let [to, addresses, from] = s.expect_operands()?;
    let addresses = addresses.vector()?;
    let offset = s.number("offset")?.unwrap_or(0) as usize;
    // On gfx1100, a permute cannot reach the other half of a 64-lane wave.
    let reach = if s.context.arch == Arch::Gfx1100 { 31 } else { s.context.lanes - 1 };
    let other = move |wave: &Wave, lane: usize| {
        lane & !reach | ((wave.lane(addresses, lane) as usize + offset) / 4) & reach
    };
    if s.name == "ds_bpermute_b32" {
        return shuffle(to, from, Inactive::IsZero, other).map(Some);
    }
    let to = to.vector()?;
    let from = from.vector()?;
    Ok(Some(on_registers(move |wave| {
        let mut values = [0; 64];
        lanes_of(wave.exec()).for_each(|lane| values[other(wave, lane)] = wave.lane(from, lane));
        lanes_of(wave.exec()).for_each(|lane| *wave.lane_mut(to, lane) = values[lane]);
    })))
}

/// Parses LLVM's spelling of `ds_swizzle_b32`'s offset into a map from lane to source lane.
fn swizzle(offset: &str) -> FaultResult<Box<dyn Fn(usize) -> usize>> {
    let parts: Vec<_> = items(offset.trim_start_matches("swizzle")).collect();
    let numbers: Vec<_> = parts.iter().filter_map(|part| Some(integer(part)? as usize)).collect();
    Ok(match (parts[0], &numbers[..]) {
        ("0", _) => Box::new(|lane| lane & 32),
        ("QUAD_PERM", &[a, b, c, d]) => Box::new(move |lane| lane & !3 | [a, b, c, d][lane % 4]),
        ("SWAP", &[size]) => Box::new(move |lane| lane ^ size),
        ("REVERSE", &[size]) => Box::new(move |lane| lane ^ (size - 1)),
        ("BROADCAST", &[size, index]) => Box::new(move |lane| lane & !(size - 1) | index),
        ("BITMASK_PERM", _) => {
            // The pattern has a letter for each bit of the lane index: 0, 1, p (preserve) or i
            // (invert).
            let mask = |letters: &str| {
                let pattern = parts[1].trim_matches('"').chars();
                pattern.fold(0, |mask, letter| mask << 1 | usize::from(letters.contains(letter)))
            };
            let kept = 32 | mask("pi");
            let flipped = mask("1i");
            Box::new(move |lane| lane & kept ^ flipped)
        }
        _ => return unsupported(format!("the pattern {offset}")),
    })
}

/// What happens when a lane reads from a lane that EXEC has disabled.
#[derive(Clone, Copy, PartialEq)]
enum Inactive {
    IsRead,
    IsZero,
    StopsWrite,
}

fn shuffle(
    to: Operand,
    from: Operand,
    inactive: Inactive,
    source_of: impl Fn(&Wave, usize) -> usize + 'static,
) -> FaultResult<Instruction> {
    let to = to.vector()?;
    let from = from.vector()?;
    Ok(on_registers(move |wave| {
        let values = wave.gather(from);
        let exec = wave.exec();
        for lane in lanes_of(exec) {
            let source = source_of(wave, lane);
            if exec >> source & 1 == 1 || inactive == Inactive::IsRead {
                *wave.lane_mut(to, lane) = values[source];
            } else if inactive == Inactive::IsZero {
                *wave.lane_mut(to, lane) = 0;
            }
        }
    }))
}

fn read_lane(
    to: Operand,
    from: Operand,
    lane: impl Fn(&Wave) -> usize + 'static,
) -> FaultResult<Instruction> {
    let to = ScalarDestination::new(to)?;
    let from = from.vector()?;
    Ok(on_registers(move |wave| to.set(wave, wave.lane(from, lane(wave)).into())))
}

fn swap(s: &Statement<'_>) -> FaultResult<Instruction> {
    let [a, b] = s.expect_operands()?;
    let mask = if s.name.ends_with("16") { 0xffff } else { u32::MAX };
    let locations = [(a.vector()?, 16 * u32::from(a.high)), (b.vector()?, 16 * u32::from(b.high))];
    Ok(on_registers(move |wave| {
        for lane in lanes_of(wave.exec()) {
            let [a, b] = locations.map(|(register, shift)| wave.lane(register, lane) >> shift);
            for (register, shift) in locations {
                *wave.lane_mut(register, lane) ^= ((a ^ b) & mask) << shift;
            }
        }
    }))
}
