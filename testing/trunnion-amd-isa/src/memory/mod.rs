//! Loads, stores and atomics.

mod address;
mod atomic;
pub mod global;
pub mod lds;

use crate::code::Instruction;
use crate::scalar::Value;
use crate::syntax::{Operand, Statement};
use crate::vector::Kind;
use crate::wave::{File, Wave, lanes_of};
use crate::{Caching, Fault, Outcome};

/// What a load or a store moves in each lane.
#[derive(Clone, Copy)]
struct Data {
    register: usize,
    bytes: usize,
    signed: bool,
    /// For an access to half a register, that half's shift.
    half: Option<u32>,
}

impl Data {
    /// `words` are those of the mnemonic after `load` or `store`, such as `d16`, `hi`, `u8`.
    fn new(words: &[&str], operand: Operand) -> Option<Self> {
        let is_size = |word: &&&str| !["d16", "hi"].contains(word);
        let [&size] = words.iter().filter(is_size).collect::<Vec<_>>()[..] else { return None };
        let half = words.contains(&"d16").then(|| if words.contains(&"hi") { 16 } else { 0 });
        let signed = ["i8", "i16", "sbyte", "sshort"].contains(&size);
        Some(Self { register: operand.vector().ok()?, bytes: bytes_of(size)?, signed, half })
    }

    /// `N` is `self.bytes`.
    #[inline(always)]
    fn load<const N: usize>(&self, file: &mut File, lane: usize, bytes: &[u8; N]) {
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
    fn store<const N: usize>(&self, file: &File, lane: usize, bytes: &mut [u8; N]) {
        let shift = if N < 4 { self.half.unwrap_or(0) } else { 0 };
        for (bytes, row) in bytes.chunks_mut(4).zip(&file.0[self.register..][..N.div_ceil(4)]) {
            bytes.copy_from_slice(&(row[lane % 32] >> shift).to_le_bytes()[..N.min(4)]);
        }
    }
}

/// Visits the active lanes of one half of a wave, in a loop that unrolls if all are.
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

/// Calls a function that is generic over the bytes that a lane moves.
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

/// `len` bytes of LDS or of private memory.
#[inline(always)]
fn within<'a>(segment: &'a mut [u8], what: &str, offset: u32, len: usize) -> Outcome<&'a mut [u8]> {
    #[cold]
    fn beyond(what: &str, offset: u32, len: usize, size: usize) -> Box<Fault> {
        Fault::OutOfRange(format!("{len} bytes at {offset} in {size} bytes of {what}")).into()
    }
    let size = segment.len();
    segment
        .get_mut(offset as usize..offset as usize + len)
        .ok_or_else(|| beyond(what, offset, len, size))
}

fn private(wave: &mut Wave, lane: usize, offset: u32, len: usize) -> Outcome<&mut [u8]> {
    let size = wave.scratch.len() / wave.lanes();
    within(&mut wave.scratch[lane * size..][..size], "private memory", offset, len)
}

pub fn scalar_load(s: &mut Statement<'_>) -> Outcome<Instruction> {
    let Some(bytes @ ..=64) = s.name.strip_prefix("s_load_").and_then(bytes_of) else {
        return s.unknown();
    };
    let [to, base, offset] = s.exactly()?;
    let (to, base) = (usize::from(to.scalar_destination()?), Value::new(base, Kind::U64)?);
    let (offset, extra) = (Value::new(offset, Kind::U64)?, s.number("offset")?.unwrap_or(0));
    let caching = if s.flag("glc") { Caching::Coherent } else { Caching::Cached };
    s.flag("dlc");
    Ok(Box::new(move |wave, shared| {
        let address = base.get(wave).wrapping_add(offset.get(wave)).wrapping_add_signed(extra);
        let buffer = &mut [0; 64][..bytes];
        shared.memory.read(address & !3, buffer, caching)?;
        for (register, word) in wave.scalars[to..].iter_mut().zip(buffer.as_chunks().0) {
            *register = u32::from_le_bytes(*word);
        }
        Ok(())
    }))
}
