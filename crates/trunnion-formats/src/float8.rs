//! Converts the 8-bit floats to and from `f64`.

use crate::ElementType;

const SIGN: u8 = 0x80;

#[derive(Clone, Copy)]
pub(crate) enum Format {
    /// A sign, an exponent and a mantissa.
    Signed(Layout),
    /// Only an exponent.
    PowerOfTwo,
}

#[derive(Clone, Copy)]
pub(crate) struct Layout {
    mantissa_bits: u8,
    bias: i32,
    /// The code that follows the largest finite number's. Numbers that are too large round to it.
    overflow: u8,
    /// The code of NaN. If that is the bit pattern of negative zero, the format has no negative
    /// zero.
    nan: u8,
}

impl Format {
    pub(crate) fn of(element_type: ElementType) -> Option<Self> {
        let (mantissa_bits, bias, overflow, nan) = match element_type {
            ElementType::F8_E5M2 => (2, 15, 0x7C, 0x7E),
            ElementType::F8_E4M3_FN => (3, 7, 0x7F, 0x7F),
            ElementType::F8_E5M2_FNUZ => (2, 16, SIGN, SIGN),
            ElementType::F8_E4M3_FNUZ => (3, 8, SIGN, SIGN),
            ElementType::F8_E8M0_FNU => return Some(Self::PowerOfTwo),
            _ => return None,
        };
        Some(Self::Signed(Layout { mantissa_bits, bias, overflow, nan }))
    }

    pub(crate) fn decode(self, code: u8) -> f64 {
        match self {
            Self::Signed(layout) => layout.decode(code),
            Self::PowerOfTwo if code == u8::MAX => f64::NAN,
            Self::PowerOfTwo => 2f64.powi(i32::from(code) - 127),
        }
    }

    /// Returns the code of the nearest representable value.
    pub(crate) fn encode(self, value: f32) -> u8 {
        match self {
            Self::Signed(layout) => layout.encode(value.into()),
            Self::PowerOfTwo if !value.is_finite() => u8::MAX,
            Self::PowerOfTwo => {
                let rounds_past = |&code: &u8| f64::from(value) >= 1.5 * self.decode(code);
                (0..u8::MAX).find(|code| !rounds_past(code)).unwrap_or(u8::MAX)
            }
        }
    }
}

impl Layout {
    /// Returns the value that an unsigned code would have if no code meant infinity or NaN.
    fn magnitude(self, code: u8) -> f64 {
        let one = 1 << self.mantissa_bits;
        let exponent = i32::from(code / one);
        let fraction = code % one;
        let significand = if exponent == 0 { fraction } else { one + fraction };
        let scale = exponent.max(1) - self.bias - i32::from(self.mantissa_bits);
        f64::from(significand) * 2f64.powi(scale)
    }

    fn decode(self, code: u8) -> f64 {
        let unsigned = code & !SIGN;
        let magnitude = if code == self.nan || unsigned == self.nan || unsigned > self.overflow {
            f64::NAN
        } else if unsigned == self.overflow {
            f64::INFINITY
        } else {
            self.magnitude(unsigned)
        };
        if code == unsigned { magnitude } else { -magnitude }
    }

    fn encode(self, value: f64) -> u8 {
        if value.is_nan() {
            return self.nan;
        }
        let rounds_to = |&code: &u8| {
            let midpoint = self.magnitude(code).midpoint(self.magnitude(code + 1));
            value.abs() < midpoint || value.abs() == midpoint && code.is_multiple_of(2)
        };
        let code = (0..self.overflow).find(rounds_to).unwrap_or(self.overflow);
        let has_sign = value.is_sign_negative() && (code != 0 || self.nan != SIGN);
        if has_sign { code | SIGN } else { code }
    }
}
