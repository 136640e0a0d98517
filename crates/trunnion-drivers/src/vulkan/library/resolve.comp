// Patches the addresses in a command buffer's arguments from the next dense table of the ring that
// the host writes. Each thread patches one address, and tracks the ring's position in its own
// `turn`.
#version 450

layout(local_size_x = 64) in;

struct Patch {
    uvec2 offset;
    uint entry;
    uint argument;
    uint turn;
    uint padding;
};

layout(binding = 0) buffer Patches { Patch patches[]; };
layout(binding = 1) readonly buffer Tables { uvec2 tables[]; };
layout(binding = 2) writeonly buffer Arguments { uvec2 arguments[]; };

layout(push_constant) uniform Shape {
    uint table_len;
    uint table_count;
};

void main() {
    uint index = gl_GlobalInvocationID.x;
    if (index < patches.length()) {
        uint turn = patches[index].turn, carry;
        uvec2 base = tables[turn * table_len + patches[index].entry], offset = patches[index].offset;
        uint low = uaddCarry(base.x, offset.x, carry);
        arguments[patches[index].argument] = uvec2(low, base.y + offset.y + carry);
        patches[index].turn = (turn + 1) % table_count;
    }
}
