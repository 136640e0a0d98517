// The kernels of `kernels.cu` in OpenCL C, for Level Zero.

typedef struct {
  ulong wide;
  float real;
  uint narrow;
} Record;

kernel void echo(uchar byte, global uint *out, ushort two_bytes, Record record,
                 global const uint *maybe, float real, ulong wide) {
  out[0] = byte;
  out[1] = two_bytes;
  out[2] = record.wide;
  out[3] = record.wide >> 32;
  out[4] = as_uint(record.real);
  out[5] = record.narrow;
  out[6] = maybe ? *maybe : 0;
  out[7] = as_uint(real);
  out[8] = wide;
  out[9] = wide >> 32;
}

kernel void place(global uint *out) {
  uint x = get_group_id(0), y = get_group_id(1), z = get_group_id(2);
  uint group = (z * get_num_groups(1) + y) * get_num_groups(0) + x;
  uint row = (group * get_local_size(2) + get_local_id(2)) * get_local_size(1) + get_local_id(1);
  uint thread = get_local_id(0) | get_local_id(1) << 4 | get_local_id(2) << 8;
  out[row * get_local_size(0) + get_local_id(0)] = thread | x << 12 | y << 16 | z << 20;
}

kernel void advance(uint addend, global uint *words) {
  words[get_global_id(0)] = words[get_global_id(0)] * 31 + addend;
}

// The `local` pointer comes first, so that argument indices differ from parameter indices.
kernel void reverse(local uint *dynamic, global uint *words, uint count) {
  local uint first;
  uint thread = get_local_id(0), threads = get_local_size(0);
  words += get_group_id(0) * count;
  if (thread == 0) first = words[0];
  for (uint at = thread; at < count; at += threads) dynamic[at] = words[at];
  barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
  for (uint at = thread; at < count; at += threads) words[at] = dynamic[count - 1 - at] + first;
}

global uint totals[4] = {1, 2, 3, 4};
global uint scale;

kernel void accumulate() { totals[get_local_id(0)] += scale * get_local_id(0); }

kernel void meet(volatile global uint *arrived, global uint *seen) {
  if (get_local_id(0) == 0) {
    atomic_inc(arrived);
    uint count;
    while ((count = atomic_add(arrived, 0)) < get_num_groups(0)) {
    }
    seen[get_group_id(0)] = count;
  }
}
