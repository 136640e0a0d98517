//! Splits a module into instructions.
//!
//! `rspirv` could do this, but its parser panics on a truncated string.

use spirv::Op;

use crate::{Error, Result};

/// The id of a type, a value, a function or a label.
pub type Id = u32;

/// The length of a module's header, in words.
pub const HEADER_WORDS: usize = 5;

/// The specification's limit on the number of ids.
const MAX_BOUND: u32 = 4_194_303;

/// Converts a module's bytes, which need not be aligned, to words.
pub fn words(bytes: &[u8]) -> Result<Vec<u32>> {
    if !bytes.starts_with(&spirv::MAGIC_NUMBER.to_le_bytes()) {
        return Err(Error::new("not little-endian SPIR-V: it does not start with 03 02 23 07"));
    }
    match bytes.as_chunks() {
        (words, []) => Ok(words.iter().copied().map(u32::from_le_bytes).collect()),
        _ => Err(damaged(format_args!("the module's {} bytes are not whole words", bytes.len()))),
    }
}

/// Creates the error for a malformed module.
pub fn damaged(fault: impl std::fmt::Display) -> Error {
    Error::new(format!("the SPIR-V is damaged: {fault}"))
}

/// The fields of a module's header that this crate reads.
pub struct Header {
    /// The SPIR-V version, as major and minor.
    pub version: (u8, u8),
    /// An exclusive upper bound on the module's ids.
    pub bound: Id,
}

/// One instruction. Its operands are bounds-checked as they are read.
#[derive(Clone, Copy)]
pub struct Instruction<'a> {
    pub(super) opcode: u32,
    /// Every word after the first, including the result type and result id.
    pub operands: &'a [u32],
}

/// Splits a module into its header and its instructions.
pub fn parse(words: &[u32]) -> Result<(Header, Vec<Instruction<'_>>)> {
    let Some((&[spirv::MAGIC_NUMBER, version, _, bound, _], mut rest)) =
        words.split_first_chunk::<HEADER_WORDS>()
    else {
        return Err(damaged("the module has no header"));
    };
    if bound > MAX_BOUND {
        return Err(damaged(format_args!(
            "the header claims {bound} ids, and the limit is {MAX_BOUND}"
        )));
    }
    let mut instructions = Vec::new();
    while let Some(first) = rest.first() {
        let len = (first >> 16) as usize;
        let Some(([_, operands @ ..], after)) = rest.split_at_checked(len) else {
            let at = words.len() - rest.len();
            let left = rest.len();
            return Err(damaged(format_args!(
                "the instruction at word {at} claims {len} of the {left} words that are left"
            )));
        };
        instructions.push(Instruction { opcode: first & 0xFFFF, operands });
        rest = after;
    }
    let [_, major, minor, _] = version.to_be_bytes();
    Ok((Header { version: (major, minor), bound }, instructions))
}

/// Appends an instruction to `out`. There must be fewer than 65,535 operands.
pub fn emit(out: &mut Vec<u32>, op: Op, operands: &[u32]) {
    Instruction { opcode: op as u32, operands }.copy_to(out);
}

impl<'a> Instruction<'a> {
    /// Appends the instruction's words to `out`.
    pub fn copy_to(&self, out: &mut Vec<u32>) {
        out.push((self.operands.len() as u32 + 1) << 16 | self.opcode);
        out.extend(self.operands);
    }

    /// Returns the opcode, or `None` if the `spirv` crate does not know it.
    pub fn op(&self) -> Option<Op> {
        Op::from_u32(self.opcode)
    }

    /// Returns the opcode's name for messages, such as `OpLoad`.
    pub fn name(&self) -> String {
        self.op().map_or_else(|| format!("opcode {}", self.opcode), |op| format!("Op{op:?}"))
    }

    /// Returns the first `N` operands, and the rest.
    pub fn split<const N: usize>(&self) -> Result<([u32; N], &'a [u32])> {
        let (first, rest) = self.operands.split_first_chunk().ok_or_else(|| self.malformed())?;
        Ok((*first, rest))
    }

    /// Returns the first `N` operands.
    pub fn first<const N: usize>(&self) -> Result<[u32; N]> {
        Ok(self.split()?.0)
    }

    /// Returns the literal string that starts at operand `at`.
    pub fn string(&self, at: usize) -> Result<String> {
        let bytes = self.operands.iter().skip(at).flat_map(|word| word.to_le_bytes());
        let len = bytes.clone().position(|byte| byte == 0).ok_or_else(|| self.malformed())?;
        String::from_utf8(bytes.take(len).collect()).map_err(|_| self.malformed())
    }

    /// Creates the error for an instruction whose operands are invalid.
    pub fn malformed(&self) -> Error {
        damaged(format_args!("an {} has the wrong operands", self.name()))
    }
}
