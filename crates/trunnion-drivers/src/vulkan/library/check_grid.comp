// Computes the physical grid of an indirect dispatch, as `spirv::folded_grid` does on the host. A
// grid that is too large to fold is replaced with an empty one and reported, because the behaviour
// of such a dispatch is undefined in Vulkan.
#version 450

layout(local_size_x = 1) in;

layout(binding = 0) buffer Grids {
    uvec3 logical;
    uvec3 physical;
};
layout(binding = 1) writeonly buffer Fault {
    uint is_raised;
    uint refused[3];
};

layout(push_constant) uniform Limits { uvec3 limits; };

const uint MAX_TOTAL = 0x7FFFFFFF, PORTABLE_LIMIT = 65535;

void main() {
    uvec3 counts = logical;
    if (any(equal(counts, uvec3(0)))) {
        physical = uvec3(0);
    } else if (counts.x > MAX_TOTAL / counts.y / counts.z) {
        physical = uvec3(0);
        for (int axis = 0; axis < 3; axis++) {
            refused[axis] = counts[axis];
        }
        is_raised = 1;
    } else if (all(lessThanEqual(counts, limits))) {
        physical = counts;
    } else {
        uint total = counts.x * counts.y * counts.z;
        uint rows = (total + PORTABLE_LIMIT - 1) / PORTABLE_LIMIT;
        physical = uvec3((total + rows - 1) / rows, rows, 1);
    }
}
