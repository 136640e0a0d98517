// Empties an indirect grid that is past the device's limits, and reports it. Vulkan leaves it
// undefined what such a dispatch does.
#version 450

layout(local_size_x = 1) in;

layout(binding = 0) buffer Grid { uvec3 grid; };
layout(binding = 1) writeonly buffer Fault {
    uint is_raised;
    uint refused[3];
};

layout(push_constant) uniform Limits { uvec3 limits; };

void main() {
    uvec3 counts = grid;
    bool is_empty = any(equal(counts, uvec3(0))), is_too_large = any(greaterThan(counts, limits));
    if (is_empty || is_too_large) {
        grid = uvec3(0);
    }
    if (is_too_large && !is_empty) {
        for (int axis = 0; axis < 3; axis++) {
            refused[axis] = counts[axis];
        }
        is_raised = 1;
    }
}
