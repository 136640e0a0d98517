//! Trigonometric functions. IREE's sine and cosine lose accuracy from about 30 radians on, and
//! return infinities for large arguments.

use std::f64::consts::{FRAC_PI_2, FRAC_PI_4, TAU};

use super::math::factorial;
use super::{Element, Scalar};

/// The binary fraction of 1 / 2π, 64 bits at a time, after two words of zeros.
const TURNS_PER_RADIAN: [u64; 21] = [
    0,
    0,
    0x28BE60DB9391054A,
    0x7F09D5F47D4D3770,
    0x36D8A5664F10E410,
    0x7F9458EAF7AEF158,
    0x6DC91B8E909374B8,
    0x01924BBA82746487,
    0x3F877AC72C4A69CF,
    0xBA208D7D4BAED121,
    0x3A671C09AD17DF90,
    0x4E64758E60D4CE7D,
    0x272117E2EF7E4A0E,
    0xC7FE25FFF7816603,
    0xFBCBC462D6829B47,
    0xDB4D9FB3C9F2C26D,
    0xD3D18FD9A797FA8B,
    0x5D49EEB1FAF97C5E,
    0xCF41CE7DE294A4BA,
    0x9AFED7EC47E35742,
    0x1580CC11BF1EDAEA,
];

impl Scalar<'_> {
    pub fn sin(self) -> Self {
        self.folded(f64::sin).unwrap_or_else(|| self.widened().sin_cos().0)
    }

    pub fn cos(self) -> Self {
        self.folded(f64::cos).unwrap_or_else(|| self.widened().sin_cos().1)
    }

    pub fn tan(self) -> Self {
        let (sin, cos) = self.widened().sin_cos();
        sin / cos
    }

    fn sin_cos(self) -> (Self, Self) {
        // Subtract whole quarter turns, which leaves an angle within ±π/4.
        let turns = self.abs().fraction_of_turn();
        let quadrant = (turns + (1_i64 << 61)) >> 62;
        let rest = (turns - (quadrant << 62)).cast(Element::I64).cast(self.element);
        let angle = self.abs().lt(FRAC_PI_4).select(self.abs(), rest * (TAU / 2_f64.powi(64)));

        let terms = if self.element == Element::F64 { 10 } else { 6 };
        let series =
            |first: u32| (-(angle * angle)).series(terms, |n| 1.0 / factorial(2 * n + first));
        let sin = angle * series(1);
        let cos = series(0);
        let quadrant = quadrant.cast(Element::I32);
        let is_odd = (quadrant & 1).ne(0);
        let (sin, cos) = (is_odd.select(cos, sin), is_odd.select(sin, cos));
        let sin = (quadrant.ge(2) ^ self.is_sign_negative()).select(-sin, sin);
        let cos = ((quadrant + 1) & 2).ne(0).select(-cos, cos);
        let is_finite = self.abs().lt(f64::INFINITY);
        (is_finite.select(sin, f64::NAN), is_finite.select(cos, f64::NAN))
    }

    /// The fractional part of a positive angle over 2π, in 64-bit fixed point. This is Payne and
    /// Hanek's method: only 128 bits of 1 / 2π matter for each exponent.
    fn fraction_of_turn(self) -> Self {
        let b = self.b;
        let (fraction_bits, bias) = self.float_layout();
        let bits = self.bitcast(Element::Unsigned(self.element.bits())).cast(Element::U64);
        let mantissa = bits & ((1 << fraction_bits) - 1) | 1 << fraction_bits;
        // The angle is `mantissa * 2^(start - 128)`. `start` is clamped for tiny angles, for which
        // the caller ignores the result.
        let start =
            ((bits >> fraction_bits).cast(Element::I64) + (128 - bias - fraction_bits)).max(0);
        let word = start >> 6;
        let shift = (start & 63).cast(Element::U64);
        let reachable = (128 + bias + 1 - fraction_bits) as usize / 64 + 1;
        let words = TURNS_PER_RADIAN.map(|word| b.integer(Element::U64, word.into()));
        let [first, second, third] =
            [0, 1, 2].map(|next| word.choose(&words[next..next + reachable]));
        let window = |high: Self, low: Self| high << shift | (low >> 1) >> (shift.like(63) - shift);
        let high = window(first, second);
        let low = window(second, third);

        let halves = |x: Self| (x >> 32, x & 0xFFFF_FFFF);
        let (m1, m0) = halves(mantissa);
        let (l1, l0) = halves(low);
        mantissa * high + m1 * l1 + ((m1 * l0) >> 32) + ((m0 * l1) >> 32)
    }

    pub fn atan(self) -> Self {
        let x = self.widened();
        let is_steep = x.abs().gt(1);
        // Each step halves the angle, until the series converges quickly.
        let halve = |t: Self| t / ((t * t + 1).sqrt() + 1);
        let t = halve(halve(is_steep.select(x.abs().reciprocal(), x.abs())));
        let terms = if x.element == Element::F64 { 12 } else { 6 };
        let angle = t * (-(t * t)).series(terms, |n| 4.0 / f64::from(2 * n + 1));
        is_steep.select(-angle + FRAC_PI_2, angle).with_sign_of(x)
    }

    pub fn asin(self) -> Self {
        (self / ((-self + 1) * (self + 1)).sqrt()).atan()
    }

    pub fn acos(self) -> Self {
        ((-self + 1) / (self + 1)).sqrt().atan() * 2
    }
}
