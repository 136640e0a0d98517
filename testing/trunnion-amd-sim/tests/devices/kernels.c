// Kernels for the tests of the simulator's rules. Every argument has 64 bits.

#define KERNEL __attribute__((amdgpu_kernel, visibility("protected"))) void
#define GLOBAL __attribute__((address_space(1)))
#define LOCAL __attribute__((address_space(3)))

typedef unsigned u32;
typedef unsigned long u64;
typedef GLOBAL u32 *Words;

KERNEL store(Words to, u64 value) { *to = value; }

KERNEL copy(Words to, Words from) { *to = *from; }

// log[0] counts the entries after it.
KERNEL append(Words log, u64 entry) { log[1 + __atomic_fetch_add(log, 1, __ATOMIC_RELAXED)] = entry; }

// Sends flags[1] to the host and sets flags[0]. Then waits for the host to set flags[2], and copies
// the host's flags[3] to flags[4].
KERNEL handshake(Words flags) {
  flags[1] = 7;
  __atomic_store_n(&flags[0], 1, __ATOMIC_RELEASE);
  while (__atomic_load_n(&flags[2], __ATOMIC_ACQUIRE) == 0) __builtin_amdgcn_s_sleep(1);
  flags[4] = flags[3];
}

// Fills in the grid size of a packet that the host left invalid, and then makes its header valid.
KERNEL launch(Words packet, u64 header, u64 grid) {
  packet[3] = grid;
  __atomic_store_n(packet, header, __ATOMIC_RELEASE);
}

KERNEL count(Words counter) { __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED); }

KERNEL use_lds(Words to, u64 index) {
  static volatile LOCAL u32 words[16] __attribute__((loader_uninitialized));
  words[index] = 5;
  *to = words[index];
}

KERNEL use_scratch(Words to, u64 index) {
  volatile u32 words[16];
  words[index] = 5;
  *to = words[index];
}

KERNEL trap_if(u64 condition) {
  if (condition) __builtin_trap();
}

KERNEL illegal_if(u64 condition) {
  if (condition) __asm__ volatile(".long 0xffffffff, 0xffffffff");
}

KERNEL unknown_opcode_if(u64 condition) {
  if (condition) __asm__ volatile("v_cubeid_f32 v0, v0, v0, v0" ::: "v0");
}

KERNEL unknown_modifier_if(u64 condition) {
  if (condition) __asm__ volatile("v_mad_u32_u24 v0, v0, v0, v0 clamp" ::: "v0");
}
