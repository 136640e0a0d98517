//! The atomic operations, which global memory and LDS share.

use half::{bf16, f16};

use crate::wave::Wave;

/// Computes the new value from the old value and the lane's two data operands. No argument is wider
/// than the access.
type AtomicFn = fn(u64, u64, u64) -> u64;

#[derive(Clone, Copy)]
pub struct Atomic {
    pub bytes: usize,
    pub change: AtomicFn,
}

impl Atomic {
    /// Looks up an atomic by the `words` of its mnemonic after `ds` or `atomic`, without `rtn`.
    pub fn find(words: &[&str]) -> Option<Self> {
        let (stem, kind) = match *words {
            [stem] => (stem, "b32"),
            [stem, "x2"] => (stem, "b64"),
            ["pk", "add", kind] => ("pk_add", kind),
            [stem, kind] => (stem, kind),
            _ => return None,
        };
        let bytes = if kind.ends_with("64") { 8 } else { 4 };
        let change: AtomicFn = match (stem, kind) {
            ("pk_add", "f16") => |old, x, _| {
                pairwise(old, x, |a, b| (f16::from_bits(a) + f16::from_bits(b)).to_bits())
            },
            ("pk_add", "bf16") => |old, x, _| {
                pairwise(old, x, |a, b| (bf16::from_bits(a) + bf16::from_bits(b)).to_bits())
            },
            ("add", "f32") => |old, x, _| in_f32(old, x, |a, b| a + b),
            ("min", "f32") => |old, x, _| in_f32(old, x, f32::min),
            ("max", "f32") => |old, x, _| in_f32(old, x, f32::max),
            ("add", "f64") => |old, x, _| in_f64(old, x, |a, b| a + b),
            ("min", "f64") => |old, x, _| in_f64(old, x, f64::min),
            ("max", "f64") => |old, x, _| in_f64(old, x, f64::max),
            (_, "f32" | "f64") => return None,

            ("min", "i32") | ("smin", "b32") => |old, x, _| (old as i32).min(x as i32) as u64,
            ("max", "i32") | ("smax", "b32") => |old, x, _| (old as i32).max(x as i32) as u64,
            ("min", "i64") | ("smin", "b64") => |old, x, _| (old as i64).min(x as i64) as u64,
            ("max", "i64") | ("smax", "b64") => |old, x, _| (old as i64).max(x as i64) as u64,
            ("min" | "umin", _) => |old, x, _| old.min(x),
            ("max" | "umax", _) => |old, x, _| old.max(x),
            ("add", _) => |old, x, _| old.wrapping_add(x),
            ("sub", _) => |old, x, _| old.wrapping_sub(x),
            ("rsub", _) => |old, x, _| x.wrapping_sub(old),
            ("csub", _) => |old, x, _| old.saturating_sub(x),
            ("inc", _) => |old, limit, _| if old >= limit { 0 } else { old + 1 },
            ("dec", _) => |old, limit, _| if old == 0 || old > limit { limit } else { old - 1 },
            ("and", _) => |old, x, _| old & x,
            ("or", _) => |old, x, _| old | x,
            ("xor", _) => |old, x, _| old ^ x,
            ("mskor", _) => |old, mask, x| old & !mask | x,
            ("swap" | "storexchg" | "wrxchg", _) => |_, x, _| x,
            ("cmpswap" | "cmpstore", _) => |old, x, expected| if old == expected { x } else { old },
            ("cmpst", _) => |old, expected, x| if old == expected { x } else { old },
            _ => return None,
        };
        Some(Self { bytes, change })
    }

    pub fn read(&self, wave: &Wave, register: usize, lane: usize) -> u64 {
        wave.lane_pair(register, lane) & u64::MAX >> (64 - 8 * self.bytes)
    }

    pub fn write(&self, wave: &mut Wave, register: usize, lane: usize, value: u64) {
        for word in 0..self.bytes / 4 {
            *wave.lane_mut(register + word, lane) = (value >> (32 * word)) as u32;
        }
    }
}

/// Applies `change` to LDS or private memory, and returns the old value. No other workgroup can see
/// those bytes, so the update needs no host atomic.
pub fn update(bytes: &mut [u8], change: impl Fn(u64) -> u64) -> u64 {
    let old = bytes.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte));
    bytes.copy_from_slice(&change(old).to_le_bytes()[..bytes.len()]);
    old
}

fn in_f32(a: u64, b: u64, f: fn(f32, f32) -> f32) -> u64 {
    f(f32::from_bits(a as u32), f32::from_bits(b as u32)).to_bits().into()
}

fn in_f64(a: u64, b: u64, f: fn(f64, f64) -> f64) -> u64 {
    f(f64::from_bits(a), f64::from_bits(b)).to_bits()
}

fn pairwise(a: u64, b: u64, f: fn(u16, u16) -> u16) -> u64 {
    [0, 16]
        .map(|shift| u64::from(f((a >> shift) as u16, (b >> shift) as u16)) << shift)
        .iter()
        .sum()
}
