//! Every op of bytecode version 17.0: its opcode, its encoding and its semantics.

use std::cmp::Ordering;

use super::define::define_ops;
use super::fields::*;
use super::interpreter::{Exit, Interpreter, divisor, integer_power, round_to_u64};
use super::translate::Decoder;
use crate::error::{Error, Result, error};
use crate::link::ResolvedImport;
use crate::list::{float, integer, reference};
use crate::{Buffer, List, Ref, ValueType};

const _: () = assert!(size_of::<Op>() == 16, "four ops fill a cache line");

define_ops! {
    m;

    // Globals. Native functions check the type of each object that they receive, so ops that only
    // pass a reference along can ignore their type field.
    0x00 GlobalLoadI32(at: Global<i32>) -> i32 = m.globals.get(at)?;
    0x04 GlobalLoadI64(at: Global<i64>) -> i64 = m.globals.get(at)?;
    0xE000 GlobalLoadF32(at: Global<f32>) -> f32 = m.globals.get(at)?;
    0xE100 GlobalLoadF64(at: Global<f64>) -> f64 = m.globals.get(at)?;
    0x01 GlobalStoreI32(at: Global<i32>, x: i32) = m.globals.set(at, x)?;
    0x05 GlobalStoreI64(at: Global<i64>, x: i64) = m.globals.set(at, x)?;
    0xE001 GlobalStoreF32(at: Global<f32>, x: f32) = m.globals.set(at, x)?;
    0xE101 GlobalStoreF64(at: Global<f64>, x: f64) = m.globals.set(at, x)?;
    0x02 GlobalLoadIndirectI32(at: u32) -> i32 = m.globals.get(at)?;
    0x06 GlobalLoadIndirectI64(at: u32) -> i64 = m.globals.get(at)?;
    0xE002 GlobalLoadIndirectF32(at: u32) -> f32 = m.globals.get(at)?;
    0xE102 GlobalLoadIndirectF64(at: u32) -> f64 = m.globals.get(at)?;
    0x03 GlobalStoreIndirectI32(at: u32, x: i32) = m.globals.set(at, x)?;
    0x07 GlobalStoreIndirectI64(at: u32, x: i64) = m.globals.set(at, x)?;
    0xE003 GlobalStoreIndirectF32(at: u32, x: f32) = m.globals.set(at, x)?;
    0xE103 GlobalStoreIndirectF64(at: u32, x: f64) = m.globals.set(at, x)?;
    0x08 GlobalLoadRef(at: GlobalRef, _ty: Type) -> Option<Ref> = m.globals.slot(at)?.clone();
    0x0A GlobalLoadIndirectRef(at: u32, _ty: Type) -> Option<Ref> = m.globals.slot(at)?.clone();
    0x09 GlobalStoreRef(at: GlobalRef, _ty: Type, x: Movable) =
        Ref::store(m.globals.slot(at)?, m.registers.take_ref(x));
    0x0B GlobalStoreIndirectRef(at: u32, _ty: Type, x: Movable) =
        Ref::store(m.globals.slot(at)?, m.registers.take_ref(x));

    // Constants, copies, selects and switches.
    0x0C ConstI32Zero() -> i32 = 0;
    0x0E ConstI64Zero() -> i64 = 0;
    0xE004 ConstF32Zero() -> f32 = 0.0;
    0xE104 ConstF64Zero() -> f64 = 0.0;
    0x10 ConstRefZero() -> Option<Ref> = None;
    0x11 ConstRefRodata(segment: Segment) -> Option<Ref> =
        Some(m.declarations.rodata[segment as usize].clone());
    0x0D ConstI32(x: Literal<i32>) -> i32 = x;
    0x0F ConstI64(x: Literal<i64>) -> i64 = x;
    0xE005 ConstF32(x: Literal<f32>) -> f32 = x;
    0xE105 ConstF64(x: Literal<f64>) -> f64 = x;
    0x1C SelectI32(condition: bool, yes: i32, no: i32) -> i32 = if condition { yes } else { no };
    0x1D SelectI64(condition: bool, yes: i64, no: i64) -> i64 = if condition { yes } else { no };
    0xE008 SelectF32(condition: bool, yes: f32, no: f32) -> f32 = if condition { yes } else { no };
    0xE108 SelectF64(condition: bool, yes: f64, no: f64) -> f64 = if condition { yes } else { no };
    0x1F SwitchI32(index: u32, default: i32, cases: RegistersOf<i32>) -> i32 =
        m.switch(index, cases, default);
    0x20 SwitchI64(index: u32, default: i64, cases: RegistersOf<i64>) -> i64 =
        m.switch(index, cases, default);
    0xE009 SwitchF32(index: u32, default: f32, cases: RegistersOf<f32>) -> f32 =
        m.switch(index, cases, default);
    0xE109 SwitchF64(index: u32, default: f64, cases: RegistersOf<f64>) -> f64 =
        m.switch(index, cases, default);
    0x1E SelectRef(condition: bool, _ty: Type, yes: Movable, no: Movable) -> Option<Ref> =
        m.select_ref(condition, yes, no);
    0x21 SwitchRef(index: u32, _ty: Type, default: Movable, cases: RegistersOf<Option<Ref>>)
        -> Option<Ref> = m.switch_ref(index, cases, default);
    0x86 AssignRef(x: Movable) -> Option<Ref> = m.registers.take_ref(x);
    0x82 CastAnyRef(x: Movable, ty: Type) -> Option<Ref> =
        m.type_at(ty).check(m.registers.take_ref(x))?;
    0x85 DiscardRefs(registers: RegistersOf<Option<Ref>>) = m.discard(registers);

    // Integers. Arithmetic wraps, and a shift takes its amount modulo the bit width.
    0x22 AddI32(a: i32, b: i32) -> i32 = a.wrapping_add(b);
    0x2A AddI64(a: i64, b: i64) -> i64 = a.wrapping_add(b);
    0x23 SubI32(a: i32, b: i32) -> i32 = a.wrapping_sub(b);
    0x2B SubI64(a: i64, b: i64) -> i64 = a.wrapping_sub(b);
    0x24 MulI32(a: i32, b: i32) -> i32 = a.wrapping_mul(b);
    0x2C MulI64(a: i64, b: i64) -> i64 = a.wrapping_mul(b);
    0x25 DivI32S(a: i32, b: i32) -> i32 = a.wrapping_div(divisor(b)?);
    0x2D DivI64S(a: i64, b: i64) -> i64 = a.wrapping_div(divisor(b)?);
    0x26 DivI32U(a: u32, b: u32) -> u32 = a / divisor(b)?;
    0x2E DivI64U(a: u64, b: u64) -> u64 = a / divisor(b)?;
    0x27 RemI32S(a: i32, b: i32) -> i32 = a.wrapping_rem(divisor(b)?);
    0x2F RemI64S(a: i64, b: i64) -> i64 = a.wrapping_rem(divisor(b)?);
    0x28 RemI32U(a: u32, b: u32) -> u32 = a % divisor(b)?;
    0x30 RemI64U(a: u64, b: u64) -> u64 = a % divisor(b)?;
    0x29 FMAI32(a: i32, b: i32, c: i32) -> i32 = a.wrapping_mul(b).wrapping_add(c);
    0x31 FMAI64(a: i64, b: i64, c: i64) -> i64 = a.wrapping_mul(b).wrapping_add(c);
    0x77 AbsI32(x: i32) -> i32 = x.wrapping_abs();
    0x78 AbsI64(x: i64) -> i64 = x.wrapping_abs();
    0x7A MinI32S(a: i32, b: i32) -> i32 = a.min(b);
    0x7E MinI64S(a: i64, b: i64) -> i64 = a.min(b);
    0x7B MinI32U(a: u32, b: u32) -> u32 = a.min(b);
    0x7F MinI64U(a: u64, b: u64) -> u64 = a.min(b);
    0x7C MaxI32S(a: i32, b: i32) -> i32 = a.max(b);
    0x80 MaxI64S(a: i64, b: i64) -> i64 = a.max(b);
    0x7D MaxI32U(a: u32, b: u32) -> u32 = a.max(b);
    0x81 MaxI64U(a: u64, b: u64) -> u64 = a.max(b);
    0x32 NotI32(x: u32) -> u32 = !x;
    0x36 NotI64(x: u64) -> u64 = !x;
    0x33 AndI32(a: u32, b: u32) -> u32 = a & b;
    0x37 AndI64(a: u64, b: u64) -> u64 = a & b;
    0x34 OrI32(a: u32, b: u32) -> u32 = a | b;
    0x38 OrI64(a: u64, b: u64) -> u64 = a | b;
    0x35 XorI32(a: u32, b: u32) -> u32 = a ^ b;
    0x39 XorI64(a: u64, b: u64) -> u64 = a ^ b;
    0x75 CtlzI32(x: u32) -> u32 = x.leading_zeros();
    0x76 CtlzI64(x: u64) -> u64 = x.leading_zeros().into();
    0x3A ShlI32(x: u32, amount: u32) -> u32 = x.wrapping_shl(amount);
    0x3D ShlI64(x: u64, amount: u32) -> u64 = x.wrapping_shl(amount);
    0x3B ShrI32S(x: i32, amount: u32) -> i32 = x.wrapping_shr(amount);
    0x3E ShrI64S(x: i64, amount: u32) -> i64 = x.wrapping_shr(amount);
    0x3C ShrI32U(x: u32, amount: u32) -> u32 = x.wrapping_shr(amount);
    0x3F ShrI64U(x: u64, amount: u32) -> u64 = x.wrapping_shr(amount);
    0x49 CmpEQI32(a: i32, b: i32) -> bool = a == b;
    0x4E CmpEQI64(a: i64, b: i64) -> bool = a == b;
    0x4A CmpNEI32(a: i32, b: i32) -> bool = a != b;
    0x4F CmpNEI64(a: i64, b: i64) -> bool = a != b;
    0x4B CmpLTI32S(a: i32, b: i32) -> bool = a < b;
    0x50 CmpLTI64S(a: i64, b: i64) -> bool = a < b;
    0x4C CmpLTI32U(a: u32, b: u32) -> bool = a < b;
    0x51 CmpLTI64U(a: u64, b: u64) -> bool = a < b;
    0x4D CmpNZI32(x: i32) -> bool = x != 0;
    0x52 CmpNZI64(x: i64) -> bool = x != 0;
    0x53 CmpEQRef(a: Ref, b: Ref) -> bool = a == b;
    0x54 CmpNERef(a: Ref, b: Ref) -> bool = a != b;
    0x55 CmpNZRef(x: Ref) -> bool = x.is_some();

    // Floats. These ops follow IREE's runtime where it differs from MLIR's `arith`: the remainder
    // is IEEE's and not `fmod`, a multiply-add rounds twice, a minimum or maximum involving NaN
    // returns its first operand, and NaN is unequal to everything even in an ordered comparison.
    0xE00A AddF32(a: f32, b: f32) -> f32 = a + b;
    0xE10A AddF64(a: f64, b: f64) -> f64 = a + b;
    0xE00B SubF32(a: f32, b: f32) -> f32 = a - b;
    0xE10B SubF64(a: f64, b: f64) -> f64 = a - b;
    0xE00C MulF32(a: f32, b: f32) -> f32 = a * b;
    0xE10C MulF64(a: f64, b: f64) -> f64 = a * b;
    0xE00D DivF32(a: f32, b: f32) -> f32 = a / b;
    0xE10D DivF64(a: f64, b: f64) -> f64 = a / b;
    0xE00E RemF32(a: f32, b: f32) -> f32 = libm::remainderf(a, b);
    0xE10E RemF64(a: f64, b: f64) -> f64 = libm::remainder(a, b);
    0xE00F FMAF32(a: f32, b: f32, c: f32) -> f32 = a * b + c;
    0xE10F FMAF64(a: f64, b: f64, c: f64) -> f64 = a * b + c;
    0xE010 AbsF32(x: f32) -> f32 = x.abs();
    0xE110 AbsF64(x: f64) -> f64 = x.abs();
    0xE011 NegF32(x: f32) -> f32 = -x;
    0xE111 NegF64(x: f64) -> f64 = -x;
    0xE012 CeilF32(x: f32) -> f32 = x.ceil();
    0xE112 CeilF64(x: f64) -> f64 = x.ceil();
    0xE013 FloorF32(x: f32) -> f32 = x.floor();
    0xE113 FloorF64(x: f64) -> f64 = x.floor();
    0xE036 RoundF32(x: f32) -> f32 = x.round();
    0xE13C RoundF64(x: f64) -> f64 = x.round();
    0xE039 RoundF32Even(x: f32) -> f32 = x.round_ties_even();
    0xE13F RoundF64Even(x: f64) -> f64 = x.round_ties_even();
    0xE037 MinF32(a: f32, b: f32) -> f32 = if b < a { b } else { a };
    0xE13D MinF64(a: f64, b: f64) -> f64 = if b < a { b } else { a };
    0xE038 MaxF32(a: f32, b: f32) -> f32 = if a < b { b } else { a };
    0xE13E MaxF64(a: f64, b: f64) -> f64 = if a < b { b } else { a };
    0xE01A AtanF32(x: f32) -> f32 = x.atan();
    0xE120 AtanF64(x: f64) -> f64 = x.atan();
    0xE01B Atan2F32(y: f32, x: f32) -> f32 = y.atan2(x);
    0xE121 Atan2F64(y: f64, x: f64) -> f64 = y.atan2(x);
    0xE01C CosF32(x: f32) -> f32 = x.cos();
    0xE122 CosF64(x: f64) -> f64 = x.cos();
    0xE01D SinF32(x: f32) -> f32 = x.sin();
    0xE123 SinF64(x: f64) -> f64 = x.sin();
    0xE01E ExpF32(x: f32) -> f32 = x.exp();
    0xE124 ExpF64(x: f64) -> f64 = x.exp();
    0xE01F Exp2F32(x: f32) -> f32 = x.exp2();
    0xE125 Exp2F64(x: f64) -> f64 = x.exp2();
    0xE020 ExpM1F32(x: f32) -> f32 = x.exp_m1();
    0xE126 ExpM1F64(x: f64) -> f64 = x.exp_m1();
    0xE021 LogF32(x: f32) -> f32 = x.ln();
    0xE127 LogF64(x: f64) -> f64 = x.ln();
    0xE022 Log10F32(x: f32) -> f32 = x.log10();
    0xE128 Log10F64(x: f64) -> f64 = x.log10();
    0xE023 Log1pF32(x: f32) -> f32 = x.ln_1p();
    0xE129 Log1pF64(x: f64) -> f64 = x.ln_1p();
    0xE024 Log2F32(x: f32) -> f32 = x.log2();
    0xE12A Log2F64(x: f64) -> f64 = x.log2();
    0xE025 PowF32(base: f32, exponent: f32) -> f32 = base.powf(exponent);
    0xE12B PowF64(base: f64, exponent: f64) -> f64 = base.powf(exponent);
    0xE026 RsqrtF32(x: f32) -> f32 = x.sqrt().recip();
    0xE12C RsqrtF64(x: f64) -> f64 = x.sqrt().recip();
    0xE027 SqrtF32(x: f32) -> f32 = x.sqrt();
    0xE12D SqrtF64(x: f64) -> f64 = x.sqrt();
    0xE028 TanhF32(x: f32) -> f32 = x.tanh();
    0xE12E TanhF64(x: f64) -> f64 = x.tanh();
    0xE029 ErfF32(x: f32) -> f32 = libm::erff(x);
    0xE12F ErfF64(x: f64) -> f64 = libm::erf(x);
    0xE02A CmpEQF32O(a: f32, b: f32) -> bool = a == b;
    0xE130 CmpEQF64O(a: f64, b: f64) -> bool = a == b;
    0xE02B CmpEQF32U(a: f32, b: f32) -> bool = a.partial_cmp(&b).is_none_or(Ordering::is_eq);
    0xE131 CmpEQF64U(a: f64, b: f64) -> bool = a.partial_cmp(&b).is_none_or(Ordering::is_eq);
    0xE02C CmpNEF32O(a: f32, b: f32) -> bool = a != b;
    0xE132 CmpNEF64O(a: f64, b: f64) -> bool = a != b;
    0xE02D CmpNEF32U(a: f32, b: f32) -> bool = a != b;
    0xE133 CmpNEF64U(a: f64, b: f64) -> bool = a != b;
    0xE02E CmpLTF32O(a: f32, b: f32) -> bool = a < b;
    0xE134 CmpLTF64O(a: f64, b: f64) -> bool = a < b;
    0xE02F CmpLTF32U(a: f32, b: f32) -> bool = a.partial_cmp(&b).is_none_or(Ordering::is_lt);
    0xE135 CmpLTF64U(a: f64, b: f64) -> bool = a.partial_cmp(&b).is_none_or(Ordering::is_lt);
    0xE030 CmpLTEF32O(a: f32, b: f32) -> bool = a <= b;
    0xE136 CmpLTEF64O(a: f64, b: f64) -> bool = a <= b;
    0xE031 CmpLTEF32U(a: f32, b: f32) -> bool = a.partial_cmp(&b).is_none_or(Ordering::is_le);
    0xE137 CmpLTEF64U(a: f64, b: f64) -> bool = a.partial_cmp(&b).is_none_or(Ordering::is_le);
    0xE032 CmpNaNF32(x: f32) -> bool = x.is_nan();
    0xE138 CmpNaNF64(x: f64) -> bool = x.is_nan();
    0xE03E FPowI32(base: f32, exponent: i64) -> f32 = integer_power(base.into(), exponent) as f32;
    0xE140 FPowI64(base: f64, exponent: i64) -> f64 = integer_power(base, exponent);

    // Conversions. A float is rounded to the nearest 64-bit integer, with halves away from zero and
    // NaN as zero. A narrower result keeps the low bits of that integer.
    0x40 TruncI32I8(x: u8) -> u8 = x;
    0x41 TruncI32I16(x: u16) -> u16 = x;
    0x42 TruncI64I32(x: u64) -> u32 = x as u32;
    0x43 ExtI8I32S(x: i8) -> i32 = x.into();
    0x44 ExtI8I32U(x: u8) -> u32 = x.into();
    0x45 ExtI16I32S(x: i16) -> i32 = x.into();
    0x46 ExtI16I32U(x: u16) -> u32 = x.into();
    0x47 ExtI32I64S(x: i32) -> i64 = x.into();
    0x48 ExtI32I64U(x: u32) -> u64 = x.into();
    0xE114 TruncF64F32(x: f64) -> f32 = x as f32;
    0xE115 ExtF32F64(x: f32) -> f64 = x.into();
    0xE014 CastSI32F32(x: i32) -> f32 = x as f32;
    0xE116 CastSI32F64(x: i32) -> f64 = x as f64;
    0xE015 CastUI32F32(x: u32) -> f32 = x as f32;
    0xE117 CastUI32F64(x: u32) -> f64 = x as f64;
    0xE03C CastSI64F32(x: i64) -> f32 = x as f32;
    0xE11A CastSI64F64(x: i64) -> f64 = x as f64;
    0xE03D CastUI64F32(x: u64) -> f32 = x as f32;
    0xE11B CastUI64F64(x: u64) -> f64 = x as f64;
    0xE016 CastF32SI32(x: f32) -> i32 = x.round() as i64 as i32;
    0xE118 CastF64SI32(x: f64) -> i32 = x.round() as i64 as i32;
    0xE017 CastF32UI32(x: f32) -> u32 = x.round() as i64 as u32;
    0xE119 CastF64UI32(x: f64) -> u32 = x.round() as i64 as u32;
    0xE03A CastF32SI64(x: f32) -> i64 = x.round() as i64;
    0xE11C CastF64SI64(x: f64) -> i64 = x.round() as i64;
    0xE03B CastF32UI64(x: f32) -> u64 = round_to_u64(x.into());
    0xE11D CastF64UI64(x: f64) -> u64 = round_to_u64(x);
    0xE018 BitcastI32F32(x: u32) -> u32 = x;
    0xE11E BitcastI64F64(x: u64) -> u64 = x;
    0xE019 BitcastF32I32(x: u32) -> u32 = x;
    0xE11F BitcastF64I64(x: u64) -> u64 = x;

    // Buffers. Loads, stores and fills count offsets and lengths in elements, and the other ops
    // count in bytes. Every access supports unaligned addresses, so the requested alignment is
    // ignored.
    0x6C BufferAlloc(len: u64, _alignment: u32) -> Buffer = Buffer::zeroed(len as usize)?;
    0x6D BufferClone(buffer: Buffer, at: u64, len: u64, _alignment: u32) -> Buffer =
        buffer.mutable_copy(at, len)?;
    0x6E BufferLength(buffer: Buffer) -> u64 = buffer.len() as u64;
    0x6F BufferCopy(source: Buffer, from: u64, target: Buffer, to: u64, len: u64) =
        source.copy_to(from, target, to, len)?;
    0x70 BufferCompare(a: Buffer, a_at: u64, b: Buffer, b_at: u64, len: u64) -> bool =
        a.equals(a_at, b, b_at, len)?;
    0x84 BufferHash(buffer: Buffer, at: u64, len: u64) -> u64 = buffer.hash(at, len)?;
    0x62 BufferLoadI8U(buffer: Buffer, at: u64) -> u8 = buffer.load(at)?;
    0x63 BufferLoadI8S(buffer: Buffer, at: u64) -> i8 = buffer.load(at)?;
    0x64 BufferLoadI16U(buffer: Buffer, at: u64) -> u16 = buffer.load(at)?;
    0x65 BufferLoadI16S(buffer: Buffer, at: u64) -> i16 = buffer.load(at)?;
    0x66 BufferLoadI32(buffer: Buffer, at: u64) -> i32 = buffer.load(at)?;
    0x67 BufferLoadI64(buffer: Buffer, at: u64) -> i64 = buffer.load(at)?;
    0xE033 BufferLoadF32(buffer: Buffer, at: u64) -> f32 = buffer.load(at)?;
    0xE139 BufferLoadF64(buffer: Buffer, at: u64) -> f64 = buffer.load(at)?;
    0x68 BufferStoreI8(buffer: Buffer, at: u64, x: i8) = buffer.fill(at, 1, x)?;
    0x69 BufferStoreI16(buffer: Buffer, at: u64, x: i16) = buffer.fill(at, 1, x)?;
    0x6A BufferStoreI32(buffer: Buffer, at: u64, x: i32) = buffer.fill(at, 1, x)?;
    0x6B BufferStoreI64(buffer: Buffer, at: u64, x: i64) = buffer.fill(at, 1, x)?;
    0xE034 BufferStoreF32(buffer: Buffer, at: u64, x: f32) = buffer.fill(at, 1, x)?;
    0xE13A BufferStoreF64(buffer: Buffer, at: u64, x: f64) = buffer.fill(at, 1, x)?;
    0x71 BufferFillI8(buffer: Buffer, at: u64, len: u64, x: i8) = buffer.fill(at, len, x)?;
    0x72 BufferFillI16(buffer: Buffer, at: u64, len: u64, x: i16) = buffer.fill(at, len, x)?;
    0x73 BufferFillI32(buffer: Buffer, at: u64, len: u64, x: i32) = buffer.fill(at, len, x)?;
    0x74 BufferFillI64(buffer: Buffer, at: u64, len: u64, x: i64) = buffer.fill(at, len, x)?;
    0xE035 BufferFillF32(buffer: Buffer, at: u64, len: u64, x: f32) = buffer.fill(at, len, x)?;
    0xE13B BufferFillF64(buffer: Buffer, at: u64, len: u64, x: f64) = buffer.fill(at, len, x)?;

    // Lists. `ListGetRef` returns null if the element is not of the requested object type.
    0x12 ListAlloc(ty: Type, capacity: u32) -> List = {
        let list = List::new(m.type_at(ty).clone());
        list.reserve(capacity as usize)?;
        list
    };
    0x13 ListReserve(list: List, capacity: u32) = list.reserve(capacity as usize)?;
    0x14 ListSize(list: List) -> u32 = list.len() as u32;
    0x15 ListResize(list: List, len: u32) = list.resize(len as usize)?;
    0x16 ListGetI32(list: List, at: u32) -> i32 = integer(&list.get(at as usize)?)? as i32;
    0x18 ListGetI64(list: List, at: u32) -> i64 = integer(&list.get(at as usize)?)?;
    0xE006 ListGetF32(list: List, at: u32) -> f32 = float(&list.get(at as usize)?)? as f32;
    0xE106 ListGetF64(list: List, at: u32) -> f64 = float(&list.get(at as usize)?)?;
    0x1A ListGetRef(list: List, at: u32, ty: Type) -> Option<Ref> =
        reference(list.get(at as usize)?)?.filter(|x| m.type_at(ty).accepts(x));
    0x17 ListSetI32(list: List, at: u32, x: i32) = list.set(at as usize, x)?;
    0x19 ListSetI64(list: List, at: u32, x: i64) = list.set(at as usize, x)?;
    0xE007 ListSetF32(list: List, at: u32, x: f32) = list.set(at as usize, x)?;
    0xE107 ListSetF64(list: List, at: u32, x: f64) = list.set(at as usize, x)?;
    0x1B ListSetRef(list: List, at: u32, x: Movable) = {
        list.set(at as usize, m.registers.get_ref(x).cloned())?;
        m.registers.release_moved(&[x])
    };

    // Control flow. The VM has no scheduler and no debugger, so yields and breakpoints are plain
    // branches.
    0x56 Branch(to: Target) = m.jump(to)?;
    0x5D Yield(to: Target) = m.jump(to)?;
    0x61 Break(to: Target) = m.jump(to)?;
    0x60 CondBreak(_condition: bool, to: Target) = m.jump(to)?;
    0x57 CondBranch(condition: bool, yes: Target, no: Target) =
        m.jump(if condition { yes } else { no })?;
    0x83 BranchTable(index: u32, table: Targets) = m.jump_by_index(index, table)?;
    0x58 Call(site: PlainSite) = if let Some(exit) = m.call(site)? { return Ok(exit) };
    0x59 CallVariadic(site: VariadicSite) = if let Some(exit) = m.call(site)? { return Ok(exit) };
    0x87 CallYieldable(site: YieldableSite) = if let Some(exit) = m.call(site)? { return Ok(exit) };
    0x88 CallVariadicYieldable(site: VariadicYieldableSite) =
        if let Some(exit) = m.call(site)? { return Ok(exit) };
    0x5A Return(results: Results) = return Ok(Exit::Return(results));
    0x5B Fail(status: i32, message: Message) =
        return Err(Error::failed(status, &m.function.messages[message as usize]));
    0x5C ImportResolved(import: Import) -> bool =
        !matches!(m.imports[import as usize], ResolvedImport::Absent);
    0x5E Trace(_event: DebugEvent) = ();
    0x5F Print(_event: DebugEvent) = ();
}

