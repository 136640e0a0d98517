// Each CASE line is compiled for the GPU and for the host, and must produce the same bits on both.
// The line's expression has three operands, a, b and c, and is evaluated once for each type T of
// its group. On the GPU a line becomes two kernels: in `lanes` each work-item has its own operands,
// and in `uniform` the whole wave shares them, so the compiler emits scalar instructions.

typedef unsigned char u8;
typedef signed char i8;
typedef unsigned short u16;
typedef short i16;
typedef unsigned u32;
typedef int i32;
typedef unsigned long u64;
typedef long i64;
typedef _Float16 f16;
typedef float f32;
typedef double f64;
#define VECTOR(T, N) typedef T T##x##N __attribute__((ext_vector_type(N)));
VECTOR(u16, 2) VECTOR(i16, 2) VECTOR(f16, 2) VECTOR(f32, 2) VECTOR(u8, 4) VECTOR(i8, 4) VECTOR(u32, 16)

// The inputs are four tables, for integers, f16, f32 and f64. Each table has COUNT values of a,
// then of b, then of c.
#define COUNT 1024
#define LOAD(table, operand) ({ T v; __builtin_memcpy(&v, &(u64){in[(3 * table + operand) * COUNT + i]}, sizeof v); v; })

// The bits of a NaN differ between processors, so every NaN result is replaced by 77.
#define EVALUATE(Type, table, ...) { \
  typedef Type T; \
  T a = LOAD(table, 0), b = LOAD(table, 1), c = LOAD(table, 2); \
  __auto_type r = (__VA_ARGS__); \
  u64 bits = 0; \
  r = r == r ? r : (__typeof__(r))77; \
  __builtin_memcpy(&bits, &r, sizeof r); \
  out[i] = bits; \
  out += COUNT; }

#define SIGNED(...) EVALUATE(i8, 0, __VA_ARGS__) EVALUATE(i16, 0, __VA_ARGS__) EVALUATE(i32, 0, __VA_ARGS__) EVALUATE(i64, 0, __VA_ARGS__)
#define UNSIGNED(...) EVALUATE(u8, 0, __VA_ARGS__) EVALUATE(u16, 0, __VA_ARGS__) EVALUATE(u32, 0, __VA_ARGS__) EVALUATE(u64, 0, __VA_ARGS__)
#define INTEGERS(...) SIGNED(__VA_ARGS__) UNSIGNED(__VA_ARGS__)
#define WORDS(...) EVALUATE(u32, 0, __VA_ARGS__) EVALUATE(i32, 0, __VA_ARGS__)
#define PACKED(...) EVALUATE(u16x2, 0, __VA_ARGS__) EVALUATE(i16x2, 0, __VA_ARGS__) EVALUATE(u8x4, 0, __VA_ARGS__) EVALUATE(i8x4, 0, __VA_ARGS__)
#define HALF(...) EVALUATE(f16, 1, __VA_ARGS__)
#define WIDE(...) EVALUATE(f32, 2, __VA_ARGS__) EVALUATE(f64, 3, __VA_ARGS__)
#define WORD(...) EVALUATE(u32, 0, __VA_ARGS__)
#define SINGLE(...) EVALUATE(f32, 2, __VA_ARGS__)
#define FLOATS(...) HALF(__VA_ARGS__) WIDE(__VA_ARGS__)
#define PAIRS(...) EVALUATE(f16x2, 1, __VA_ARGS__) EVALUATE(f32x2, 2, __VA_ARGS__)

