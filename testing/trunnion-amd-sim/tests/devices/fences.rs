//! Barriers and fences: when a dispatch's writes are visible to another dispatch or to the host.

use crate::hsa::*;
use crate::suite::Expectation::{Clean, Fatal};
use crate::suite::Suite;

pub fn register(suite: &mut Suite) {
    suite.rule(a_read_needs_a_barrier_after_the_write, Fatal("missing barrier"));
    suite.rule(a_write_needs_a_barrier_after_the_read, Fatal("missing barrier"));
    suite.rule(another_queue_needs_a_signal, Fatal("missing barrier"));
    suite.rule(a_writer_needs_a_release, Fatal("without an agent-scope release"));
    suite.rule(a_reader_needs_an_acquire, Fatal("without an agent-scope acquire"));
    suite.rule(a_barrier_packet_releases_only_packets_ordered_before_it, Fatal("missing release"));
    suite.rule(the_host_sees_coarse_memory_after_a_system_release, Clean);
    suite.rule(the_host_sees_fine_memory_after_a_system_release, Clean);
    suite.rule(new_coarse_data_needs_a_system_acquire, Fatal("without a system-scope acquire"));
    suite.rule(new_fine_data_needs_a_system_acquire, Fatal("without a system-scope acquire"));
    suite.rule(new_kernargs_need_an_acquire, Fatal("without an agent-scope acquire"));
    suite.case(agent_scope_writes_reach_the_gpu_but_not_the_host);
    suite.case(a_running_kernel_can_exchange_data_with_the_host);
    suite.case(atomics_need_no_barrier);
    suite.variables = &[("TRUNNION_AMD_SIM_GPUS", "gfx1100,gfx942")];
    suite.rule(a_writer_releases_to_the_system_for_another_gpu, Fatal("a system-scope release"));
    suite.rule(a_reader_acquires_from_the_system_for_another_gpu, Fatal("a system-scope acquire"));
    suite.variables = &[];
}

/// Returns `scope`, or the next narrower scope if `break_rule`.
fn weaken_if(break_rule: bool, scope: Scope) -> Scope {
    if !break_rule {
        return scope;
    }
    match scope {
        Scope::System => Scope::Agent,
        _ => Scope::None,
    }
}

/// Runs a store to VRAM and a copy from that VRAM, in the packets that `arrange` returns, and
/// checks the copied value.
fn store_then_copy(arrange: impl Fn(Packet, Packet) -> Vec<Packet>) {
    let gpu = Gpu::first();
    let result = Memory::host(FINE, 4);
    let intermediate = gpu.vram();
    let packets = arrange(gpu.store(intermediate, 7), gpu.copy(result, intermediate));
    gpu.run(&[&packets[..], &[Packet::with_words(BARRIER_AND, &[])]].concat());
    assert_eq!(result.get::<u32>(0), 7);
}

fn a_read_needs_a_barrier_after_the_write(break_rule: bool) {
    store_then_copy(|write, read| vec![write, read.barrier(!break_rule)]);
}

fn a_write_needs_a_barrier_after_the_read(break_rule: bool) {
    let gpu = Gpu::first();
    let word = gpu.vram();
    let other = gpu.vram();
    // The read finishes before the write is submitted, but no signal reports that to the host.
    gpu.ring_doorbell(gpu.write(&[gpu.copy(other, word)]));
    eventually(|| (gpu.read_index() == 1).then_some(()));
    gpu.run(&[gpu.store(word, 1).barrier(!break_rule)]);
}

fn another_queue_needs_a_signal(break_rule: bool) {
    let first = Gpu::first();
    let second = Gpu::first();
    let written = Signal::new(1);
    let word = first.vram();
    let result = Memory::host(FINE, 4);
    let write = first.store(word, 7);
    first.ring_doorbell(first.write(&[if break_rule { write } else { write.signalling(written) }]));
    let wait = Packet::with_words(BARRIER_AND, &[if break_rule { 0 } else { written.0.handle }]);
    second.run(&[wait, second.copy(result, word)]);
    first.run(&[Packet::with_words(BARRIER_AND, &[])]);
    assert_eq!(result.get::<u32>(0), 7);
}

fn a_writer_needs_a_release(break_rule: bool) {
    let scope = weaken_if(break_rule, Scope::Agent);
    store_then_copy(|write, read| vec![write.fences(Scope::System, scope), read]);
}

fn a_reader_needs_an_acquire(break_rule: bool) {
    let scope = weaken_if(break_rule, Scope::Agent);
    store_then_copy(|write, read| vec![write, read.fences(scope, Scope::System)]);
}

