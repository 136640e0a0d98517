// Kernels whose work-items cooperate. Each kernel runs 1,024 work-items in workgroups of 256, with
// one word of input for each work-item.

#define KERNEL __attribute__((amdgpu_kernel, visibility("protected"))) void
#define GLOBAL __attribute__((address_space(1)))
#define SHARED(T, name) static __attribute__((address_space(3))) T name __attribute__((loader_uninitialized))
#define ARGUMENTS const GLOBAL u32 *in, GLOBAL u32 *out
#define ITEM __builtin_amdgcn_workitem_id_x()
#define GROUP __builtin_amdgcn_workgroup_id_x()
#define INDEX (256 * GROUP + ITEM)

typedef unsigned u32;
typedef unsigned long u64;

static void synchronise(void) {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

KERNEL tree_sum(ARGUMENTS) {
  SHARED(double, sums[256]);
  sums[ITEM] = in[INDEX];
  for (u32 step = 128; step > 0; step /= 2) {
    synchronise();
    if (ITEM < step) sums[ITEM] += sums[ITEM + step];
  }
  synchronise();
  out[INDEX] = (u64)sums[0];
}

KERNEL reverse_bytes(ARGUMENTS) {
  SHARED(signed char, bytes[256]);
  SHARED(short, shorts[256]);
  bytes[ITEM] = in[INDEX];
  shorts[ITEM] = in[INDEX] >> 16;
  synchronise();
  out[INDEX] = bytes[255 - ITEM] + shorts[255 - ITEM];
}

// Every load has one address for the whole wave, so on gfx1201 it is a scalar load.
KERNEL uniform_bytes(const GLOBAL signed char *restrict in, GLOBAL u32 *restrict out) {
  const GLOBAL signed char *word = in + 1024 * GROUP;
  out[INDEX] = word[1] * 3 + (unsigned char)word[3] * 5 + ((const GLOBAL short *)word)[3] * 7 +
               ((const GLOBAL unsigned short *)word)[6];
}

// The compiler turns an atomic on one address into a scan across the wave.
#define ATOMICS(words, wide, real, value) \
  __atomic_fetch_add(&words[0], value, __ATOMIC_RELAXED); \
  __atomic_fetch_sub(&words[1], value, __ATOMIC_RELAXED); \
  __atomic_fetch_max(&words[2], value, __ATOMIC_RELAXED); \
  __atomic_fetch_min((__typeof__((int)0) SPACE *)&words[3], value, __ATOMIC_RELAXED); \
  __atomic_fetch_xor(&words[4], value, __ATOMIC_RELAXED); \
  __atomic_fetch_or(&words[5], 1u << value % 29, __ATOMIC_RELAXED); \
  for (u32 old = 0; !__atomic_compare_exchange_n(&words[6], &old, old + 3 * value, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED);) {} \
  __atomic_fetch_add(wide, (u64)value << 8, __ATOMIC_RELAXED); \
  __atomic_fetch_add(real, (float)(value & 0xff), __ATOMIC_RELAXED);

#define SPACE GLOBAL
KERNEL global_atomics(ARGUMENTS) {
  ATOMICS(out, (GLOBAL u64 *)&out[8], (GLOBAL float *)&out[7], in[INDEX])
}

#undef SPACE
#define SPACE __attribute__((address_space(3)))
KERNEL lds_atomics(ARGUMENTS) {
  SHARED(u64, pairs[5]);
  SPACE u32 *words = (SPACE u32 *)pairs;
  if (ITEM < 10) words[ITEM] = 0;
  synchronise();
  for (u32 index = ITEM; index < 1024; index += 256) {
    ATOMICS(words, &pairs[4], (SPACE float *)&words[7], in[index])
  }
  synchronise();
  if (INDEX < 10) out[ITEM] = words[ITEM];
}

// Each work-item atomically reserves its own part of a range, in whatever order they run.
KERNEL claim(ARGUMENTS) {
  u32 size = 1 + in[INDEX] % 3, start = __atomic_fetch_add(out, size, __ATOMIC_RELAXED);
  for (u32 k = 0; k < size; k++) out[1 + start + k] += 1;
}

KERNEL butterfly(ARGUMENTS) {
  u32 sum = in[INDEX], lane = __builtin_amdgcn_mbcnt_hi(~0u, __builtin_amdgcn_mbcnt_lo(~0u, 0));
  sum += __builtin_amdgcn_mov_dpp(sum, 0xb1, 15, 15, 1);
  sum += __builtin_amdgcn_ds_swizzle(sum, 0x804e);
  sum += __builtin_amdgcn_ds_swizzle(sum, 0x101f);
  sum += __builtin_amdgcn_ds_permute(4 * (lane ^ 8), sum);
  out[INDEX] = sum + __builtin_amdgcn_ds_bpermute(4 * (lane ^ 16), sum);
}

// No workgroup reads the results until all workgroups have written theirs.
KERNEL grid_barrier(ARGUMENTS) {
  out[1 + INDEX] = in[INDEX];
  synchronise();
  if (ITEM == 0) {
    __atomic_fetch_add(out, 1, __ATOMIC_RELEASE);
    while (__atomic_load_n(out, __ATOMIC_ACQUIRE) < 4) {}
  }
  synchronise();
  out[1025 + INDEX] = out[1024 - INDEX];
}

static __attribute__((noinline)) void add_to(u32 *sum, const u32 *word) { *sum += *word; }

// Calls one function with flat pointers to global, LDS and private memory.
KERNEL flat_calls(ARGUMENTS) {
  SHARED(u32, shared[256]);
  u32 own = 1;
  shared[ITEM] = 2;
  add_to(&own, (const u32 *)&in[INDEX]);
  add_to((u32 *)&shared[ITEM], &own);
  add_to((u32 *)&out[INDEX], (u32 *)&shared[ITEM]);
}

// Each buffer ends in the middle of a work-item's four words. Loads past the end return 0, and
// stores past the end are dropped.
KERNEL short_buffer(ARGUMENTS) {
  typedef u32 u32x4 __attribute__((ext_vector_type(4)));
  const u32 raw = 0x31027000;
  __amdgpu_buffer_rsrc_t from = __builtin_amdgcn_make_buffer_rsrc((void *)in, 0, 4 * 402, raw);
  __amdgpu_buffer_rsrc_t to = __builtin_amdgcn_make_buffer_rsrc((void *)out, 0, 4 * 701, raw);
  u32x4 words = __builtin_amdgcn_raw_buffer_load_b128(from, 16 * INDEX, 0, 0);
  __builtin_amdgcn_raw_buffer_store_b128(words + 1, to, 16 * INDEX, 0, 0);
}

// Adds 0 to small floats, a quarter of which are denormals, in the mode that flushes denormals.
KERNEL flushing(ARGUMENTS) {
  u32 result;
  __asm__ volatile("s_setreg_imm32_b32 hwreg(HW_REG_MODE, 4, 2), 0\n v_add_f32 %0, 0, %1"
                   : "=v"(result) : "v"(in[INDEX] >> 7));
  out[INDEX] = result;
}
