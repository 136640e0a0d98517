//! The types of a tensor's elements.

use std::fmt;
use std::str::FromStr;

/// The type of a tensor's elements.
///
/// It is displayed and parsed as compiled models spell it: `f32`, `i64`, `ui8`, `bf16`, `i1`. The
/// constants name the common types. Integers of other widths, such as `i3`, are available by
/// parsing.
///
/// An integer type is signed (`si32`), unsigned (`ui32`) or signless (`i32`). Most models use
/// signless integers, for which each operation decides how to interpret the bits.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ElementType(u32);

/// The top byte of the encoding, which says how to interpret an element's bits.
pub(crate) mod kind {
    pub const OPAQUE: u8 = 0x00;
    pub const SIGNLESS: u8 = 0x10;
    pub const SIGNED: u8 = 0x11;
    pub const UNSIGNED: u8 = 0x12;
    pub const BOOL: u8 = 0x13;
    pub const IEEE: u8 = 0x21;
    pub const BRAIN: u8 = 0x22;
    pub const COMPLEX: u8 = 0x23;
}

macro_rules! constants {
    ($($name:ident = $kind:expr, $bits:literal, $doc:literal;)*) => {
        $(#[doc = $doc] pub const $name: Self = Self::new($kind, $bits);)*
    };
}

impl ElementType {
    constants! {
        BOOL = kind::BOOL, 8, "`i1`: a boolean, stored in one byte as 0 or 1.";
        I2 = kind::SIGNLESS, 2, "`i2`: a signless integer, four to a byte.";
        I4 = kind::SIGNLESS, 4, "`i4`: a signless integer, two to a byte.";
        I8 = kind::SIGNLESS, 8, "`i8`: a signless 8-bit integer.";
        I16 = kind::SIGNLESS, 16, "`i16`: a signless 16-bit integer.";
        I32 = kind::SIGNLESS, 32, "`i32`: a signless 32-bit integer.";
        I64 = kind::SIGNLESS, 64, "`i64`: a signless 64-bit integer.";
        SI2 = kind::SIGNED, 2, "`si2`: a signed integer, four to a byte.";
        SI4 = kind::SIGNED, 4, "`si4`: a signed integer, two to a byte.";
        SI8 = kind::SIGNED, 8, "`si8`: a signed 8-bit integer.";
        SI16 = kind::SIGNED, 16, "`si16`: a signed 16-bit integer.";
        SI32 = kind::SIGNED, 32, "`si32`: a signed 32-bit integer.";
        SI64 = kind::SIGNED, 64, "`si64`: a signed 64-bit integer.";
        UI2 = kind::UNSIGNED, 2, "`ui2`: an unsigned integer, four to a byte.";
        UI4 = kind::UNSIGNED, 4, "`ui4`: an unsigned integer, two to a byte.";
        UI8 = kind::UNSIGNED, 8, "`ui8`: an unsigned 8-bit integer.";
        UI16 = kind::UNSIGNED, 16, "`ui16`: an unsigned 16-bit integer.";
        UI32 = kind::UNSIGNED, 32, "`ui32`: an unsigned 32-bit integer.";
        UI64 = kind::UNSIGNED, 64, "`ui64`: an unsigned 64-bit integer.";
        F16 = kind::IEEE, 16, "`f16`: an IEEE 754 half-precision float.";
        F32 = kind::IEEE, 32, "`f32`: an IEEE 754 single-precision float.";
        F64 = kind::IEEE, 64, "`f64`: an IEEE 754 double-precision float.";
        BF16 = kind::BRAIN, 16, "`bf16`: a bfloat16, the upper half of an `f32`.";
        COMPLEX64 = kind::COMPLEX, 64, "`cf64`: two `f32`, the real part first.";
        COMPLEX128 = kind::COMPLEX, 128, "`cf128`: two `f64`, the real part first.";
        F8_E5M2 = 0x24, 8, "`f8E5M2`: an 8-bit float with infinities.";
        F8_E4M3_FN = 0x25, 8, "`f8E4M3FN`: an 8-bit float with no infinities.";
        F8_E5M2_FNUZ = 0x26, 8, "`f8E5M2FNUZ`: an 8-bit float with no infinities and one zero.";
        F8_E4M3_FNUZ = 0x27, 8, "`f8E4M3FNUZ`: an 8-bit float with no infinities and one zero.";
        F8_E8M0_FNU = 0x28, 8, "`f8E8M0FNU`: a power of two, used as a scale.";
        OPAQUE8 = kind::OPAQUE, 8, "`*8`: one byte of opaque data.";
        OPAQUE16 = kind::OPAQUE, 16, "`*16`: two bytes of opaque data.";
        OPAQUE32 = kind::OPAQUE, 32, "`*32`: four bytes of opaque data.";
        OPAQUE64 = kind::OPAQUE, 64, "`*64`: eight bytes of opaque data.";
    }

    pub(crate) const fn new(kind: u8, bits: u8) -> Self {
        Self(u32::from_le_bytes([bits, 0, 0, kind]))
    }

    pub(crate) const fn kind(self) -> u8 {
        self.0.to_le_bytes()[3]
    }

    /// Converts from the `iree_hal_element_type_t` that compiled modules use.
    pub const fn from_raw(raw: u32) -> Self {
        Self(raw)
    }

    /// Converts to the `iree_hal_element_type_t` that compiled modules use.
    pub const fn to_raw(self) -> u32 {
        self.0
    }

    /// Returns the size of an element in bits. For [`BOOL`](Self::BOOL) it is 8.
    pub const fn bit_width(self) -> usize {
        self.0.to_le_bytes()[0] as usize
    }

    /// Returns the size of an element in bytes, or `None` if that is not a positive whole number.
    pub const fn byte_width(self) -> Option<usize> {
        let bits = self.bit_width();
        if bits != 0 && bits.is_multiple_of(8) { Some(bits / 8) } else { None }
    }

    /// Returns the size in bytes of a dense tensor of this shape.
    ///
    /// Elements narrower than a byte are packed from the lowest bit up, with no padding between
    /// rows. Returns `None` if the type has no width, or if the size exceeds `isize::MAX`.
    pub fn byte_len(self, shape: &[usize]) -> Option<usize> {
        let bits = element_count(shape)? as u128 * self.bit_width() as u128;
        let len = isize::try_from(bits.div_ceil(8)).ok()?;
        (self.bit_width() != 0).then_some(len.cast_unsigned())
    }

    /// Returns whether data of this type is accepted where `expected` is required.
    ///
    /// Integers of the same width are interchangeable whatever their signedness, and a boolean
    /// counts as an 8-bit integer. Opaque data is accepted for any type, but not the other way
    /// round.
    pub const fn is_compatible_with(self, expected: Self) -> bool {
        let both_integers = self.is_integer() && expected.is_integer();
        self.0 == expected.0
            || self.kind() == kind::OPAQUE
            || both_integers && self.bit_width() == expected.bit_width()
    }

    pub(crate) const fn is_integer(self) -> bool {
        matches!(self.kind(), kind::SIGNLESS..=kind::BOOL)
    }
}

/// Returns the product of a shape's dimensions, or `None` on overflow.
pub(crate) fn element_count(shape: &[usize]) -> Option<usize> {
    if shape.contains(&0) {
        return Some(0);
    }
    shape.iter().try_fold(1, |count: usize, &dimension| count.checked_mul(dimension))
}

const SPECIAL_NAMES: [(&str, ElementType); 6] = [
    ("i1", ElementType::BOOL),
    ("f8E5M2", ElementType::F8_E5M2),
    ("f8E4M3FN", ElementType::F8_E4M3_FN),
    ("f8E5M2FNUZ", ElementType::F8_E5M2_FNUZ),
    ("f8E4M3FNUZ", ElementType::F8_E4M3_FNUZ),
    ("f8E8M0FNU", ElementType::F8_E8M0_FNU),
];

/// Every other type's name is one of these prefixes followed by the width in bits.
const PREFIXES: [(&str, u8); 8] = [
    ("i", kind::SIGNLESS),
    ("si", kind::SIGNED),
    ("ui", kind::UNSIGNED),
    ("f", kind::IEEE),
    ("bf", kind::BRAIN),
    ("cf", kind::COMPLEX),
    ("*", kind::OPAQUE),
    ("x", kind::OPAQUE),
];

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((name, _)) = SPECIAL_NAMES.iter().find(|(_, named)| named == self) {
            return f.pad(name);
        }
        let known = PREFIXES.iter().find(|&&(_, kind)| kind == self.kind());
        f.pad(&format!("{}{}", known.map_or("*", |&(prefix, _)| prefix), self.bit_width()))
    }
}

