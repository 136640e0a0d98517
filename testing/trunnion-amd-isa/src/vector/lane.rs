//! The types of a lane's values, and the loops that apply a function to 32 lanes.

use half::f16;

use crate::syntax::Location;
use crate::wave::{Row, VgprFile, join};

/// An operand's type, in as much detail as constants and modifiers need.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OperandType {
    Absent,
    /// The lane's bit of a mask in scalar registers.
    Bit,
    /// The lane's index, which is an implicit source.
    Index,
    B16,
    F16,
    /// Two packed f16 values.
    Halves,
    B32,
    F32,
    U64,
    I64,
    F64,
}

impl OperandType {
    pub fn bits(self) -> u32 {
        match self {
            Self::B16 | Self::F16 => 16,
            Self::U64 | Self::I64 | Self::F64 => 64,
            _ => 32,
        }
    }

    /// Returns the bits of a constant operand: 64 bits for a 64-bit type, and otherwise 32.
    pub fn constant(self, location: Location) -> u64 {
        let is_wide = self.bits() == 64;
        match (location, self) {
            (Location::Integer(value), _) if is_wide => value as u64,
            (Location::Integer(value), _) => (value as u32).into(),
            (Location::Literal(bits), Self::F64) => u64::from(bits) << 32,
            (Location::Literal(bits), Self::I64) => bits as i32 as u64,
            (Location::Literal(bits), _) => bits.into(),
            (Location::Float(value), Self::F16 | Self::Halves) => {
                f16::narrow(value).to_bits().into()
            }
            (Location::Float(value), _) if is_wide => value.to_bits(),
            (Location::Float(value), _) => (value as f32).to_bits().into(),
            (Location::Vector(_) | Location::Scalar(_) | Location::Off, _) => 0,
        }
    }
}

/// A type that one lane can hold.
pub trait Lane: Copy + 'static {
    const KIND: OperandType;
    fn from_raw(bits: u64) -> Self;
    /// Returns the value's bits, zero-extended to 64.
    fn raw(self) -> u64;
}

#[derive(Clone, Copy)]
pub struct Index(pub u32);

macro_rules! lanes {
    ($($type:ty: $kind:ident, $from:expr, $to:expr;)*) => {$(
        impl Lane for $type {
            const KIND: OperandType = OperandType::$kind;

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

/// A floating-point lane type. Sums, products, quotients and roots are computed in f64, which has
/// enough bits that rounding again to a narrower type equals rounding once.
pub trait Float: Lane + PartialOrd {
    /// The number of fraction bits and of exponent bits.
    const FORMAT: (u32, u32);
    fn widen(self) -> f64;
    fn narrow(value: f64) -> Self;
    fn fma(self, factor: Self, addend: Self) -> Self;
}

impl Float for f16 {
    const FORMAT: (u32, u32) = (10, 5);

    fn widen(self) -> f64 {
        self.to_f32().into()
    }

    fn narrow(value: f64) -> Self {
        // Round the intermediate f32 to odd, so that it cannot turn a near tie into an exact tie.
        let near = value as f32;
        let inexact = f64::from(near) != value && near.is_finite();
        let truncated = near.to_bits() - u32::from(inexact && f64::from(near).abs() > value.abs());
        Self::from_f32(f32::from_bits(truncated | u32::from(inexact)))
    }

    fn fma(self, factor: Self, addend: Self) -> Self {
        Self::narrow(self.widen().mul_add(factor.widen(), addend.widen()))
    }
}

macro_rules! impl_float {
    ($($type:ty: $format:expr),*) => {$(
        impl Float for $type {
            const FORMAT: (u32, u32) = $format;

            #[inline(always)]
            fn widen(self) -> f64 {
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

impl_float!(f32: (23, 8), f64: (52, 11));

/// The result of one lane: a value, a bit of a lane mask, or both.
pub trait Output: 'static {
    const VALUE: OperandType;
    const HAS_BIT: bool;
    fn split(self) -> (u64, bool);
}

impl<T: Lane> Output for T {
    const VALUE: OperandType = if Self::HAS_BIT { OperandType::Absent } else { T::KIND };
    const HAS_BIT: bool = matches!(T::KIND, OperandType::Bit);

    #[inline(always)]
    fn split(self) -> (u64, bool) {
        (self.raw(), self.raw() != 0)
    }
}

impl<T: Lane> Output for (T, bool) {
    const VALUE: OperandType = T::KIND;
    const HAS_BIT: bool = true;

    #[inline(always)]
    fn split(self) -> (u64, bool) {
        (self.0.raw(), self.1)
    }
}

/// The results of one operation for 32 lanes.
#[derive(Clone, Copy, Default)]
pub struct Results {
    /// The low words and the high words.
    pub rows: [Row; 2],
    /// The result's lane mask.
    pub bits: u32,
}

/// Computes 32 lanes, given the first row of each source in the register file.
type LaneLoop = Box<dyn Fn(&VgprFile, &[usize; 4], &mut Results)>;

/// An operation that applies the same function to every lane.
pub struct LaneOp {
    pub run: LaneLoop,
    pub sources: [OperandType; 4],
    pub value: OperandType,
    pub has_bit: bool,
    /// Whether the destination is also the last source.
    pub accumulates: bool,
}

impl LaneOp {
    pub fn accumulating(self) -> Self {
        Self { accumulates: true, ..self }
    }
}

pub fn host_has_avx2_and_fma() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")
}

pub fn unary<A: Lane, R: Output>(f: impl Fn(A) -> R + 'static) -> LaneOp {
    quaternary(move |a, (), (), ()| f(a))
}

pub fn binary<A: Lane, B: Lane, R: Output>(f: impl Fn(A, B) -> R + 'static) -> LaneOp {
    quaternary(move |a, b, (), ()| f(a, b))
}

pub fn ternary<A: Lane, B: Lane, C: Lane, R: Output>(f: impl Fn(A, B, C) -> R + 'static) -> LaneOp {
    quaternary(move |a, b, c, ()| f(a, b, c))
}

pub fn quaternary<A: Lane, B: Lane, C: Lane, D: Lane, R: Output>(
    f: impl Fn(A, B, C, D) -> R + 'static,
) -> LaneOp {
    assert!(host_has_avx2_and_fma());
    LaneOp {
        // SAFETY: the assertion above checked that the host CPU has AVX2 and FMA.
        run: unsafe { vectorised(f) },
        sources: [A::KIND, B::KIND, C::KIND, D::KIND],
        value: R::VALUE,
        has_bit: R::HAS_BIT,
        accumulates: false,
    }
}

/// Builds the loop over lanes. The returned closure inherits this function's target features.
#[target_feature(enable = "avx2,fma")]
fn vectorised<A: Lane, B: Lane, C: Lane, D: Lane, R: Output>(
    f: impl Fn(A, B, C, D) -> R + 'static,
) -> LaneLoop {
    Box::new(move |file, &[a, b, c, d], results| {
        let a = lane_reader(file, a);
        let b = lane_reader(file, b);
        let c = lane_reader(file, c);
        let d = lane_reader(file, d);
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
fn lane_reader<T: Lane>(file: &VgprFile, row: usize) -> impl Fn(usize) -> T {
    let is_wide = T::KIND.bits() == 64;
    let low = &file.0[row];
    let high = &file.0[row + usize::from(is_wide)];
    move |lane| T::from_raw(join(low[lane], if is_wide { high[lane] } else { 0 }))
}
