//! The types of a lane's values, and the loops that apply a function to 32 lanes.

use half::f16;

use crate::syntax::Place;
use crate::wave::{File, Row, join};

/// What an operand is, as far as constants and modifiers care.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Absent,
    /// This lane's bit of a scalar mask.
    Bit,
    /// The lane's number, which no operand gives.
    Index,
    B16,
    F16,
    /// Two f16.
    Halves,
    B32,
    F32,
    U64,
    I64,
    F64,
}

impl Kind {
    pub fn bits(self) -> u32 {
        match self {
            Self::B16 | Self::F16 => 16,
            Self::U64 | Self::I64 | Self::F64 => 64,
            _ => 32,
        }
    }

    /// The bits of a constant: 32 of them, or 64 for a type that wide.
    pub fn constant(self, place: Place) -> u64 {
        let is_wide = self.bits() == 64;
        match (place, self) {
            (Place::Integer(value), _) if is_wide => value as u64,
            (Place::Integer(value), _) => (value as u32).into(),
            (Place::Literal(bits), Self::F64) => u64::from(bits) << 32,
            (Place::Literal(bits), Self::I64) => bits as i32 as u64,
            (Place::Literal(bits), _) => bits.into(),
            (Place::Float(value), Self::F16 | Self::Halves) => f16::narrow(value).to_bits().into(),
            (Place::Float(value), _) if is_wide => value.to_bits(),
            (Place::Float(value), _) => (value as f32).to_bits().into(),
            (Place::Vector(_) | Place::Scalar(_) | Place::Off, _) => 0,
        }
    }
}

pub trait Lane: Copy + 'static {
    const KIND: Kind;
    fn from_raw(bits: u64) -> Self;
    /// The bits above the type's own are 0.
    fn raw(self) -> u64;
}

#[derive(Clone, Copy)]
pub struct Index(pub u32);

macro_rules! lanes {
    ($($type:ty: $kind:ident, $from:expr, $to:expr;)*) => {$(
        impl Lane for $type {
            const KIND: Kind = Kind::$kind;

            #[inline(always)]
            fn from_raw(bits: u64) -> Self {
                let convert: fn(u64) -> Self = $from;
                convert(bits)
            }

            #[inline(always)]
            fn raw(self) -> u64 {
                let convert: fn(Self) -> u64 = $to;
                convert(self)
            }
        }
    )*};
}

lanes! {
    (): Absent, |_| (), |()| 0;
    bool: Bit, |x| x != 0, |x| x.into();
    Index: Index, |x| Index(x as u32), |x| x.0.into();
    u16: B16, |x| x as u16, |x| x.into();
    i16: B16, |x| x as i16, |x| (x as u16).into();
    f16: F16, |x| f16::from_bits(x as u16), |x| x.to_bits().into();
    [f16; 2]: Halves, |x| [x, x >> 16].map(f16::from_raw), |x| x[0].raw() | x[1].raw() << 16;
    [u16; 2]: B32, |x| [x as u16, (x >> 16) as u16], |x| x[0].raw() | x[1].raw() << 16;
    u32: B32, |x| x as u32, |x| x.into();
    i32: B32, |x| x as i32, |x| (x as u32).into();
    f32: F32, |x| f32::from_bits(x as u32), |x| x.to_bits().into();
    u64: U64, |x| x, |x| x;
    i64: I64, |x| x as i64, |x| x as u64;
    f64: F64, f64::from_bits, f64::to_bits;
}

/// A float. Sums, products, quotients and roots are taken in f64, which has enough bits that
/// rounding twice gives what rounding once would.
pub trait Real: Lane + PartialOrd {
    /// The bits of its fraction and of its exponent.
    const FORMAT: (u32, u32);
    fn wide(self) -> f64;
    fn narrow(value: f64) -> Self;
    fn fma(self, factor: Self, addend: Self) -> Self;
}

impl Real for f16 {
    const FORMAT: (u32, u32) = (10, 5);

    fn wide(self) -> f64 {
        self.to_f32().into()
    }

    fn narrow(value: f64) -> Self {
        // Rounded to odd, the f32 in between cannot turn a near tie into a tie.
        let near = value as f32;
        let inexact = f64::from(near) != value && near.is_finite();
        let truncated = near.to_bits() - u32::from(inexact && f64::from(near).abs() > value.abs());
        Self::from_f32(f32::from_bits(truncated | u32::from(inexact)))
    }

