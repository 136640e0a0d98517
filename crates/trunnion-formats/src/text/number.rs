//! Parses one element.
//!
//! Numbers have the syntax of C's `strtol` and `strtod`, but the whole word must be a number, and
//! an integer must fit its type: `1.5` is not a valid `i32`.

use std::ops::RangeInclusive;

use half::{bf16, f16};

use crate::element::kind;
use crate::scalar::Scalar;
use crate::{ElementType, Error, Result, float8};

pub(super) fn parse_element(word: &str, element_type: ElementType) -> Result<Scalar> {
    let zero = Scalar::new(element_type, &[]);
    let invalid = |expected: String| {
        Error::new(format!("{word:?} is not a value of {element_type}; expected {expected}"))
    };
    if zero.float().is_some() {
        return parse_float(word, element_type).ok_or_else(|| invalid("a number".into()));
    }

    let range = integer_range(element_type);
    let takes_hex = zero.integer().is_none();
    let parsed = match hex_bytes(word, zero.bytes().len()).filter(|_| takes_hex) {
        Some(bytes) => Some(Scalar::new(element_type, &bytes)).filter(|s| s.bytes() == bytes),
        None => match (element_type, word) {
            (ElementType::BOOL, "true" | "True") => Some(1),
            (ElementType::BOOL, "false" | "False") => Some(0),
            _ => parse_integer(word).filter(|n| range.as_ref().is_some_and(|r| r.contains(n))),
        }
        .map(|n| Scalar::new(element_type, &n.to_le_bytes())),
    };
    parsed.ok_or_else(|| {
        let digits = 2 * zero.bytes().len();
        invalid(match range.map(RangeInclusive::into_inner) {
            Some((min, max)) if takes_hex => {
                format!("an integer from {min} to {max} (a word of {digits} digits is read as hex)")
            }
            Some((min, max)) => format!("an integer from {min} to {max}"),
            None => format!("its bytes as {digits} hex digits"),
        })
    })
}

/// Decodes a word of exactly `2 * len` hex digits into `len` bytes.
pub(super) fn hex_bytes(word: &str, len: usize) -> Option<Vec<u8>> {
    let digit = |byte: u8| char::from(byte).to_digit(16).map(|digit| digit as u8);
    let pairs = (word.len() == 2 * len).then(|| word.as_bytes().chunks_exact(2))?;
    pairs.map(|pair| Some(digit(pair[0])? << 4 | digit(pair[1])?)).collect()
}

fn integer_range(element_type: ElementType) -> Option<RangeInclusive<i128>> {
    let width @ 1..=64 = element_type.bit_width() else { return None };
    let half = 1 << (width - 1);
    match element_type.kind() {
        kind::BOOL => Some(0..=1),
        kind::SIGNED => Some(-half..=half - 1),
        kind::UNSIGNED => Some(0..=2 * half - 1),
        kind::SIGNLESS => Some(-half..=2 * half - 1),
        _ => None,
    }
}

fn split_sign(word: &str) -> (i8, &str) {
    match word.strip_prefix('-') {
        Some(rest) => (-1, rest),
        None => (1, word.strip_prefix('+').unwrap_or(word)),
    }
}

fn strip_hex_prefix(word: &str) -> Option<&str> {
    word.strip_prefix("0x").or_else(|| word.strip_prefix("0X"))
}

fn unsigned(digits: &str, radix: u32) -> Option<u64> {
    u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))
}

fn parse_integer(word: &str) -> Option<i128> {
    let (sign, digits) = split_sign(word);
    let magnitude = match strip_hex_prefix(digits) {
        Some(hex) => unsigned(hex, 16),
        None => unsigned(digits, if digits.starts_with('0') { 8 } else { 10 }),
    };
    Some(i128::from(sign) * i128::from(magnitude?))
}

/// Parses a hexadecimal float such as `0x1.8p-3`.
fn parse_hex_float(word: &str) -> Option<f64> {
    let (sign, rest) = split_sign(word);
    let rest = strip_hex_prefix(rest)?;
    let (digits, exponent) = rest.split_once(['p', 'P']).unwrap_or((rest, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let significand = unsigned(&format!("{whole}{fraction}"), 16)? as f64;
    let exponent = i64::from(exponent.parse::<i32>().ok()?) - 4 * fraction.len() as i64;
    // Scale in two steps, because the power of two may be out of range when the product is not.
    let exponent = exponent.clamp(-2000, 2000) as i32;
    let scaled = significand * 2f64.powi(exponent / 2) * 2f64.powi(exponent - exponent / 2);
    Some(f64::from(sign) * scaled)
}

fn parse_float(word: &str, element_type: ElementType) -> Option<Scalar> {
    let with = |bytes: &[u8]| Scalar::new(element_type, bytes);
    if element_type == ElementType::F64 {
        return Some(with(&word.parse().ok().or_else(|| parse_hex_float(word))?.to_le_bytes()));
    }
    let value: f32 = word.parse().ok().or_else(|| Some(parse_hex_float(word)? as f32))?;
    Some(match element_type {
        ElementType::F32 => with(&value.to_le_bytes()),
        ElementType::F16 => with(&f16::from_f32(value).to_le_bytes()),
        ElementType::BF16 => with(&bf16::from_f32(value).to_le_bytes()),
        other => with(&[float8::Format::of(other)?.encode(value)]),
    })
}
