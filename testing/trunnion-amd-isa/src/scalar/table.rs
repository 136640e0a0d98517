//! What each scalar operation computes.

/// The inputs of a scalar operation. `a` and `b` have no bits set above `bits`.
pub struct Inputs {
    pub a: u64,
    pub b: u64,
    pub scc: bool,
    /// The operation's width: 32 or 64.
    pub bits: u32,
}

/// Returns the result and the new SCC.
pub type Operation = fn(&Inputs) -> (u64, bool);

impl Inputs {
    fn keep_scc(&self, result: u64) -> (u64, bool) {
        (result, self.scc)
    }

    /// Returns `result`, with SCC set if the result is not 0.
    fn nonzero(&self, result: u64) -> (u64, bool) {
        (result, result << (64 - self.bits) != 0)
    }

    fn signed(&self, value: u64) -> i64 {
        extend(value, self.bits)
    }

    /// Masks a shift count to its low 5 or 6 bits, as hardware does.
    fn shift(&self, count: u64) -> u32 {
        count as u32 & (self.bits - 1)
    }

    /// Selects `a` if `first` and otherwise `b`, and sets SCC to `first`.
    fn pick(&self, first: bool) -> (u64, bool) {
        (if first { self.a } else { self.b }, first)
    }

    /// The result of a bit search: `count`, or -1 if `value` is 0.
    fn position(&self, value: u64, count: u32) -> (u64, bool) {
        self.keep_scc(if value << (64 - self.bits) == 0 { u64::MAX } else { count.into() })
    }

    fn leading_zeros(&self, value: u64) -> (u64, bool) {
        self.position(value, (value << (64 - self.bits)).leading_zeros())
    }

    fn field_width(&self) -> u32 {
        (self.b as u32 >> 16 & 0x7f).min(self.bits)
    }
}

fn extend(value: u64, bits: u32) -> i64 {
    (value.unbounded_shl(64 - bits) as i64).unbounded_shr(64 - bits)
}

fn ones(bits: u32) -> u64 {
    u64::MAX.unbounded_shr(64 - bits)
}

fn carry(sum: u64) -> (u64, bool) {
    (sum, sum >> 32 != 0)
}

fn overflow(sum: i64) -> (u64, bool) {
    (sum as u64, sum != i64::from(sum as i32))
}

fn set_scc(holds: bool) -> (u64, bool) {
    (0, holds)
}

/// Translates a gfx942 or gfx1201 mnemonic to gfx1100's.
pub fn gfx1100_name(name: &str) -> String {
    const RENAMED: [(&str, &str); 12] = [
        ("s_andn1", "s_and_not0"),
        ("s_andn2", "s_and_not1"),
        ("s_orn1", "s_or_not0"),
        ("s_orn2", "s_or_not1"),
        ("s_ff1", "s_ctz"),
        ("s_flbit_i32_b", "s_clz_i32_u"),
        ("s_flbit", "s_cls"),
        ("s_add_co_ci", "s_addc"),
        ("s_sub_co_ci", "s_subb"),
        ("s_add_co", "s_add"),
        ("s_sub_co", "s_sub"),
        ("s_addk_co", "s_addk"),
    ];
    RENAMED.iter().fold(name.to_owned(), |name, (old, new)| name.replace(old, new))
}

