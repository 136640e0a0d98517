// The kernels of `kernels.cu` as compute shaders. This file is compiled once per kernel, with a
// macro such as `KERNEL_sweep` defined, and the three results are linked into one module.
#version 450

// Specialization constants let each launch set the workgroup size and the shared memory size.
layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint scratch_len = 1;
shared float scratch[scratch_len];

// Returns the maximum of `value` over the workgroup. The workgroup size must be a power of two.
float largest(float value) {
    uint thread = gl_LocalInvocationID.x;
    scratch[thread] = value;
    for (uint apart = gl_WorkGroupSize.x / 2; apart > 0; apart /= 2) {
        barrier();
        if (thread < apart) scratch[thread] = max(scratch[thread], scratch[thread + apart]);
    }
    barrier();
    return scratch[0];
}

#if defined(KERNEL_sweep)

struct Problem {
    uint side;
    float source;
};

layout(push_constant) uniform Values { Problem problem; };
layout(binding = 0) readonly buffer From { float from[]; };
layout(binding = 1) writeonly buffer To { float to[]; };

void main() {
    uint side = problem.side, column = 1 + gl_GlobalInvocationID.x;
    if (column < side - 1) {
        uint at = (1 + gl_WorkGroupID.y) * side + column;
        precise float around = (from[at - 1] + from[at + 1]) + (from[at - side] + from[at + side]);
        precise float mean = 0.25 * (around + problem.source);
        to[at] = mean;
    }
}

#elif defined(KERNEL_differ)

layout(push_constant) uniform Values { uint count; };
layout(binding = 0) readonly buffer A { float a[]; };
layout(binding = 1) readonly buffer B { float b[]; };
layout(binding = 2) writeonly buffer Partial { float partial[]; };

void main() {
    uint at = gl_GlobalInvocationID.x;
    float most = largest(at < count ? abs(a[at] - b[at]) : 0.0);
    if (gl_LocalInvocationID.x == 0) partial[gl_WorkGroupID.x] = most;
}

#elif defined(KERNEL_reduce)

layout(push_constant) uniform Values { uint count; };
layout(binding = 0) readonly buffer Partial { float partial[]; };
layout(binding = 1) writeonly buffer Result { float result; };

void main() {
    float most = 0.0;
    for (uint at = gl_LocalInvocationID.x; at < count; at += gl_WorkGroupSize.x) {
        most = max(most, partial[at]);
    }
    most = largest(most);
    if (gl_LocalInvocationID.x == 0) result = most;
}

#endif
