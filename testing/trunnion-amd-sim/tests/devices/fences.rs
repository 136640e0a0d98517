//! Barriers and fences: what one dispatch, or the host, may expect to see of another's writes.

use crate::hsa::*;
use crate::suite::Caught::{Fatal, Seen};
use crate::suite::Suite;

pub fn register(suite: &mut Suite) {
    suite.rule(a_read_needs_a_barrier_after_the_write, Fatal("missing barrier"));
    suite.rule(a_write_needs_a_barrier_after_the_read, Fatal("missing barrier"));
    suite.rule(another_queue_needs_a_signal, Fatal("missing barrier"));
    suite.rule(a_writer_releases, Fatal("without an agent-scope release"));
    suite.rule(a_reader_acquires, Fatal("without an agent-scope acquire"));
    suite.rule(a_barrier_packet_fences_only_what_it_follows, Fatal("missing release"));
    suite.rule(the_host_sees_coarse_memory_after_a_system_release, Seen);
    suite.rule(the_host_sees_fine_memory_after_a_system_release, Seen);
    suite.rule(new_coarse_data_needs_a_system_acquire, Fatal("without a system-scope acquire"));
    suite.rule(new_fine_data_needs_a_system_acquire, Fatal("without a system-scope acquire"));
    suite.rule(new_kernargs_need_an_acquire, Fatal("without an agent-scope acquire"));
    suite.case(the_gpu_sees_what_the_host_does_not_yet);
    suite.case(a_running_kernel_can_talk_to_the_host);
    suite.case(atomics_need_no_barrier);
    suite.variables = &[("TRUNNION_AMD_SIM_GPUS", "gfx1100,gfx942")];
    suite.rule(a_writer_releases_to_the_system_for_another_gpu, Fatal("a system-scope release"));
    suite.rule(a_reader_acquires_from_the_system_for_another_gpu, Fatal("a system-scope acquire"));
    suite.variables = &[];
}

fn weaker(is_broken: bool, scope: Scope) -> Scope {
    match (is_broken, scope) {
        (false, _) => scope,
        (true, Scope::System) => Scope::Agent,
        (true, _) => Scope::None,
    }
}

/// Runs a store to VRAM and a copy from there, as `arrange` has them, and checks what came out.
fn pass_on(arrange: impl Fn(Packet, Packet) -> Vec<Packet>) {
    let (gpu, result) = (Gpu::first(), Memory::host(FINE, 4));
    let between = gpu.vram();
    let packets = arrange(gpu.store(between, 7), gpu.copy(result, between));
    gpu.run(&[&packets[..], &[Packet::with_words(BARRIER_AND, &[])]].concat());
    assert_eq!(result.get::<u32>(0), 7);
}

fn a_read_needs_a_barrier_after_the_write(is_broken: bool) {
    pass_on(|write, read| vec![write, read.barrier(!is_broken)]);
}

fn a_write_needs_a_barrier_after_the_read(is_broken: bool) {
    let gpu = Gpu::first();
    let (word, other) = (gpu.vram(), gpu.vram());
    // The read is over before the write is submitted, but nothing tells the host so.
    gpu.ring(gpu.write(&[gpu.copy(other, word)]));
    eventually(|| (gpu.read_index() == 1).then_some(()));
    gpu.run(&[gpu.store(word, 1).barrier(!is_broken)]);
}

fn another_queue_needs_a_signal(is_broken: bool) {
    let (first, second, written) = (Gpu::first(), Gpu::first(), Signal::new(1));
    let (word, result) = (first.vram(), Memory::host(FINE, 4));
    let write = first.store(word, 7);
    first.ring(first.write(&[if is_broken { write } else { write.signalling(written) }]));
    let wait = Packet::with_words(BARRIER_AND, &[if is_broken { 0 } else { written.0.handle }]);
    second.run(&[wait, second.copy(result, word)]);
    first.run(&[Packet::with_words(BARRIER_AND, &[])]);
    assert_eq!(result.get::<u32>(0), 7);
}

fn a_writer_releases(is_broken: bool) {
    let scope = weaker(is_broken, Scope::Agent);
    pass_on(|write, read| vec![write.fences(Scope::System, scope), read]);
}

fn a_reader_acquires(is_broken: bool) {
    let scope = weaker(is_broken, Scope::Agent);
    pass_on(|write, read| vec![write, read.fences(scope, Scope::System)]);
}

