// The kernels of `kernels.cu` in OpenCL C, for Level Zero. A launch passes no argument for a
// `local` pointer: that parameter receives the dynamic shared memory.

typedef struct {
  uint side;
  float source;
} Problem;

static float largest(float value, local float *scratch) {
  uint thread = get_local_id(0);
  scratch[thread] = value;
  for (uint step = get_local_size(0) / 2; step > 0; step /= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (thread < step && scratch[thread + step] > scratch[thread]) {
      scratch[thread] = scratch[thread + step];
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  return scratch[0];
}

kernel void sweep(Problem problem, global const float *from, global float *to) {
  uint side = problem.side, column = 1 + get_global_id(0);
  if (column < side - 1) {
    uint at = (1 + get_group_id(1)) * side + column;
    float around = (from[at - 1] + from[at + 1]) + (from[at - side] + from[at + side]);
    to[at] = 0.25f * (around + problem.source);
  }
}

kernel void differ(global const float *a, global const float *b, uint count, global float *partial,
                   local float *scratch) {
  uint at = get_global_id(0);
  float most = largest(at < count ? fabs(a[at] - b[at]) : 0.0f, scratch);
  if (get_local_id(0) == 0) partial[get_group_id(0)] = most;
}

kernel void reduce(global const float *partial, uint count, global float *result,
                   local float *scratch) {
  float most = 0.0f;
  for (uint at = get_local_id(0); at < count; at += get_local_size(0)) {
    if (partial[at] > most) most = partial[at];
  }
  most = largest(most, scratch);
  if (get_local_id(0) == 0) *result = most;
}
