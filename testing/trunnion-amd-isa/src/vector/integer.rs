//! Integer and bitwise operations.

use super::lane::{Index, Lane, LaneOp, binary, ternary, unary};
use crate::wave::join;

pub fn find(name: &str) -> Option<LaneOp> {
    moves(name).or_else(|| arithmetic(name)).or_else(|| bitwise(name)).or_else(|| {
        match name.rsplit_once('_')? {
            (stem, "u16") => ordering::<u16>(stem),
            (stem, "i16") => ordering::<i16>(stem),
            (stem, "u32") => ordering::<u32>(stem),
            (stem, "i32") => ordering::<i32>(stem),
            _ => None,
        }
    })
}

fn moves(name: &str) -> Option<LaneOp> {
    Some(match name {
        "mov_b16" => unary(|a: u16| a),
        "mov_b32" | "accvgpr_read_b32" | "accvgpr_write_b32" | "accvgpr_mov_b32" => {
            unary(|a: u32| a)
        }
        "mov_b64" => unary(|a: u64| a),
        "cndmask_b16" => ternary(|a: u16, b: u16, second: bool| if second { b } else { a }),
        "cndmask_b32" => ternary(|a: u32, b: u32, second: bool| if second { b } else { a }),
        _ => return None,
    })
}

fn arithmetic(name: &str) -> Option<LaneOp> {
    Some(match name {
        "add_u16" | "add_i16" => binary(u16::wrapping_add),
        "sub_u16" | "sub_i16" => binary(u16::wrapping_sub),
        "subrev_u16" => binary(|a: u16, b: u16| b.wrapping_sub(a)),
        "mul_lo_u16" => binary(u16::wrapping_mul),
        "mad_u16" | "mad_i16" | "mad_legacy_u16" | "mad_legacy_i16" => {
            ternary(|a: u16, b: u16, c: u16| a.wrapping_mul(b).wrapping_add(c))
        }
        "mad_u32_u16" => ternary(|a: u16, b: u16, c: u32| c.wrapping_add(a as u32 * b as u32)),
        "mad_i32_i16" => ternary(|a: i16, b: i16, c: i32| c.wrapping_add(a as i32 * b as i32)),

        "add_u32" | "add_i32" => binary(u32::wrapping_add),
        "sub_u32" | "sub_i32" => binary(u32::wrapping_sub),
        "subrev_u32" => binary(|a: u32, b: u32| b.wrapping_sub(a)),
        "add_co_u32" => binary(u32::overflowing_add),
        "sub_co_u32" => binary(u32::overflowing_sub),
        "subrev_co_u32" => binary(|a: u32, b: u32| b.overflowing_sub(a)),
        "add_co_ci_u32" | "addc_co_u32" => ternary(u32::carrying_add),
        "sub_co_ci_u32" | "subb_co_u32" => ternary(u32::borrowing_sub),
        "subrev_co_ci_u32" | "subbrev_co_u32" => ternary(|a: u32, b: u32, c| b.borrowing_sub(a, c)),
        "add3_u32" => ternary(|a: u32, b: u32, c: u32| a.wrapping_add(b).wrapping_add(c)),
        "xad_u32" => ternary(|a: u32, b: u32, c: u32| (a ^ b).wrapping_add(c)),
        "lshl_add_u32" => ternary(|a: u32, b: u32, c: u32| a.wrapping_shl(b).wrapping_add(c)),
        "add_lshl_u32" => ternary(|a: u32, b: u32, c: u32| a.wrapping_add(b).wrapping_shl(c)),
        "lshl_add_u64" => ternary(|a: u64, b: u32, c: u64| (a << (b & 7)).wrapping_add(c)),
        "sad_u32" => ternary(|a: u32, b: u32, c: u32| a.abs_diff(b).wrapping_add(c)),
        "sad_u16" => ternary(|a: [u16; 2], b: [u16; 2], c: u32| {
            (0..2).fold(c, |sum, i| sum.wrapping_add(a[i].abs_diff(b[i]).into()))
        }),
        "sad_u8" => ternary(|a: u32, b: u32, c: u32| {
            let a = a.to_le_bytes();
            let b = b.to_le_bytes();
            (0..4).fold(c, |sum, i| sum.wrapping_add(a[i].abs_diff(b[i]).into()))
        }),

        "mul_lo_u32" => binary(u32::wrapping_mul),
        "mul_hi_u32" => binary(|a: u32, b: u32| ((a as u64 * b as u64) >> 32) as u32),
        "mul_hi_i32" => binary(|a: i32, b: i32| ((a as i64 * b as i64) >> 32) as i32),
        "mul_u32_u24" => binary(|a, b| product_u24(a, b) as u32),
        "mul_i32_i24" => binary(|a, b| product_i24(a, b) as i32),
        "mul_hi_u32_u24" => binary(|a, b| (product_u24(a, b) >> 32) as u32),
        "mul_hi_i32_i24" => binary(|a, b| (product_i24(a, b) >> 32) as i32),
        "mad_u32_u24" => ternary(|a, b, c: u32| c.wrapping_add(product_u24(a, b) as u32)),
        "mad_i32_i24" => ternary(|a, b, c: i32| c.wrapping_add(product_i24(a, b) as i32)),
        "mad_u64_u32" | "mad_co_u64_u32" => {
            ternary(|a: u32, b: u32, c: u64| c.overflowing_add(a as u64 * b as u64))
        }
        "mad_i64_i32" | "mad_co_i64_i32" => ternary(|a: i32, b: i32, c: i64| {
            let sum = i128::from(a as i64 * b as i64) + i128::from(c);
            (sum as i64, sum < 0)
        }),
        _ => return None,
    })
}