fn a_barrier_packet_fences_only_what_it_follows(is_broken: bool) {
    let fence = Packet::with_words(BARRIER_AND, &[]).barrier(!is_broken);
    pass_on(|write, read| vec![write.fences(Scope::System, Scope::None), fence, read]);
}

fn the_host_sees_after_a_system_release(pool: u32, is_broken: bool) {
    let (gpu, word) = (Gpu::first(), Memory::host(pool, 4));
    word.set(0, 1u32);
    gpu.run(&[gpu.store(word, 2).fences(Scope::System, weaker(is_broken, Scope::System))]);
    assert_eq!(word.get::<u32>(0), if is_broken { 1 } else { 2 });
    gpu.run(&[Packet::with_words(BARRIER_AND, &[])]);
    assert_eq!(word.get::<u32>(0), 2);
}

fn the_host_sees_coarse_memory_after_a_system_release(is_broken: bool) {
    the_host_sees_after_a_system_release(COARSE, is_broken);
}

fn the_host_sees_fine_memory_after_a_system_release(is_broken: bool) {
    the_host_sees_after_a_system_release(FINE, is_broken);
}

fn new_data_needs_a_system_acquire(pool: u32, is_broken: bool) {
    let (gpu, source, result) = (Gpu::first(), Memory::host(pool, 4), Memory::host(FINE, 4));
    for value in [1u32, 2] {
        source.set(0, value);
        gpu.run(&[gpu
            .copy(result, source)
            .fences(weaker(is_broken, Scope::System), Scope::System)]);
        assert_eq!(result.get::<u32>(0), value);
    }
}

fn new_coarse_data_needs_a_system_acquire(is_broken: bool) {
    new_data_needs_a_system_acquire(COARSE, is_broken);
}

fn new_fine_data_needs_a_system_acquire(is_broken: bool) {
    new_data_needs_a_system_acquire(FINE, is_broken);
}

/// HIP's own dispatches have an agent's scope.
fn new_kernargs_need_an_acquire(is_broken: bool) {
    let (gpu, result) = (Gpu::first(), Memory::host(FINE, 4));
    let store = gpu.store(result, 0).fences(weaker(is_broken, Scope::Agent), Scope::System);
    for value in [1u32, 2] {
        Memory(store.kernargs).set(2, value);
        gpu.run(&[store]);
        assert_eq!(result.get::<u32>(0), value);
    }
}

fn the_gpu_sees_what_the_host_does_not_yet() {
    let (gpu, between, result) = (Gpu::first(), Memory::host(COARSE, 4), Memory::host(KERNARG, 4));
    let within = |packet: Packet| packet.fences(Scope::Agent, Scope::Agent);
    gpu.run(&[within(gpu.store(between, 7)), within(gpu.copy(result, between))]);
    assert_eq!([between.get::<u32>(0), result.get(0)], [0, 7]);
}

fn a_running_kernel_can_talk_to_the_host() {
    let (gpu, flags) = (Gpu::first(), Memory::host(FINE, 20));
    let done = gpu.submit(&[gpu.dispatch("answer", &[flags.0])]);
    eventually(|| (flags.get::<u32>(0) == 1).then_some(()));
    assert_eq!((flags.get::<u32>(1), done.get()), (7, 1));
    flags.set(3, 9u32);
    flags.set(2, 1u32);
    done.wait();
    assert_eq!(flags.get::<u32>(4), 9);
}

fn atomics_need_no_barrier() {
    let (gpu, result) = (Gpu::first(), Memory::host(FINE, 4));
    let counter = gpu.vram();
    let count = gpu.dispatch("count", &[counter.0]).sized(1000, 64);
    gpu.run(&[gpu.store(counter, 0), count, count.barrier(false), gpu.copy(result, counter)]);
    assert_eq!(result.get::<u32>(0), 2000);
}

fn between_gpus(release: Scope, acquire: Scope) {
    let (writer, reader) = (Gpu::at(0), Gpu::at(1));
    let [between, result] = [COARSE, FINE].map(|pool| Memory::host(pool, 4));
    writer.run(&[writer.store(between, 7).fences(Scope::System, release)]);
    reader.run(&[reader.copy(result, between).fences(acquire, Scope::System)]);
    assert_eq!(result.get::<u32>(0), 7);
}

fn a_writer_releases_to_the_system_for_another_gpu(is_broken: bool) {
    between_gpus(weaker(is_broken, Scope::System), Scope::System);
}

fn a_reader_acquires_from_the_system_for_another_gpu(is_broken: bool) {
    between_gpus(Scope::System, weaker(is_broken, Scope::System));
}
