// Jacobi iteration for Poisson's equation on a square grid. This file compiles as CUDA and as HIP.
// `cpu.rs` has the same kernels in Rust.

struct Problem {
  unsigned side;
  float source;
};

extern __shared__ float scratch[];

// Returns the maximum of `value` over the workgroup. The workgroup size must be a power of two.
__device__ static float largest(float value) {
  scratch[threadIdx.x] = value;
  for (unsigned half = blockDim.x / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half && scratch[threadIdx.x + half] > scratch[threadIdx.x]) {
      scratch[threadIdx.x] = scratch[threadIdx.x + half];
    }
  }
  __syncthreads();
  return scratch[0];
}

// Updates each interior point from its four neighbours. Each row of workgroups handles one row.
extern "C" __global__ void sweep(Problem problem, const float *from, float *to) {
  unsigned side = problem.side, column = 1 + blockIdx.x * blockDim.x + threadIdx.x;
  if (column < side - 1) {
    unsigned at = (1 + blockIdx.y) * side + column;
    float around = (from[at - 1] + from[at + 1]) + (from[at - side] + from[at + side]);
    to[at] = 0.25f * (around + problem.source);
  }
}

// Writes each workgroup's largest absolute difference between `a` and `b` to `partial`.
extern "C" __global__ void differ(const float *a, const float *b, unsigned count, float *partial) {
  unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
  float difference = at < count ? a[at] - b[at] : 0.0f;
  float most = largest(difference < 0.0f ? -difference : difference);
  if (threadIdx.x == 0) partial[blockIdx.x] = most;
}

// Writes the maximum of `partial` to `result`. Runs as a single workgroup.
extern "C" __global__ void reduce(const float *partial, unsigned count, float *result) {
  float most = 0.0f;
  for (unsigned at = threadIdx.x; at < count; at += blockDim.x) {
    if (partial[at] > most) most = partial[at];
  }
  most = largest(most);
  if (threadIdx.x == 0) *result = most;
}
