//! The types of a kernel's values.

use crate::mlir::Element;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    Bool,
    I8,
    I16,
    I32,
    I64,
    /// MLIR's `index`, which only memory operations and built-in variables have.
    Index,
    F16,
    /// Held in an `i16`, since not every backend has the type.
    Bf16,
    F32,
    F64,
}

impl Type {
    /// `None` for 8-bit floats, which generated kernels do not convert.
    pub fn of(element: Element) -> Option<Self> {
        Some(match element {
            Element::Bool => Self::Bool,
            Element::Index => Self::I64,
            Element::Signed(bits) | Element::Unsigned(bits) => match bits {
                ..=8 => Self::I8,
                16 => Self::I16,
                32 => Self::I32,
                _ => Self::I64,
            },
            Element::F16 => Self::F16,
            Element::Bf16 => Self::Bf16,
            Element::F32 => Self::F32,
            Element::F64 => Self::F64,
            _ => return None,
        })
    }

    pub fn bytes(self) -> i64 {
        match self {
            Self::Bool | Self::I8 => 1,
            Self::I16 | Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::F32 => 4,
            Self::I64 | Self::Index | Self::F64 => 8,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16 | Self::F32 | Self::F64)
    }

    /// The type of a tensor's elements, as MLIR writes it.
    pub fn tensor_element(self) -> &'static str {
        match self {
            Self::Bool => "i1",
            Self::I8 => "i8",
            Self::I16 => "i16",
            Self::I32 => "i32",
            Self::I64 => "i64",
            Self::Index => "index",
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
            Self::F32 => "f32",
            Self::F64 => "f64",
        }
    }

    /// The MLIR type of a scalar or a vector in a kernel.
    pub fn text(self, lanes: i64) -> String {
        let scalar = if self == Self::Bf16 { Self::I16 } else { self }.tensor_element();
        if lanes == 1 { scalar.into() } else { format!("vector<{lanes}x{scalar}>") }
    }
}
