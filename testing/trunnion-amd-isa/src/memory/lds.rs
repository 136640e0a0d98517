//! Instructions on the local data share (LDS), the memory that a workgroup's waves share.

use super::atomic::{self, Atomic};
use super::{LaneData, by_size, segment_bytes};
use crate::FaultResult;
use crate::code::{Instruction, vectorised};
use crate::syntax::{Operand, Statement};
use crate::vector::cross_lane;
use crate::wave::lanes_of;

pub fn decode(s: &mut Statement<'_>) -> FaultResult<Instruction> {
    if let Some(instruction) = cross_lane::decode_lds_permute(s)? {
        return Ok(instruction);
    }
    // Translates gfx942's mnemonics to gfx1100's.
    const RENAMED: [(&str, &str); 5] = [
        ("2st64_", "_2addr_stride64_"),
        ("read2_", "read_2addr_"),
        ("write2_", "write_2addr_"),
        ("read", "load"),
        ("write", "store"),
    ];
    let name = RENAMED.iter().fold(s.name.clone(), |name, (old, new)| name.replace(old, new));
    let words: Vec<_> = name.split('_').skip(1).filter(|&word| word != "rtn").collect();
    let (is_load, stride, words) = match words[..] {
        [verb @ ("load" | "store"), ref rest @ ..] => match rest {
            ["2addr", "stride64", rest @ ..] => (verb == "load", Some(64), rest),
            ["2addr", rest @ ..] => (verb == "load", Some(1), rest),
            _ => (verb == "load", None, rest),
        },
        _ => return atomic(s, &words),
    };
    let (addresses, first, second) = match (is_load, &s.operands[..]) {
        (true, &[data, addresses]) | (false, &[addresses, data]) => (addresses, data, None),
        (false, &[addresses, first, second]) => (addresses, first, Some(second.vector()?)),
        _ => return s.unknown(),
    };
    let Some(data) = LaneData::new(words, first) else { return s.unknown() };
    let mut offset = |name| FaultResult::Ok(s.number(name)?.unwrap_or(0) as u32);
    let parts = match stride {
        None => vec![(data, offset("offset")?)],
        Some(stride) => {
            let unit = stride * data.bytes as u32;
            let register = data.register + data.bytes / 4;
            let second = LaneData { register: second.unwrap_or(register), ..data };
            vec![(data, unit * offset("offset0")?), (second, unit * offset("offset1")?)]
        }
    };
    let addresses = addresses.vector()?;
    by_size!(s, data.bytes, transfer(is_load, addresses, parts))
}

/// Builds an LDS load or store. `parts` has the data and the offset of each of the instruction's
/// one or two accesses.
fn transfer<const N: usize>(
    is_load: bool,
    addresses: usize,
    parts: Vec<(LaneData, u32)>,
) -> Instruction {
    vectorised(
        #[inline(always)]
        move |wave, shared| {
            let exec = wave.exec();
            let lds = &mut *shared.lds;
            for (half, file) in wave.halves.iter_mut().enumerate() {
                let active = (exec >> (32 * half)) as u32;
                let addresses = file.0[addresses];
                for &(data, offset) in &parts {
                    for lane in lanes_of(active.into()) {
                        let bytes = segment_bytes(
                            lds,
                            "LDS",
                            addresses[lane % 32].wrapping_add(offset),
                            N,
                        )?;
                        let bytes = &mut bytes.as_chunks_mut::<N>().0[0];
                        if is_load {
                            data.load(file, lane, bytes)
                        } else {
                            data.store(file, lane, bytes)
                        }
                    }
                }
            }
            Ok(())
        },
    )
}

fn atomic(s: &mut Statement<'_>, words: &[&str]) -> FaultResult<Instruction> {
    let Some(atomic) = Atomic::find(words) else { return s.unknown() };
    let mut registers = s.operands.iter().map(Operand::vector).collect::<FaultResult<Vec<_>>>()?;
    let result = s.name.contains("_rtn").then(|| registers.remove(0));
    let ([addresses, first @ second] | [addresses, first, second]) = registers[..] else {
        return s.unknown();
    };
    let offset = s.number("offset")?.unwrap_or(0) as u32;
    Ok(Box::new(move |wave, shared| {
        for lane in lanes_of(wave.exec()) {
            let [first, second] = [first, second].map(|register| atomic.read(wave, register, lane));
            let address = wave.lane(addresses, lane).wrapping_add(offset);
            let bytes = segment_bytes(shared.lds, "LDS", address, atomic.bytes)?;
            let old = atomic::update(bytes, |old| (atomic.change)(old, first, second));
            if let Some(register) = result {
                atomic.write(wave, register, lane, old);
            }
        }
        Ok(())
    }))
}