fn a_barrier_packet_releases_only_packets_ordered_before_it(break_rule: bool) {
    let fence = Packet::with_words(BARRIER_AND, &[]).barrier(!break_rule);
    store_then_copy(|write, read| vec![write.fences(Scope::System, Scope::None), fence, read]);
}

fn the_host_sees_after_a_system_release(pool: u32, break_rule: bool) {
    let gpu = Gpu::first();
    let word = Memory::host(pool, 4);
    word.set(0, 1u32);
    gpu.run(&[gpu.store(word, 2).fences(Scope::System, weaken_if(break_rule, Scope::System))]);
    assert_eq!(word.get::<u32>(0), if break_rule { 1 } else { 2 });
    gpu.run(&[Packet::with_words(BARRIER_AND, &[])]);
    assert_eq!(word.get::<u32>(0), 2);
}

fn the_host_sees_coarse_memory_after_a_system_release(break_rule: bool) {
    the_host_sees_after_a_system_release(COARSE, break_rule);
}

fn the_host_sees_fine_memory_after_a_system_release(break_rule: bool) {
    the_host_sees_after_a_system_release(FINE, break_rule);
}

fn new_data_needs_a_system_acquire(pool: u32, break_rule: bool) {
    let gpu = Gpu::first();
    let source = Memory::host(pool, 4);
    let result = Memory::host(FINE, 4);
    for value in [1u32, 2] {
        source.set(0, value);
        gpu.run(&[gpu
            .copy(result, source)
            .fences(weaken_if(break_rule, Scope::System), Scope::System)]);
        assert_eq!(result.get::<u32>(0), value);
    }
}

fn new_coarse_data_needs_a_system_acquire(break_rule: bool) {
    new_data_needs_a_system_acquire(COARSE, break_rule);
}

fn new_fine_data_needs_a_system_acquire(break_rule: bool) {
    new_data_needs_a_system_acquire(FINE, break_rule);
}

/// Agent scope must be enough for kernargs, because HIP's own dispatches use only that scope.
fn new_kernargs_need_an_acquire(break_rule: bool) {
    let gpu = Gpu::first();
    let result = Memory::host(FINE, 4);
    let store = gpu.store(result, 0).fences(weaken_if(break_rule, Scope::Agent), Scope::System);
    for value in [1u32, 2] {
        Memory(store.kernargs).set(2, value);
        gpu.run(&[store]);
        assert_eq!(result.get::<u32>(0), value);
    }
}

fn agent_scope_writes_reach_the_gpu_but_not_the_host() {
    let gpu = Gpu::first();
    let intermediate = Memory::host(COARSE, 4);
    let result = Memory::host(KERNARG, 4);
    let agent_scoped = |packet: Packet| packet.fences(Scope::Agent, Scope::Agent);
    gpu.run(&[
        agent_scoped(gpu.store(intermediate, 7)),
        agent_scoped(gpu.copy(result, intermediate)),
    ]);
    assert_eq!([intermediate.get::<u32>(0), result.get(0)], [0, 7]);
}

fn a_running_kernel_can_exchange_data_with_the_host() {
    let gpu = Gpu::first();
    let flags = Memory::host(FINE, 20);
    let done = gpu.submit(&[gpu.dispatch("handshake", &[flags.0])]);
    eventually(|| (flags.get::<u32>(0) == 1).then_some(()));
    assert_eq!((flags.get::<u32>(1), done.get()), (7, 1));
    flags.set(3, 9u32);
    flags.set(2, 1u32);
    done.wait();
    assert_eq!(flags.get::<u32>(4), 9);
}

fn atomics_need_no_barrier() {
    let gpu = Gpu::first();
    let result = Memory::host(FINE, 4);
    let counter = gpu.vram();
    let count = gpu.dispatch("count", &[counter.0]).sized(1000, 64);
    gpu.run(&[gpu.store(counter, 0), count, count.barrier(false), gpu.copy(result, counter)]);
    assert_eq!(result.get::<u32>(0), 2000);
}

fn between_gpus(release: Scope, acquire: Scope) {
    let writer = Gpu::at(0);
    let reader = Gpu::at(1);
    let [intermediate, result] = [COARSE, FINE].map(|pool| Memory::host(pool, 4));
    writer.run(&[writer.store(intermediate, 7).fences(Scope::System, release)]);
    reader.run(&[reader.copy(result, intermediate).fences(acquire, Scope::System)]);
    assert_eq!(result.get::<u32>(0), 7);
}

fn a_writer_releases_to_the_system_for_another_gpu(break_rule: bool) {
    between_gpus(weaken_if(break_rule, Scope::System), Scope::System);
}

fn a_reader_acquires_from_the_system_for_another_gpu(break_rule: bool) {
    between_gpus(Scope::System, weaken_if(break_rule, Scope::System));
}