/// Looks up an operation by `stem`, its mnemonic without `s_`, `_b32` and `_b64`.
pub fn find(stem: &str) -> Option<Operation> {
    Some(match stem {
        "mov" => |i| i.keep_scc(i.a),
        "movk_i32" => |i| i.keep_scc(i.a as i16 as u64),
        "cmov" | "cselect" => |i| i.pick(i.scc),
        "cmovk_i32" => |i| i.keep_scc(if i.scc { i.a as i16 as u64 } else { i.b }),

        "add_u32" => |i| carry(i.a + i.b),
        "addc_u32" => |i| carry(i.a + i.b + u64::from(i.scc)),
        "sub_u32" => |i| carry(i.a.wrapping_sub(i.b)),
        "subb_u32" => |i| carry(i.a.wrapping_sub(i.b + u64::from(i.scc))),
        "add_i32" => |i| overflow(i.signed(i.a) + i.signed(i.b)),
        "addk_i32" => |i| overflow(extend(i.a, 16) + i.signed(i.b)),
        "sub_i32" => |i| overflow(i.signed(i.a) - i.signed(i.b)),
        "add_u64" => |i| i.keep_scc(i.a.wrapping_add(i.b)),
        "sub_u64" => |i| i.keep_scc(i.a.wrapping_sub(i.b)),
        "mul_u64" => |i| i.keep_scc(i.a.wrapping_mul(i.b)),
        "lshl1_add_u32" => |i| carry((i.a << 1) + i.b),
        "lshl2_add_u32" => |i| carry((i.a << 2) + i.b),
        "lshl3_add_u32" => |i| carry((i.a << 3) + i.b),
        "lshl4_add_u32" => |i| carry((i.a << 4) + i.b),
        "mul_i32" => |i| i.keep_scc(i.a * i.b),
        "mulk_i32" => |i| i.keep_scc((extend(i.a, 16) * i.signed(i.b)) as u64),
        "mul_hi_u32" => |i| i.keep_scc((i.a * i.b) >> 32),
        "mul_hi_i32" => |i| i.keep_scc((i.signed(i.a) * i.signed(i.b)) as u64 >> 32),
        "abs_i32" => |i| i.nonzero(i.signed(i.a).unsigned_abs()),
        "absdiff_i32" => |i| i.nonzero(i.signed(i.a.wrapping_sub(i.b)).unsigned_abs()),
        "min_u32" => |i| i.pick(i.a < i.b),
        "max_u32" => |i| i.pick(i.a >= i.b),
        "min_i32" => |i| i.pick(i.signed(i.a) < i.signed(i.b)),
        "max_i32" => |i| i.pick(i.signed(i.a) >= i.signed(i.b)),

        "not" => |i| i.nonzero(!i.a),
        "and" => |i| i.nonzero(i.a & i.b),
        "or" => |i| i.nonzero(i.a | i.b),
        "xor" => |i| i.nonzero(i.a ^ i.b),
        "nand" => |i| i.nonzero(!(i.a & i.b)),
        "nor" => |i| i.nonzero(!(i.a | i.b)),
        "xnor" => |i| i.nonzero(!(i.a ^ i.b)),
        "and_not0" => |i| i.nonzero(!i.a & i.b),
        "and_not1" => |i| i.nonzero(i.a & !i.b),
        "or_not0" => |i| i.nonzero(!i.a | i.b),
        "or_not1" => |i| i.nonzero(i.a | !i.b),

        "lshl" => |i| i.nonzero(i.a << i.shift(i.b)),
        "lshr" => |i| i.nonzero(i.a >> i.shift(i.b)),
        "ashr_i32" | "ashr_i64" => |i| i.nonzero((i.signed(i.a) >> i.shift(i.b)) as u64),
        "bfm" => |i| i.keep_scc(ones(i.shift(i.a)) << i.shift(i.b)),
        "bfe_u32" | "bfe_u64" => |i| i.nonzero(i.a >> i.shift(i.b) & ones(i.field_width())),
        "bfe_i32" | "bfe_i64" => {
            |i| i.nonzero(extend((i.signed(i.a) >> i.shift(i.b)) as u64, i.field_width()) as u64)
        }
        "sext_i32_i8" => |i| i.keep_scc(i.a as i8 as u64),
        "sext_i32_i16" => |i| i.keep_scc(i.a as i16 as u64),
        "brev" => |i| i.keep_scc(i.a.reverse_bits() >> (64 - i.bits)),
        "bitset0" => |i| i.keep_scc(i.b & !(1 << i.shift(i.a))),
        "bitset1" => |i| i.keep_scc(i.b | 1 << i.shift(i.a)),
        "bcnt0_i32" => |i| i.nonzero((i.bits - i.a.count_ones()).into()),
        "bcnt1_i32" => |i| i.nonzero(i.a.count_ones().into()),
        "ctz_i32" => |i| i.position(i.a, i.a.trailing_zeros()),
        "ff0_i32" => |i| i.position(!i.a, i.a.trailing_ones()),
        "clz_i32_u32" | "clz_i32_u64" => |i| i.leading_zeros(i.a),
        "cls_i32" | "cls_i32_i64" => |i| i.leading_zeros(i.a ^ (i.signed(i.a) >> 63) as u64),
        "pack_ll_b32_b16" => |i| i.keep_scc(i.a & 0xffff | i.b << 16),
        "pack_lh_b32_b16" => |i| i.keep_scc(i.a & 0xffff | i.b & 0xffff_0000),
        "pack_hl_b32_b16" => |i| i.keep_scc(i.a >> 16 | i.b << 16),
        "pack_hh_b32_b16" => |i| i.keep_scc(i.a >> 16 | i.b & 0xffff_0000),

        "bitcmp0" => |i| set_scc(i.a >> i.shift(i.b) & 1 == 0),
        "bitcmp1" => |i| set_scc(i.a >> i.shift(i.b) & 1 == 1),
        "cmp_eq_i32" | "cmp_eq_u32" | "cmp_eq_u64" => |i| set_scc(i.a == i.b),
        "cmp_lg_i32" | "cmp_lg_u32" | "cmp_lg_u64" => |i| set_scc(i.a != i.b),
        "cmp_lt_u32" => |i| set_scc(i.a < i.b),
        "cmp_le_u32" => |i| set_scc(i.a <= i.b),
        "cmp_gt_u32" => |i| set_scc(i.a > i.b),
        "cmp_ge_u32" => |i| set_scc(i.a >= i.b),
        "cmp_lt_i32" => |i| set_scc(i.signed(i.a) < i.signed(i.b)),
        "cmp_le_i32" => |i| set_scc(i.signed(i.a) <= i.signed(i.b)),
        "cmp_gt_i32" => |i| set_scc(i.signed(i.a) > i.signed(i.b)),
        "cmp_ge_i32" => |i| set_scc(i.signed(i.a) >= i.signed(i.b)),
        _ => return None,
    })
}
