//! A vector operation's source, with its modifiers.

use half::f16;

use super::dpp::Dpp;
use super::lane::{Lane, OperandType};
use crate::syntax::{Location, Operand};
use crate::wave::{Row, Wave};
use crate::{FaultResult, unsupported};

/// A bit field of a register.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Field {
    pub shift: u32,
    pub bits: u32,
}

impl Field {
    pub const WHOLE: Self = Self { shift: 0, bits: 32 };

    pub fn half(high: bool) -> Self {
        Self { shift: 16 * u32::from(high), bits: 16 }
    }

    /// Parses the value of an SDWA `_sel` modifier, such as `BYTE_1`.
    pub fn from_name(name: &str) -> FaultResult<Self> {
        match name.split_once('_').map(|(unit, index)| (unit, index.parse::<u32>())) {
            Some(("BYTE", Ok(index))) => Ok(Self { shift: 8 * index, bits: 8 }),
            Some(("WORD", Ok(index))) => Ok(Self::half(index == 1)),
            _ if name == "DWORD" => Ok(Self::WHOLE),
            _ => unsupported(format!("the selection {name}")),
        }
    }

    pub fn mask(self) -> u32 {
        u32::MAX >> (32 - self.bits) << self.shift
    }

    pub fn extract(self, register: u32, signed: bool) -> u32 {
        let top = register << (32 - self.bits - self.shift);
        if signed { (top as i32 >> (32 - self.bits)) as u32 } else { top >> (32 - self.bits) }
    }
}

#[derive(Clone, Copy)]
enum Origin {
    Vector(usize),
    Scalar(u8),
    Constant(u64),
    Mask(u8),
    Index,
}

pub struct Source {
    origin: Origin,
    pub kind: OperandType,
    pub dpp: Option<Box<Dpp>>,
    pub field: Field,
    sign_extend: bool,
    /// Whether the source is an f16 that the operation reads as an f32.
    pub widens: bool,
    absolute: bool,
    negate: bool,
}

impl Source {
    pub fn new(operand: Operand, kind: OperandType) -> Self {
        let origin = match (operand.location, kind) {
            (_, OperandType::Index) => Origin::Index,
            (Location::Scalar(first), OperandType::Bit) => Origin::Mask(first),
            (Location::Scalar(first), _) => Origin::Scalar(first),
            (Location::Vector(first), _) => Origin::Vector(first),
            (location, _) => Origin::Constant(kind.constant(location)),
        };
        let Operand { sign_extend, absolute, negate, high, .. } = operand;
        let field = if high { Field::half(true) } else { Field::WHOLE };
        Self { origin, kind, dpp: None, field, sign_extend, widens: false, absolute, negate }
    }

    /// Returns the source's vector register, if the operation can read it without staging.
    pub fn unmodified_register(&self) -> Option<usize> {
        let is_changed = self.field != Field::WHOLE || self.widens || self.absolute || self.negate;
        match self.origin {
            Origin::Vector(first) if !is_changed && self.dpp.is_none() => Some(first),
            _ => None,
        }
    }

    /// Writes the source's values, with its modifiers applied, to the rows that start at `staging`.
    /// Returns the mask of the lanes that DPP allows to write.
    #[inline(always)]
    pub fn stage(&self, wave: &mut Wave, staging: usize) -> u64 {
        let words = 1 + usize::from(self.kind.bits() == 64);
        let mut enabled = u64::MAX;
        for word in 0..words {
            for half in 0..wave.halves.len() {
                wave.halves[half].0[staging + word] = self.row(wave, half, word);
            }
            if let Some(dpp) = &self.dpp {
                enabled = dpp.permute(wave, staging + word);
            }
        }
        let flushes = self.kind == OperandType::F32 && wave.mode.flushes_f32_inputs();
        for file in &mut wave.halves {
            let top = &mut file.0[staging + words - 1];
            self.modify(top);
            if flushes {
                flush(top);
            }
        }
        enabled
    }

    #[inline(always)]
    fn row(&self, wave: &Wave, half: usize, word: usize) -> Row {
        match self.origin {
            Origin::Vector(first) => wave.halves[half].0[first + word],
            Origin::Scalar(first) => [wave.scalar(first + word as u8); 32],
            Origin::Constant(bits) => [(bits >> (32 * word)) as u32; 32],
            Origin::Mask(first) => {
                let mask = wave.scalar(first + half as u8);
                std::array::from_fn(|lane| mask & LANE_BITS[lane])
            }
            Origin::Index => std::array::from_fn(|lane| (32 * half + lane) as u32),
        }
    }

    #[inline(always)]
    fn modify(&self, row: &mut Row) {
        if self.field != Field::WHOLE {
            row.iter_mut().for_each(|value| *value = self.field.extract(*value, self.sign_extend));
        }
        if self.widens {
            row.iter_mut()
                .for_each(|value| *value = f16::from_raw((*value).into()).to_f32().to_bits());
        }
        if self.absolute || self.negate {
            let sign = if self.kind.bits() == 16 && !self.widens { 1 << 15 } else { 1 << 31 };
            let clear = sign * u32::from(self.absolute);
            let flip = sign * u32::from(self.negate);
            row.iter_mut().for_each(|value| *value = *value & !clear ^ flip);
        }
    }
}

/// Each lane's bit in a mask. A loop that tests these bits vectorises, but a loop that shifts does
/// not.
pub const LANE_BITS: Row = {
    let mut bits = [0; 32];
    let mut lane = 0;
    while lane < 32 {
        bits[lane] = 1 << lane;
        lane += 1;
    }
    bits
};

/// Turns f32 denormals into zeros.
pub fn flush(row: &mut Row) {
    row.iter_mut().filter(|bits| **bits & 0x7f80_0000 == 0).for_each(|bits| *bits &= 1 << 31);
}
