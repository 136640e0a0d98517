//! Conversions. As with Rust's `as`, float to integer saturates, and a NaN becomes 0.

use half::f16;

use super::lane::{Float, LaneOp, binary, ternary, unary};

pub fn find(name: &str) -> Option<LaneOp> {
    Some(match name {
        "cvt_f32_f16" => unary(f16::to_f32),
        "cvt_f16_f32" => unary(f16::from_f32),
        "cvt_f64_f32" => unary(f32::widen),
        "cvt_f32_f64" => unary(f32::narrow),

        "cvt_f16_u16" => unary(|a: u16| f16::from_f32(a.into())),
        "cvt_f16_i16" => unary(|a: i16| f16::from_f32(a.into())),
        "cvt_f32_u32" => unary(|a: u32| a as f32),
        "cvt_f32_i32" => unary(|a: i32| a as f32),
        "cvt_f64_u32" => unary(|a: u32| f64::from(a)),
        "cvt_f64_i32" => unary(|a: i32| f64::from(a)),
        "cvt_f32_ubyte0" => byte_to_f32(0),
        "cvt_f32_ubyte1" => byte_to_f32(1),
        "cvt_f32_ubyte2" => byte_to_f32(2),
        "cvt_f32_ubyte3" => byte_to_f32(3),

        "cvt_u16_f16" => unary(|a: f16| a.to_f32() as u16),
        "cvt_i16_f16" => unary(|a: f16| a.to_f32() as i16),
        "cvt_u32_f32" => unary(|a: f32| a as u32),
        "cvt_i32_f32" => unary(|a: f32| a as i32),
        "cvt_u32_f64" => unary(|a: f64| a as u32),
        "cvt_i32_f64" => unary(|a: f64| a as i32),
        "cvt_floor_i32_f32" | "cvt_flr_i32_f32" => unary(|a: f32| a.floor() as i32),
        "cvt_nearest_i32_f32" | "cvt_rpi_i32_f32" => unary(|a: f32| (a + 0.5).floor() as i32),

        "cvt_u32_u16" => unary(|a: u16| u32::from(a)),
        "cvt_i32_i16" => unary(|a: i16| i32::from(a)),

        "pack_b32_f16" => binary(|a: f16, b: f16| [a, b]),
        "cvt_pk_rtz_f16_f32" | "cvt_pkrtz_f16_f32" => binary(|a, b| [a, b].map(truncate_to_f16)),
        "cvt_pk_u16_u32" => binary(|a: u32, b| [a, b].map(|x| x.min(0xffff) as u16)),
        "cvt_pk_i16_i32" => binary(|a: i32, b| [a, b].map(|x| x.clamp(-0x8000, 0x7fff) as u16)),
        "cvt_pk_u16_f32" => binary(|a: f32, b| [a, b].map(|x| x as u16)),
        "cvt_pk_i16_f32" => binary(|a: f32, b| [a, b].map(|x| x as i16 as u16)),
        "sat_pk_u8_i16" => {
            unary(|a: [u16; 2]| u16::from_le_bytes(a.map(|x| (x as i16).clamp(0, 255) as u8)))
        }
        "cvt_pk_u8_f32" => ternary(|a: f32, index: u32, others: u32| {
            let mut bytes = others.to_le_bytes();
            bytes[index as usize % 4] = a.round_ties_even() as u8;
            u32::from_le_bytes(bytes)
        }),
        _ => return None,
    })
}

fn byte_to_f32(index: u32) -> LaneOp {
    unary(move |a: u32| f32::from((a >> (8 * index)) as u8))
}

fn truncate_to_f16(value: f32) -> f16 {
    let nearest = f16::from_f32(value);
    f16::from_bits(nearest.to_bits() - u16::from(nearest.to_f32().abs() > value.abs()))
}
