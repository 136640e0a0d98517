kernel void step(global uint *words, uint addend) {
    words[get_global_id(0)] = words[get_global_id(0)] * 31 + addend;
}

kernel void through(global uint *global *table) { *table[0] += 1; }

typedef struct {
    ulong word;
    uint value;
} Target;

kernel void inside(Target target) { *(global uint *)target.word = target.value; }

__attribute__((reqd_work_group_size(4, 1, 1))) kernel void reverse(global uint *words, local uint *scratch) {
    scratch[get_local_id(0)] = words[get_local_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    words[get_local_id(0)] = scratch[3 - get_local_id(0)];
}