impl Op {
    /// Returns the indices of the edges that the op may take, or `None` if the op does not end its
    /// block.
    pub(super) fn successors(self) -> Option<impl Iterator<Item = u32>> {
        let one = |edge: u32| edge..edge + 1;
        let (first, second) = match self {
            Self::Return { .. } | Self::Fail { .. } => (0..0, 0..0),
            Self::Branch { to, .. }
            | Self::Yield { to, .. }
            | Self::Break { to, .. }
            | Self::CondBreak { to, .. } => (one(to), 0..0),
            Self::CondBranch { yes, no, .. } => (one(yes), one(no)),
            Self::BranchTable { table: JumpTable { default, cases }, .. } => {
                (default..default + 1 + cases, 0..0)
            }
            _ => return None,
        };
        Some(first.chain(second))
    }

    pub(super) fn call_site(self) -> Option<super::CallSite> {
        match self {
            Self::Call { site, .. }
            | Self::CallVariadic { site, .. }
            | Self::CallYieldable { site, .. }
            | Self::CallVariadicYieldable { site, .. } => Some(site),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::OPCODES;
    use crate::bytecode::translate::{BLOCK, PREFIXES};

    #[test]
    fn the_table_has_every_opcode_of_the_installed_compiler() {
        let script = "from iree.compiler.dialects import _vm_enum_gen as vm
for prefix, ops in (0, vm.Opcode), (vm.Opcode.PrefixExtF32, vm.ExtF32Opcode), \\
        (vm.Opcode.PrefixExtF64, vm.ExtF64Opcode):
    for op in ops:
        print(op.name, hex(prefix << 8 | op))";
        let listing = trunnion_testkit::stdout_of(trunnion_testkit::python().args(["-c", script]));
        let theirs: BTreeSet<_> = listing.lines().map(String::from).collect();

        let markers =
            [("Block", BLOCK), ("PrefixExtF32", PREFIXES[0]), ("PrefixExtF64", PREFIXES[1])];
        let ours = OPCODES.iter().copied().chain(markers.map(|(name, code)| (name, code.into())));
        let ours: BTreeSet<_> = ours.map(|(name, code)| format!("{name} {code:#x}")).collect();
        assert_eq!(theirs.difference(&ours).collect::<Vec<_>>(), [""; 0], "missing opcodes");
        // The compiler emits `CastUI64F32`, but its Python bindings do not list that opcode.
        assert_eq!(ours.difference(&theirs).collect::<Vec<_>>(), ["CastUI64F32 0xe03d"]);
    }
}
