// Kernels for the features that only gfx1201 has. Every argument has 64 bits.

#define KERNEL __attribute__((amdgpu_kernel, visibility("protected"))) void
#define GLOBAL __attribute__((address_space(1)))
#define ITEM __builtin_amdgcn_workitem_id_x()
#define SIGNAL() __builtin_amdgcn_s_barrier_signal(-1)
#define WAIT() __builtin_amdgcn_s_barrier_wait(-1)

typedef unsigned u32;
typedef unsigned long u64;
typedef GLOBAL u32 *Words;

u32 wave_id(void) __asm__("llvm.amdgcn.wave.id");

// Each wave of a grid of 2 x 3 x 4 workgroups, with 4 waves each, stores its IDs as decimal digits.
KERNEL ids(Words log) {
  u32 x = __builtin_amdgcn_workgroup_id_x(), y = __builtin_amdgcn_workgroup_id_y(),
      z = __builtin_amdgcn_workgroup_id_z();
  log[((z * 3 + y) * 2 + x) * 4 + ITEM / 32] = 1000 * z + 100 * y + 10 * x + wave_id();
}

// The first wave cannot reach its wait until the second wave has passed its own.
KERNEL split_barrier(Words flag) {
  SIGNAL();
  if (wave_id() == 0) {
    while (__atomic_load_n(flag, __ATOMIC_RELAXED) == 0) __builtin_amdgcn_s_sleep(1);
    WAIT();
  } else {
    WAIT();
    __atomic_store_n(flag, 7, __ATOMIC_RELAXED);
  }
}

KERNEL signal_and_wait(u64 signals, u64 waits) {
  for (u64 k = 0; k < signals; k++) SIGNAL();
  if (waits) WAIT();
}

KERNEL store_and_release(Words to, u64 to_system) {
  *to = 7;
  if (to_system) __builtin_amdgcn_fence(__ATOMIC_RELEASE, "");
  else __builtin_amdgcn_fence(__ATOMIC_RELEASE, "agent");
}

KERNEL acquire_and_copy(Words to, Words from, u64 from_agent) {
  if (from_agent) __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "agent");
  else __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
  to[ITEM] = from[ITEM];
}
