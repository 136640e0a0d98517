kernel void step(global uint *words, uint addend) {
  words[get_global_id(0)] = words[get_global_id(0)] * 31 + addend;
}

// Reads through a pointer that is stored in a buffer, not passed as an argument.
kernel void chase(global const ulong *address, global uint *out) {
  *out = *(global const uint *)*address;
}

kernel void poke(global uint *words, ulong at) { words[at] = 7; }