/// Looks up the variant of `name` that the `clamp` modifier selects.
pub fn saturating(name: &str) -> Option<LaneOp> {
    Some(match name {
        "add_u16" => binary(u16::saturating_add),
        "add_i16" => binary(i16::saturating_add),
        "add_u32" => binary(u32::saturating_add),
        "add_i32" => binary(i32::saturating_add),
        "sub_u16" => binary(u16::saturating_sub),
        "sub_i16" => binary(i16::saturating_sub),
        "sub_u32" => binary(u32::saturating_sub),
        "sub_i32" => binary(i32::saturating_sub),
        _ => return None,
    })
}

fn product_u24(a: u32, b: u32) -> u64 {
    u64::from(a & 0xff_ffff) * u64::from(b & 0xff_ffff)
}

fn product_i24(a: i32, b: i32) -> i64 {
    i64::from(a << 8 >> 8) * i64::from(b << 8 >> 8)
}

fn bitwise(name: &str) -> Option<LaneOp> {
    Some(match name {
        "not_b16" => unary(|a: u16| !a),
        "and_b16" => binary(|a: u16, b: u16| a & b),
        "or_b16" => binary(|a: u16, b: u16| a | b),
        "xor_b16" => binary(|a: u16, b: u16| a ^ b),
        "not_b32" => unary(|a: u32| !a),
        "and_b32" => binary(|a: u32, b: u32| a & b),
        "or_b32" => binary(|a: u32, b: u32| a | b),
        "xor_b32" => binary(|a: u32, b: u32| a ^ b),
        "xnor_b32" => binary(|a: u32, b: u32| !(a ^ b)),
        "or3_b32" => ternary(|a: u32, b: u32, c: u32| a | b | c),
        "xor3_b32" => ternary(|a: u32, b: u32, c: u32| a ^ b ^ c),
        "and_or_b32" => ternary(|a: u32, b: u32, c: u32| a & b | c),
        "bfi_b32" => ternary(|a: u32, b: u32, c: u32| a & b | !a & c),

        "lshlrev_b16" => binary(|by: u16, a: u16| a.wrapping_shl(by.into())),
        "lshrrev_b16" => binary(|by: u16, a: u16| a.wrapping_shr(by.into())),
        "ashrrev_i16" => binary(|by: u16, a: i16| a.wrapping_shr(by.into())),
        "lshlrev_b32" => binary(|by, a: u32| a.wrapping_shl(by)),
        "lshrrev_b32" => binary(|by, a: u32| a.wrapping_shr(by)),
        "ashrrev_i32" => binary(|by, a: i32| a.wrapping_shr(by)),
        "lshlrev_b64" => binary(|by, a: u64| a.wrapping_shl(by)),
        "lshrrev_b64" => binary(|by, a: u64| a.wrapping_shr(by)),
        "ashrrev_i64" => binary(|by, a: i64| a.wrapping_shr(by)),
        "lshl_or_b32" => ternary(|a: u32, by, c: u32| a.wrapping_shl(by) | c),
        "alignbit_b32" => ternary(|a, b, by: u32| (join(b, a) >> (by & 31)) as u32),
        "alignbyte_b32" => ternary(|a, b, by: u32| (join(b, a) >> (8 * (by & 3))) as u32),
        "perm_b32" => ternary(permute_bytes),

        "bfm_b32" => binary(|width, at| ones(width).wrapping_shl(at)),
        "bfe_u32" => ternary(|a: u32, at, width| a.wrapping_shr(at) & ones(width)),
        "bfe_i32" => ternary(|a: i32, at, width: u32| {
            let unused = 32 - (width & 31);
            a.wrapping_shr(at).unbounded_shl(unused).unbounded_shr(unused)
        }),
        "bfrev_b32" => unary(u32::reverse_bits),
        "bcnt_u32_b32" => binary(|a: u32, b: u32| b.wrapping_add(a.count_ones())),
        "clz_i32_u32" | "ffbh_u32" => unary(|a: u32| position(a.leading_zeros())),
        "ctz_i32_b32" | "ffbl_b32" => unary(|a: u32| position(a.trailing_zeros())),
        "cls_i32" | "ffbh_i32" => unary(|a: i32| position((a ^ a >> 31).leading_zeros())),
        "mbcnt_lo_u32_b32" => ternary(|a, b, lane| count_below(join(a, 0), b, lane)),
        "mbcnt_hi_u32_b32" => ternary(|a, b, lane| count_below(join(0, a), b, lane)),
        _ => return None,
    })
}