impl fmt::Debug for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The error for a string that does not name an [`ElementType`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParseElementTypeError(String);

impl fmt::Display for ParseElementTypeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:?} is not an element type; expected one like f32, f16, bf16, f64, i1, i32, si64, \
             ui8, cf64 or f8E4M3FN",
            self.0
        )
    }
}

impl std::error::Error for ParseElementTypeError {}

impl FromStr for ElementType {
    type Err = ParseElementTypeError;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let sized = |&(prefix, kind): &(&str, u8)| {
            let bits: u8 = name.strip_prefix(prefix)?.parse().ok()?;
            let exists = match kind {
                kind::IEEE => matches!(bits, 16 | 32 | 64),
                kind::BRAIN => bits == 16,
                kind::COMPLEX => matches!(bits, 64 | 128),
                _ => bits != 0,
            };
            exists.then_some(Self::new(kind, bits))
        };
        let special = SPECIAL_NAMES.iter().find(|&&(special, _)| special == name);
        let found = special.map(|&(_, named)| named).or_else(|| PREFIXES.iter().find_map(sized));
        found.ok_or_else(|| ParseElementTypeError(name.into()))
    }
}

mod private {
    pub trait Sealed {}
}

/// A Rust number that can be a tensor's element.
///
/// Rust's signed integers map to the signless types, which most models use.
pub trait Element: private::Sealed + bytemuck::Pod + Send + Sync {
    /// The element type that this Rust type holds.
    const TYPE: ElementType;
}

macro_rules! elements {
    ($($rust:ty => $name:ident),*) => {$(
        impl private::Sealed for $rust {}
        impl Element for $rust {
            const TYPE: ElementType = ElementType::$name;
        }
    )*};
}

elements!(i8 => I8, i16 => I16, i32 => I32, i64 => I64);
elements!(u8 => UI8, u16 => UI16, u32 => UI32, u64 => UI64);
elements!(half::f16 => F16, half::bf16 => BF16, f32 => F32, f64 => F64);
