// The suite's user kernels, for CUDA and HIP. `kernels.rs` has the Rust versions.

struct Record {
  unsigned long long wide;
  float real;
  unsigned narrow;
};

// Writes each argument out as words. `maybe` can be null.
extern "C" __global__ void echo(unsigned char byte, unsigned *out, unsigned short half,
                                Record record, const unsigned *maybe, float real,
                                unsigned long long wide) {
  out[0] = byte;
  out[1] = half;
  out[2] = record.wide;
  out[3] = record.wide >> 32;
  reinterpret_cast<float *>(out)[4] = record.real;
  out[5] = record.narrow;
  out[6] = maybe ? *maybe : 0;
  reinterpret_cast<float *>(out)[7] = real;
  out[8] = wide;
  out[9] = wide >> 32;
}

// Each thread writes its thread ID and its workgroup's ID, packed at four bits per axis.
extern "C" __global__ void place(unsigned *out) {
  unsigned group = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  unsigned at = ((group * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y) * blockDim.x;
  out[at + threadIdx.x] = threadIdx.x | threadIdx.y << 4 | threadIdx.z << 8 | blockIdx.x << 12 |
                          blockIdx.y << 16 | blockIdx.z << 20;
}

extern "C" __global__ void __launch_bounds__(64) advance(unsigned addend, unsigned *words) {
  unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
  words[at] = words[at] * 31 + addend;
}

// Each workgroup reverses `count` words through dynamic shared memory, and adds the first of them,
// which it keeps in static shared memory.
extern "C" __global__ void reverse(unsigned *words, unsigned count) {
  extern __shared__ unsigned dynamic[];
  __shared__ unsigned first;
  words += blockIdx.x * count;
  if (threadIdx.x == 0) first = words[0];
  for (unsigned at = threadIdx.x; at < count; at += blockDim.x) dynamic[at] = words[at];
  __syncthreads();
  for (unsigned at = threadIdx.x; at < count; at += blockDim.x) {
    words[at] = dynamic[count - 1 - at] + first;
  }
}

// The remaining kernels have no Rust version.

__device__ unsigned totals[4] = {1, 2, 3, 4};
__constant__ unsigned scale;

extern "C" __global__ void accumulate() { totals[threadIdx.x] += scale * threadIdx.x; }

// Each workgroup waits until all workgroups have arrived, and writes how many did.
extern "C" __global__ void meet(unsigned *arrived, unsigned *seen) {
  if (threadIdx.x == 0) {
    atomicAdd(arrived, 1u);
    unsigned count;
    while ((count = atomicAdd(arrived, 0u)) < gridDim.x) {
    }
    seen[blockIdx.x] = count;
  }
}
