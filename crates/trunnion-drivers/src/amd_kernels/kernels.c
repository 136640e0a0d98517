// The built-in kernels for AMD GPUs. After a change, run `cargo xtask device-library`.
//
// Each kernel takes its buffers first, and reads no hidden arguments.

typedef unsigned char u8;
typedef unsigned int u32;
typedef unsigned long u64;

// Under HSA, global memory can be accessed at any alignment.
typedef u32 Chunk __attribute__((vector_size(16), aligned(1)));

#define GLOBAL __attribute__((address_space(1)))
#define KERNEL(lanes) \
  __attribute__((amdgpu_kernel, visibility("protected"), amdgpu_flat_work_group_size(lanes, lanes)))

#define TRANSFER_LANES 64

static u64 lane(void) {
  return (u64)__builtin_amdgcn_workgroup_id_x() * TRANSFER_LANES + __builtin_amdgcn_workitem_id_x();
}

// The grid has `lanes` threads. Each writes every `lanes`th chunk, and the first few threads also
// write one byte each of the tail.
KERNEL(TRANSFER_LANES) void fill(GLOBAL u8 *target, u64 len, u32 lanes, u32 word) {
  u64 chunks = len / sizeof(Chunk);
#pragma nounroll
  for (u64 at = lane(); at < chunks; at += lanes) {
    ((GLOBAL Chunk *)target)[at] = (Chunk){word, word, word, word};
  }
  u64 rest = chunks * sizeof(Chunk) + lane();
  if (rest < len) target[rest] = word >> (rest % 4 * 8);
}

KERNEL(TRANSFER_LANES) void copy(GLOBAL const u8 *source, GLOBAL u8 *target, u64 len, u32 lanes) {
  u64 chunks = len / sizeof(Chunk);
#pragma nounroll
  for (u64 at = lane(); at < chunks; at += lanes) {
    ((GLOBAL Chunk *)target)[at] = ((GLOBAL const Chunk *)source)[at];
  }
  u64 rest = chunks * sizeof(Chunk) + lane();
  if (rest < len) target[rest] = source[rest];
}

// Offsets in an AQL packet, in 32-bit words.
enum { HEADER = 0, GRID = 3, BARRIER_BODY = 1, COMPLETION_SIGNAL = 14 };

// Fills in the next dispatch packet, at whose invalid header the queue is stalled.
//
// `block_counts` points to that dispatch's hidden workgroup counts, or is null. An empty grid turns
// the packet into a barrier with no dependencies. A grid that exceeds the limits is reported in
// `refused`, as a flag followed by the counts, and the queue stays stalled.
KERNEL(1) void start_indirect(GLOBAL const u32 *counts, GLOBAL u32 *packet, GLOBAL u32 *block_counts,
                              GLOBAL u32 *refused, u32 dispatch_header, u32 barrier_header,
                              u32 size_x, u32 size_y, u32 size_z, u32 max_x, u32 max_y, u32 max_z) {
  u32 x = counts[0], y = counts[1], z = counts[2];
  u32 header = dispatch_header;
  if (x == 0 || y == 0 || z == 0) {
    for (int word = BARRIER_BODY; word < COMPLETION_SIGNAL; word++) packet[word] = 0;
    header = barrier_header;
  } else if (x > max_x || y > max_y || z > max_z) {
    refused[1] = x, refused[2] = y, refused[3] = z;
    __scoped_atomic_store_n(refused, 1, __ATOMIC_RELEASE, __MEMORY_SCOPE_SYSTEM);
    return;
  } else {
    packet[GRID] = x * size_x, packet[GRID + 1] = y * size_y, packet[GRID + 2] = z * size_z;
    if (block_counts) block_counts[0] = x, block_counts[1] = y, block_counts[2] = z;
  }
  __scoped_atomic_store_n(packet + HEADER, header, __ATOMIC_RELEASE, __MEMORY_SCOPE_SYSTEM);
}
