// Copies or fills bytes at any alignment. Each thread handles 16 bytes.
#version 450
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_buffer_reference_uvec2 : require
#extension GL_EXT_shader_8bit_storage : require

layout(local_size_x = 128) in;

layout(buffer_reference, buffer_reference_align = 16) buffer Quads { uvec4 at[]; };
layout(buffer_reference, buffer_reference_align = 4) buffer Words { uint at[]; };
layout(buffer_reference, buffer_reference_align = 1) buffer Bytes { uint8_t at[]; };

layout(push_constant) uniform Arguments {
    uvec2 target;
    // Null for a fill.
    uvec2 source;
    uint len;
    uint pattern;
};

void main() {
    uint quad = gl_GlobalInvocationID.x;
    uint start = 16 * quad, end = min(start + 16, len);
    bool fills = source == uvec2(0);
    uint misalignment = target.x | source.x | end;
    if (start >= len) {
        return;
    } else if (misalignment % 16 == 0) {
        Quads(target).at[quad] = fills ? uvec4(pattern) : Quads(source).at[quad];
    } else if (misalignment % 4 == 0) {
        for (uint word = start / 4; word < end / 4; word++) {
            Words(target).at[word] = fills ? pattern : Words(source).at[word];
        }
    } else {
        for (uint byte = start; byte < end; byte++) {
            uint value = fills ? pattern >> 8 * (byte % 4) : uint(Bytes(source).at[byte]);
            Bytes(target).at[byte] = uint8_t(value);
        }
    }
}
