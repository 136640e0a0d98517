// The kernels of `kernels.cu` that also exist in Rust, as compute shaders.
#version 450
#extension GL_EXT_shader_explicit_arithmetic_types : require

layout(local_size_x_id = 0, local_size_y_id = 1, local_size_z_id = 2) in;
layout(binding = 0) buffer Words { uint words[]; };

#if defined(KERNEL_echo)

struct Record {
    uint64_t wide;
    float real;
    uint narrow;
};

layout(binding = 1) readonly buffer Maybe { uint maybe[]; };
layout(push_constant) uniform Values {
    uint8_t byte;
    uint16_t two_bytes;
    Record record;
    float real;
    uint64_t wide;
};

void main() {
    words[0] = byte;
    words[1] = two_bytes;
    words[2] = uint(record.wide);
    words[3] = uint(record.wide >> 32);
    words[4] = floatBitsToUint(record.real);
    words[5] = record.narrow;
    words[6] = maybe.length() > 0 ? maybe[0] : 0;
    words[7] = floatBitsToUint(real);
    words[8] = uint(wide);
    words[9] = uint(wide >> 32);
}

#elif defined(KERNEL_place)

void main() {
    uvec3 thread = gl_LocalInvocationID, group = gl_WorkGroupID, size = gl_WorkGroupSize;
    uint before = (group.z * gl_NumWorkGroups.y + group.y) * gl_NumWorkGroups.x + group.x;
    words[before * size.x * size.y * size.z + gl_LocalInvocationIndex] =
        thread.x | thread.y << 4 | thread.z << 8 | group.x << 12 | group.y << 16 | group.z << 20;
}

#elif defined(KERNEL_advance)

layout(push_constant) uniform Values { uint addend; };

void main() { words[gl_GlobalInvocationID.x] = words[gl_GlobalInvocationID.x] * 31 + addend; }

#elif defined(KERNEL_reverse)

layout(push_constant) uniform Values { uint count; };
layout(constant_id = 3) const uint dynamic_len = 1;
shared uint dynamic[dynamic_len];
shared uint first;

void main() {
    uint start = gl_WorkGroupID.x * count, thread = gl_LocalInvocationID.x;
    if (thread == 0) first = words[start];
    for (uint at = thread; at < count; at += gl_WorkGroupSize.x) dynamic[at] = words[start + at];
    barrier();
    for (uint at = thread; at < count; at += gl_WorkGroupSize.x) {
        words[start + at] = dynamic[count - 1 - at] + first;
    }
}

#endif
