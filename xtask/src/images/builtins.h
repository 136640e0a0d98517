// The parts of CUDA's and HIP's headers that our kernels use, so that neither SDK is needed.

#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))

#ifdef __HIP__
#define __launch_bounds__(threads) __attribute__((amdgpu_flat_work_group_size(1, threads)))

struct Axes {
  unsigned x, y, z;
};

#define AXES(prefix) (Axes{prefix##x(), prefix##y(), prefix##z()})
#define threadIdx AXES(__builtin_amdgcn_workitem_id_)
#define blockIdx AXES(__builtin_amdgcn_workgroup_id_)
#define blockDim AXES(__builtin_amdgcn_workgroup_size_)
// The hidden arguments start with the counts of workgroups.
#define gridDim (*(const Axes *)__builtin_amdgcn_implicitarg_ptr())

__device__ static inline void __syncthreads() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}
#else
#define __launch_bounds__(threads) __attribute__((launch_bounds(threads)))
#include <__clang_cuda_builtin_vars.h>
#endif

__device__ static inline unsigned atomicAdd(unsigned *word, unsigned addend) {
  return __atomic_fetch_add(word, addend, __ATOMIC_RELAXED);
}