#define JOIN(a, b) a##b
#define NAMED(stem, line) JOIN(stem, line)
#ifdef __AMDGCN__
#define GLOBAL __attribute__((address_space(1)))
#define KERNEL(stem, index, ...) \
  __attribute__((amdgpu_kernel, visibility("protected"))) \
  void NAMED(stem, __LINE__)(const GLOBAL u64 *restrict in, GLOBAL u64 *restrict out) { \
    enum { IS_UNIFORM = sizeof #stem == sizeof "uniform" }; \
    u32 i = index; \
    __VA_ARGS__ }
#define CASE(group, ...) \
  KERNEL(lanes, 128 * __builtin_amdgcn_workgroup_id_x() + __builtin_amdgcn_workitem_id_x(), group(__VA_ARGS__)) \
  KERNEL(uniform, __builtin_amdgcn_workgroup_id_x(), group(__VA_ARGS__))
// V (vector) and S (scalar) test an instruction that the compiler seldom emits. Their arguments are
// the assembly, and a C expression for the result that AMD's manual specifies.
#define V(text, ...) ({ __typeof__(__VA_ARGS__) r; __asm__(text : "=&v"(r) : "v"(a), "v"(b), "v"(c) : "vcc"); r; })
#define ONE(x) "s"(__builtin_amdgcn_readfirstlane(x))
#define S(text, ...) (IS_UNIFORM ? ({ u32 r; __asm__(text : "=&s"(r) : ONE(a), ONE(b), ONE(c) : "scc"); r; }) : (u32)(__VA_ARGS__))
#else
#define V(text, ...) (__VA_ARGS__)
#define S(text, ...) (u32)(__VA_ARGS__)
#define CASE(group, ...) void NAMED(host, __LINE__)(const u64 *in, u64 *out, u32 i) { group(__VA_ARGS__) }
#endif

#define BITS (8 * sizeof(T))
#define E(name) __builtin_elementwise_##name
#define MIN(a, b) E(min)((T)(a), (T)(b))
#define MAX(a, b) E(max)((T)(a), (T)(b))
#define FMIN E(minimumnum)
#define FMAX E(maximumnum)
#define ALL_SIX(a, b) ((a < b) | (a <= b) << 1 | (a == b) << 2 | (a != b) << 3 | (a >= b) << 4 | (a > b) << 5)
#ifdef __gfx942__
#define BY_ARCH(rdna, gfx942) gfx942
#else
#define BY_ARCH(rdna, gfx942) rdna
#endif
#define BYTE(x, k) ((i32)(u8)((x) >> 8 * (k)))
#define DIFFERENCE(k) __builtin_abs(BYTE(a, k) - BYTE(b, k))
#define CLAMP(x, low, high) ((x) < (low) ? (low) : (x) > (high) ? (high) : (x))
#define PACK(low, high) ((u32)(u16)(low) | (u32)(high) << 16)
#define WITHIN(low, high) ((f64)a > low && (f64)a < high)

CASE(INTEGERS, (T)(a + b))
CASE(INTEGERS, (T)(a - b))
CASE(INTEGERS, (T)(1234 - a + (b - 0x12345)))
CASE(INTEGERS, (T)(a + b + c))
CASE(INTEGERS, (T)(a + (T)0x80000000 - (b ^ (T)-77777)))
CASE(INTEGERS, (T)(a * b))
CASE(INTEGERS, (T)(a * b + c))
CASE(INTEGERS, (T)(a * 1000))
CASE(INTEGERS, (T)(((__int128)a * b) >> BITS))
CASE(INTEGERS, b == 0 || b == (T)-1 ? c : (T)(a / b))
CASE(INTEGERS, b == 0 || b == (T)-1 ? c : (T)(a % b))
CASE(INTEGERS, (T)(a / 7 + b % 10))
CASE(INTEGERS, E(add_sat)(a, b))
CASE(INTEGERS, E(sub_sat)(a, b))
CASE(INTEGERS, ({ T r; __builtin_add_overflow(a, b, &r) ? c : r; }))
CASE(INTEGERS, ({ T r; __builtin_sub_overflow(a, b, &r) ? c : r; }))
CASE(INTEGERS, ({ T r; __builtin_mul_overflow(a, b, &r) ? c : r; }))
CASE(INTEGERS, (T)(a + (b < c) - (a > c)))
CASE(SIGNED, E(abs)(a))
CASE(INTEGERS, (T)(MAX(a, b) - MIN(a, b) + c))
CASE(INTEGERS, (T)(MIN(MIN(a, b), c) ^ MAX(MAX(a, b), c)))
CASE(INTEGERS, (T)(MAX(MIN(a, b), c) - MIN(MAX(a, c), b)))
CASE(INTEGERS, MAX(MIN(a, b), MIN(MAX(a, b), c)))
CASE(INTEGERS, MIN(MAX(a, 3), 100))
CASE(INTEGERS, ALL_SIX(a, b))
CASE(INTEGERS, ALL_SIX(a, (T)1000) | ALL_SIX(b, (T)-1000) << 6)
CASE(INTEGERS, (T)((a & b) | c))
CASE(INTEGERS, (T)((a | b | c) - (a ^ b ^ c)))
CASE(INTEGERS, (T)((a & b) | (~a & c)))
CASE(INTEGERS, (T)(~(a & b) + ~(b | c) * ~(a ^ c) + (a | ~c)))
CASE(INTEGERS, (T)((a ^ b) + c))
CASE(INTEGERS, (T)((u64)a << (b & (BITS - 1))))
CASE(INTEGERS, (T)(a >> (b & (BITS - 1))))
CASE(UNSIGNED, (T)((a << 3) + b) ^ (T)((b + c) << 2) ^ (T)(c << 5 | a))
CASE(UNSIGNED, (T)((a >> (b & (BITS - 1))) & (((T)1 << (c & (BITS - 1))) - 1)))
CASE(UNSIGNED, (T)((((T)1 << (a & (BITS - 1))) - 1) << (b & (BITS - 1))))
CASE(INTEGERS, (T)((T)((u64)a << 2) >> 4))
CASE(INTEGERS, (T)((i8)a + (i16)b + (u8)(c >> (BITS / 2))))
CASE(INTEGERS, a >> (b & (BITS - 1)) & 1 ? b : c)
CASE(UNSIGNED, (T)((a | (T)1 << (b & (BITS - 1))) & ~((T)1 << (c & (BITS - 1)))))
CASE(UNSIGNED, E(fshr)(a, b, c))
CASE(UNSIGNED, E(fshl)(a, a, c))
CASE(UNSIGNED, E(bitreverse)(a))
CASE(UNSIGNED, __builtin_popcountg(a) + __builtin_popcountg((T)~b))
CASE(UNSIGNED, __builtin_clzg(a, (int)BITS) + 100 * __builtin_ctzg(b, (int)BITS))
CASE(WORDS, __builtin_clrsb(a))
CASE(WORDS, __builtin_bswap32(a) + __builtin_bswap16(b))
CASE(WORDS, (a & 0xff00) | (b >> 24 & 0xff) | ((u32)c << 16))
CASE(WORDS, ((T)((u32)a << 8) >> 8) * ((T)((u32)b << 8) >> 8) + c)
CASE(WORDS, (i64)((T)((u32)a << 8) >> 8) * ((T)((u32)b << 8) >> 8))
CASE(WORDS, (u64)a * (u64)b + ((u64)c << 20))
CASE(WORDS, ({ u32x16 v = (u32x16){1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16} * (u32)a; v[b & 15] = c; v[c & 15]; }))
CASE(WORDS, ({ volatile T v[20]; for (int k = 0; k < 20; k++) v[k] = a * k; v[(u32)b % 20]; }))
CASE(WORDS, ({ T n = 0; for (u32 x = a & 0xfff; x > 1; n++) x = x & 1 ? 3 * x + 1 : x / 2; n; }))
CASE(INTEGERS, (f32)a)
CASE(INTEGERS, (f64)a)
CASE(INTEGERS, (f16)(f32)(i16)a + (f16)(u8)b)
CASE(WORDS, (f32)(u8)(a >> 8) + (f32)(u8)(b >> 16) * (f32)(u8)(c >> 24))

CASE(PACKED, a + b - c)
CASE(PACKED, a * b + c)
CASE(PACKED, a * (T)3 - (T)1)
CASE(PACKED, E(min)(a, b) ^ E(max)(b, c))
CASE(PACKED, (a >> (b & (T)7)) + (c << (a & (T)7)))
CASE(PACKED, E(add_sat)(a, b) ^ E(sub_sat)(b, c))
CASE(PACKED, ({ T r = a; r.xy = b.yx; r + c; }))
CASE(PACKED, a < b ? a : c)
CASE(PACKED, __builtin_reduce_add(a) + a.x * b.x + a.y * b.y)

CASE(FLOATS, a + b)
CASE(FLOATS, a - b)
CASE(FLOATS, a * b)
CASE(FLOATS, a / b)
CASE(FLOATS, (T)2 - a * (T)3.3 + (T)0.5 * b)
CASE(FLOATS, E(fma)(a, b, c))
CASE(FLOATS, E(fma)(-a, E(abs)(b), -E(abs)(c)))
CASE(FLOATS, E(fma)(a, (T)10, b) + E(fma)(a, c, (T)1000))
CASE(FLOATS, E(sqrt)(a))
CASE(FLOATS, E(floor)(a))
CASE(FLOATS, E(ceil)(a))
CASE(FLOATS, E(trunc)(a))
CASE(FLOATS, E(roundeven)(a))
CASE(FLOATS, E(copysign)(a, b == b ? b : (T)1))
CASE(FLOATS, FMIN(a, b))
CASE(FLOATS, FMAX(a, b))
CASE(FLOATS, E(maximum)(a, b))
CASE(FLOATS, E(minimum)(a, b))
CASE(FLOATS, E(maximum)(E(maximum)(a, b), c))
CASE(FLOATS, E(minimum)(E(minimum)(a, b), c))
CASE(FLOATS, E(maximum)(E(minimum)(a, b), c))
CASE(FLOATS, E(minimum)(E(maximum)(a, b), c))
CASE(FLOATS, FMIN(FMIN(a, b), c))
CASE(FLOATS, FMAX(FMAX(a, b), c))
CASE(FLOATS, FMAX(FMIN(a, b), c))
CASE(FLOATS, FMIN(FMAX(a + b, (T)0), (T)1))
CASE(FLOATS, FMIN(FMAX(a + b, (T)2), (T)4))
CASE(FLOATS, ALL_SIX(a, b) | !(a < c) << 6 | !(a >= c) << 7 | __builtin_isunordered(a, b) << 8 | __builtin_islessgreater(a, c) << 9)
CASE(FLOATS, a < b ? -c : E(abs)(a))
CASE(FLOATS, __builtin_isfpclass(a, 0x0f3) | __builtin_isfpclass(a, 0x18c) << 1 | __builtin_isfpclass(a, 0x2a8) << 2)
CASE(FLOATS, WITHIN(-2e9, 2e9) ? (i32)a : 0)
CASE(FLOATS, WITHIN(-1, 4e9) ? (u32)a : 0)
CASE(FLOATS, WITHIN(-9e18, 9e18) ? (i64)a : 0)
CASE(FLOATS, WITHIN(-1, 1e19) ? (u64)a : 0)
CASE(FLOATS, WITHIN(-3e4, 3e4) ? (i16)a : (i16)0)
CASE(FLOATS, (f16)a)
CASE(FLOATS, (f32)a)
CASE(FLOATS, (f64)a)
CASE(WIDE, (T)_Generic(a, f32: __builtin_ldexpf(a, (i32)i * 3 % 600 - 300), f64: __builtin_ldexp(a, (i32)i * 5 - 2500)))
CASE(WIDE, ({ int e = 0; T m = _Generic(a, f32: __builtin_frexpf(a, &e), f64: __builtin_frexp(a, &e)); __builtin_isfinite(a) ? m + e : m; }))
CASE(HALF, E(fma)((f32)a, -(f32)b, (f32)c))
CASE(HALF, (f16)E(fma)((f32)a, (f32)b, 1.3f * (f32)c))

CASE(PAIRS, a + b.yx)
CASE(PAIRS, a.xx * -b - c.yy)
CASE(PAIRS, E(fma)(a, b.yx, (T)2) * (T){1, 3})
CASE(PAIRS, FMIN(a, b) + FMAX(b, c))
CASE(PAIRS, E(minimum)(a, b) + E(maximum)(b, c))
CASE(PAIRS, (T){a.y, b.x} / c)
CASE(PAIRS, (f32)a.y - (f32)b.x)

CASE(WORD, V("v_alignbyte_b32 %0, %1, %2, %3", (u32)(((u64)a << 32 | b) >> 8 * (c & 3))))
CASE(WORD, V("v_sad_u8 %0, %1, %2, %3", c + DIFFERENCE(0) + DIFFERENCE(1) + DIFFERENCE(2) + DIFFERENCE(3)))
CASE(WORD, V("v_sad_u16 %0, %1, %2, %3", c + __builtin_abs((u16)a - (u16)b) + __builtin_abs((i32)(a >> 16) - (i32)(b >> 16))))
CASE(WORD, V("v_cvt_pk_u16_u32 %0, %1, %2", PACK(MIN(a, 65535), MIN(b, 65535))))
CASE(WORD, V("v_cvt_pk_i16_i32 %0, %1, %2", PACK(CLAMP((i32)a, -32768, 32767), CLAMP((i32)b, -32768, 32767))))
CASE(WORD, V("v_dot8_u32_u4 %0, %1, %2, %3", ({ u32 s = c; for (int k = 0; k < 32; k += 4) s += (a >> k & 15) * (b >> k & 15); s; })))
CASE(WORD, V("v_mov_b32 %0, %1\n v_swap_b32 %0, %2\n v_swap_b32 %0, %2", a))
CASE(SINGLE, WITHIN(-2e9, 2e9) ? V(BY_ARCH("v_cvt_floor_i32_f32", "v_cvt_flr_i32_f32") " %0, %1", (i32)E(floor)(a)) : 0)
CASE(SINGLE, V(BY_ARCH("v_mul_dx9_zero_f32", "v_mul_legacy_f32") " %0, %1, %2", a == 0 || b == 0 ? 0 : a * b))
CASE(SINGLE, V("v_fract_f32 %0, %1", a - E(floor)(a) >= 1 ? 0x1.fffffep-1f : a - E(floor)(a)))
CASE(WORD, S("s_absdiff_i32 %0, %1, %2", E(abs)((i32)(a - b))))
CASE(WORD, S("s_bcnt0_i32_b32 %0, %1", __builtin_popcount(~a)))
CASE(WORD, S("s_mov_b32 %0, %1\n s_bitset0_b32 %0, %2", a & ~(1u << (b & 31))))
CASE(WORD, S("s_mov_b32 %0, %3\n s_bitcmp1_b32 %1, %2\n s_cmov_b32 %0, %1", a >> (b & 31) & 1 ? a : c))
CASE(WORD, S("s_mov_b32 %0, %3\n s_cmp_lg_i32 %1, %2\n s_cmovk_i32 %0, 0xfff0", a != b ? -16 : c))
CASE(WORD, S("s_lshl3_add_u32 %0, %1, %2\n s_addc_u32 %0, %0, 0", 8 * a + b + (8ul * a + b >> 32 != 0)))
CASE(WORD, S("s_pack_hh_b32_b16 %0, %1, %2\n s_pack_lh_b32_b16 %0, %0, %3", PACK(a >> 16, c >> 16)))
