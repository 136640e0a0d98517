//! Loads, stores and atomics.

mod address;
mod atomic;
pub mod global;
pub mod lds;

use crate::code::Instruction;
use crate::scalar::ScalarSource;
use crate::syntax::{Operand, Scope, Statement};
use crate::vector::OperandType;
use crate::wave::{VgprFile, Wave, lanes_of};
use crate::{Caching, Fault, FaultResult};

/// The registers and the size of the data that a load or a store transfers in each lane.
#[derive(Clone, Copy)]
struct LaneData {
    register: usize,
    bytes: usize,
    signed: bool,
    /// For an access to half a register, the bit offset of that half.
    half: Option<u32>,
}

impl LaneData {
    /// Parses the `words` of the mnemonic after `load` or `store`, such as `d16`, `hi`, `u8`.
    fn new(words: &[&str], operand: Operand) -> Option<Self> {
        let is_size = |word: &&&str| !["d16", "hi"].contains(word);
        let [&size] = words.iter().filter(is_size).collect::<Vec<_>>()[..] else { return None };
        let half = words.contains(&"d16").then(|| if words.contains(&"hi") { 16 } else { 0 });
        let signed = ["i8", "i16", "sbyte", "sshort"].contains(&size);
        Some(Self { register: operand.vector().ok()?, bytes: bytes_of(size)?, signed, half })
    }

    /// Copies `bytes` into a lane's registers. `N` equals `self.bytes`.
    #[inline(always)]
    fn load<const N: usize>(&self, file: &mut VgprFile, lane: usize, bytes: &[u8; N]) {
        let rows = &mut file.0[self.register..][..N.div_ceil(4)];
        if N >= 4 {
            for (row, word) in rows.iter_mut().zip(bytes.as_chunks().0) {
                row[lane % 32] = u32::from_le_bytes(*word);
            }
            return;
        }
        let fill = if self.signed && bytes[N - 1] >= 0x80 { u32::MAX } else { 0 };
        let value = bytes.iter().rfold(fill, |value, &byte| value << 8 | u32::from(byte));
        let register = &mut rows[0][lane % 32];
        *register = match self.half {
            Some(shift) => *register & !(0xffff << shift) | (value & 0xffff) << shift,
            None => value,
        };
    }

    #[inline(always)]
    fn store<const N: usize>(&self, file: &VgprFile, lane: usize, bytes: &mut [u8; N]) {
        let shift = if N < 4 { self.half.unwrap_or(0) } else { 0 };
        for (bytes, row) in bytes.chunks_mut(4).zip(&file.0[self.register..][..N.div_ceil(4)]) {
            bytes.copy_from_slice(&(row[lane % 32] >> shift).to_le_bytes()[..N.min(4)]);
        }
    }
}

/// Visits the active lanes of one half of a wave. The loop unrolls when every lane is active.
#[inline(always)]
fn each_lane(exec: u64, half: usize, mut visit: impl FnMut(usize)) {
    match (exec >> (32 * half)) as u32 {
        u32::MAX => (0..32).for_each(visit),
        some => lanes_of(some.into()).for_each(|lane| visit(lane % 32)),
    }
}

fn bytes_of(size: &str) -> Option<usize> {
    match size {
        "byte" | "ubyte" | "sbyte" => Some(1),
        "short" | "ushort" | "sshort" => Some(2),
        "dword" => Some(4),
        _ => match size.strip_prefix("dwordx") {
            Some(words) => words.parse::<usize>().ok().map(|words| 4 * words),
            None => size.strip_prefix(['b', 'u', 'i'])?.parse::<usize>().ok().map(|bits| bits / 8),
        },
    }
}

/// Calls the instance of a generic function for the number of bytes that each lane transfers.
macro_rules! by_size {
    ($statement:expr, $bytes:expr, $function:ident($($argument:expr),*)) => {
        match $bytes {
            1 => Ok($function::<1>($($argument),*)),
            2 => Ok($function::<2>($($argument),*)),
            4 => Ok($function::<4>($($argument),*)),
            8 => Ok($function::<8>($($argument),*)),
            12 => Ok($function::<12>($($argument),*)),
            16 => Ok($function::<16>($($argument),*)),
            _ => $statement.unknown(),
        }
    };
}
use by_size;

/// Returns `len` bytes at `offset` in LDS or private memory. `what` names the segment in a fault.
#[inline(always)]
fn segment_bytes<'a>(
    segment: &'a mut [u8],
    what: &str,
    offset: u32,
    len: usize,
) -> FaultResult<&'a mut [u8]> {
    #[cold]
    fn out_of_range(what: &str, offset: u32, len: usize, size: usize) -> Box<Fault> {
        Fault::OutOfRange(format!("{len} bytes at {offset} in {size} bytes of {what}")).into()
    }
    let size = segment.len();
    segment
        .get_mut(offset as usize..offset as usize + len)
        .ok_or_else(|| out_of_range(what, offset, len, size))
}

fn private_bytes(wave: &mut Wave, lane: usize, offset: u32, len: usize) -> FaultResult<&mut [u8]> {
    let size = wave.scratch.len() / wave.lanes();
    segment_bytes(&mut wave.scratch[lane * size..][..size], "private memory", offset, len)
}

pub fn scalar_load(s: &mut Statement<'_>) -> FaultResult<Instruction> {
    let Some(bytes @ ..=64) = s.name.strip_prefix("s_load_").and_then(bytes_of) else {
        return s.unknown();
    };
    let [to, base, offset] = s.expect_operands()?;
    let to = usize::from(to.scalar_destination()?);
    let base = ScalarSource::new(base, OperandType::U64)?;
    let offset = ScalarSource::new(offset, OperandType::U64)?;
    let extra = s.number("offset")?.unwrap_or(0);
    let is_coherent = s.flag("glc") || s.scope()? >= Scope::Agent;
    let caching = if is_coherent { Caching::Coherent } else { Caching::Cached };
    s.flag("dlc");
    s.take("th");
    let is_signed = s.name.starts_with("s_load_i");
    let aligned = !(bytes.min(4) as u64 - 1);
    Ok(Box::new(move |wave, shared| {
        // Hardware ignores the misaligned bits of each part, not those of the sum.
        let parts = [base.get(wave), offset.get(wave), extra as u64];
        let address = parts.iter().fold(0u64, |sum, part| sum.wrapping_add(part & aligned));
        let buffer = &mut [0; 64][..bytes.max(4)];
        shared.memory.read(address, &mut buffer[..bytes], caching)?;
        if is_signed && buffer[bytes - 1] >= 0x80 {
            buffer[bytes..].fill(0xff);
        }
        for (register, word) in wave.scalars[to..].iter_mut().zip(buffer.as_chunks().0) {
            *register = u32::from_le_bytes(*word);
        }
        Ok(())
    }))
}