fn ones(width: u32) -> u32 {
    1u32.wrapping_shl(width) - 1
}

/// The result of a bit search: `count`, or -1 if no bit was found.
fn position(count: u32) -> u32 {
    if count == 32 { u32::MAX } else { count }
}

fn count_below(mask: u64, start: u32, Index(lane): Index) -> u32 {
    start.wrapping_add((mask & !(u64::MAX << (lane & 63))).count_ones())
}

fn permute_bytes(high: u32, low: u32, selectors: u32) -> u32 {
    let bytes = join(low, high).to_le_bytes();
    u32::from_le_bytes(selectors.to_le_bytes().map(|selector| match usize::from(selector) {
        index @ 0..8 => bytes[index],
        sign @ 8..12 => (bytes[2 * (sign - 8) + 1] as i8 >> 7) as u8,
        12 => 0,
        _ => 0xff,
    }))
}

fn ordering<T: Lane + Ord>(stem: &str) -> Option<LaneOp> {
    Some(match stem {
        "min" => binary(T::min),
        "max" => binary(T::max),
        "min3" => ternary(|a: T, b, c| a.min(b).min(c)),
        "max3" => ternary(|a: T, b, c| a.max(b).max(c)),
        "minmax" => ternary(|a: T, b, c| a.min(b).max(c)),
        "maxmin" => ternary(|a: T, b, c| a.max(b).min(c)),
        "med3" => ternary(|a: T, b, c| a.min(b).max(a.max(b).min(c))),
        _ => return None,
    })
}
