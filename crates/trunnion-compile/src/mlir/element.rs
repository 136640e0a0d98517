//! The types of tensor elements and scalars.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Element {
    Bool,
    /// A dimension or a position. No tensor holds this type.
    Index,
    Signed(u32),
    Unsigned(u32),
    F8E4M3Fn,
    F8E4M3Fnuz,
    F8E5M2,
    F8E5M2Fnuz,
    F16,
    Bf16,
    F32,
    F64,
}

impl Element {
    pub const I32: Self = Self::Signed(32);
    pub const I64: Self = Self::Signed(64);
    pub const U8: Self = Self::Unsigned(8);
    pub const U64: Self = Self::Unsigned(64);

    pub fn is_float(self) -> bool {
        !self.is_integer() && self != Self::Bool
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Self::Index | Self::Signed(_) | Self::Unsigned(_))
    }

    pub fn is_unsigned(self) -> bool {
        matches!(self, Self::Bool | Self::Unsigned(_))
    }

    pub fn is_float8(self) -> bool {
        self.is_float() && self.bits() == 8
    }

    pub fn bits(self) -> u32 {
        match self {
            Self::Bool => 1,
            Self::Signed(bits) | Self::Unsigned(bits) => bits,
            Self::F8E4M3Fn | Self::F8E4M3Fnuz | Self::F8E5M2 | Self::F8E5M2Fnuz => 8,
            Self::F16 | Self::Bf16 => 16,
            Self::F32 => 32,
            Self::Index | Self::F64 => 64,
        }
    }

    /// The size of an element inside the function, where nothing is packed.
    pub fn bytes(self) -> usize {
        self.bits().div_ceil(8) as usize
    }

    /// Whether several elements share a byte in files, inputs and outputs.
    pub fn is_packed(self) -> bool {
        self.is_integer() && self.bits() < 8
    }

    /// The type in which arithmetic on this type is computed.
    pub fn widened(self) -> Self {
        if self.is_float() && self.bits() < 32 { Self::F32 } else { self }
    }

    /// The least and the greatest value of an integer type.
    pub fn integer_range(self) -> (i128, i128) {
        let count = 1_i128 << self.bits();
        if self.is_unsigned() { (0, count - 1) } else { (-count / 2, count / 2 - 1) }
    }

    /// The greatest finite value of a float type.
    pub fn float_max(self) -> f64 {
        match self {
            Self::F8E4M3Fn => 448.0,
            Self::F8E4M3Fnuz => 240.0,
            Self::F8E5M2 | Self::F8E5M2Fnuz => 57344.0,
            Self::F16 => half::f16::MAX.into(),
            Self::Bf16 => half::bf16::MAX.into(),
            Self::F32 => f32::MAX.into(),
            _ => f64::MAX,
        }
    }

    /// The MLIR type of a scalar.
    pub(super) fn scalar_type(self) -> String {
        match self {
            Self::Signed(bits) | Self::Unsigned(bits) => format!("i{}", bits.max(8)),
            _ => self.to_string(),
        }
    }

    /// The type in which a tensor stores this element. Booleans and packed integers take a byte
    /// each, because IREE's compiler mishandles tensors of narrower elements.
    pub(super) fn stored(self) -> Self {
        match self {
            Self::Bool => Self::U8,
            Self::Index => Self::I64,
            _ => self,
        }
    }
}

/// Formats the type as function signatures show it, which is also valid MLIR.
impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Signed(bits) => return write!(f, "i{bits}"),
            Self::Unsigned(bits) => return write!(f, "ui{bits}"),
            Self::Bool => "i1",
            Self::Index => "index",
            Self::F8E4M3Fn => "f8E4M3FN",
            Self::F8E4M3Fnuz => "f8E4M3FNUZ",
            Self::F8E5M2 => "f8E5M2",
            Self::F8E5M2Fnuz => "f8E5M2FNUZ",
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
            Self::F32 => "f32",
            Self::F64 => "f64",
        })
    }
}