    fn fma(self, factor: Self, addend: Self) -> Self {
        Self::narrow(self.wide().mul_add(factor.wide(), addend.wide()))
    }
}

macro_rules! reals {
    ($($type:ty: $format:expr),*) => {$(
        impl Real for $type {
            const FORMAT: (u32, u32) = $format;

            #[inline(always)]
            fn wide(self) -> f64 {
                self.into()
            }

            #[inline(always)]
            fn narrow(value: f64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn fma(self, factor: Self, addend: Self) -> Self {
                self.mul_add(factor, addend)
            }
        }
    )*};
}

reals!(f32: (23, 8), f64: (52, 11));

/// A value, a bit of a mask, or both.
pub trait Output: 'static {
    const VALUE: Kind;
    const HAS_BIT: bool;
    fn split(self) -> (u64, bool);
}

impl<T: Lane> Output for T {
    const VALUE: Kind = if Self::HAS_BIT { Kind::Absent } else { T::KIND };
    const HAS_BIT: bool = matches!(T::KIND, Kind::Bit);

    #[inline(always)]
    fn split(self) -> (u64, bool) {
        (self.raw(), self.raw() != 0)
    }
}

impl<T: Lane> Output for (T, bool) {
    const VALUE: Kind = T::KIND;
    const HAS_BIT: bool = true;

    #[inline(always)]
    fn split(self) -> (u64, bool) {
        (self.0.raw(), self.1)
    }
}

/// What half a wave computed.
#[derive(Clone, Copy, Default)]
pub struct Results {
    /// The low words, then the high ones.
    pub rows: [Row; 2],
    pub bits: u32,
}

/// Takes the first row of each source.
type Loop = Box<dyn Fn(&File, &[usize; 4], &mut Results)>;

/// An operation that treats all lanes alike.
pub struct Kernel {
    pub run: Loop,
    pub sources: [Kind; 4],
    pub value: Kind,
    pub has_bit: bool,
    /// The last source is the destination.
    pub accumulates: bool,
}

impl Kernel {
    pub fn accumulating(self) -> Self {
        Self { accumulates: true, ..self }
    }
}

pub fn processor_is_fit() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")
}

pub fn unary<A: Lane, R: Output>(f: impl Fn(A) -> R + 'static) -> Kernel {
    quaternary(move |a, (), (), ()| f(a))
}

pub fn binary<A: Lane, B: Lane, R: Output>(f: impl Fn(A, B) -> R + 'static) -> Kernel {
    quaternary(move |a, b, (), ()| f(a, b))
}

pub fn ternary<A: Lane, B: Lane, C: Lane, R: Output>(f: impl Fn(A, B, C) -> R + 'static) -> Kernel {
    quaternary(move |a, b, c, ()| f(a, b, c))
}

pub fn quaternary<A: Lane, B: Lane, C: Lane, D: Lane, R: Output>(
    f: impl Fn(A, B, C, D) -> R + 'static,
) -> Kernel {
    assert!(processor_is_fit());
    Kernel {
        // SAFETY: the processor has the features.
        run: unsafe { vectorised(f) },
        sources: [A::KIND, B::KIND, C::KIND, D::KIND],
        value: R::VALUE,
        has_bit: R::HAS_BIT,
        accumulates: false,
    }
}

/// The closure inherits the features.
#[target_feature(enable = "avx2,fma")]
fn vectorised<A: Lane, B: Lane, C: Lane, D: Lane, R: Output>(
    f: impl Fn(A, B, C, D) -> R + 'static,
) -> Loop {
    Box::new(move |file, &[a, b, c, d], results| {
        let (a, b, c, d) = (column(file, a), column(file, b), column(file, c), column(file, d));
        let mut bits = 0;
        for lane in 0..32 {
            let (value, bit) = f(a(lane), b(lane), c(lane), d(lane)).split();
            results.rows[0][lane] = value as u32;
            if R::VALUE.bits() == 64 {
                results.rows[1][lane] = (value >> 32) as u32;
            }
            bits |= u32::from(R::HAS_BIT && bit) << lane;
        }
        results.bits = bits;
    })
}

#[inline(always)]
fn column<T: Lane>(file: &File, row: usize) -> impl Fn(usize) -> T {
    let is_wide = T::KIND.bits() == 64;
    let (low, high) = (&file.0[row], &file.0[row + usize::from(is_wide)]);
    move |lane| T::from_raw(join(low[lane], if is_wide { high[lane] } else { 0 }))
}
