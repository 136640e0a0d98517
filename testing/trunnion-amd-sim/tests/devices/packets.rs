//! The ring, the packets in it, and kernels that go wrong.

use trunnion_sys::hsa::*;
use trunnion_testkit::stdout_of;

use crate::hsa::*;
use crate::suite::Caught::{Fatal, Reported, Segfault};
use crate::suite::Suite;

// From hsa_ext_amd.h.
const APERTURE_VIOLATION: hsa_status_t = 41;
const ILLEGAL_INSTRUCTION: hsa_status_t = 42;
const PAGE_NOT_PRESENT: u32 = 1;

const BAD_FORMAT: hsa_status_t = HSA_STATUS_ERROR_INVALID_PACKET_FORMAT;
const BAD_GRID: hsa_status_t = HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS;
const BAD_SEGMENT: hsa_status_t = HSA_STATUS_ERROR_INVALID_ALLOCATION;

type Damage = fn(&mut Packet);

/// Ways to spoil a good dispatch, with what the simulator then says and what ROCr reports.
const MALFORMED: [(&str, Damage, &str, hsa_status_t); 13] = [
    ("type", |p| p.header += 2, "type 4", BAD_FORMAT),
    ("vendor_format", |p| (p.header, p.setup) = (0, 9), "vendor format", BAD_FORMAT),
    ("reserved_bit", |p| p.header |= 1 << 15, "reserved", BAD_FORMAT),
    ("scope", |p| p.header |= 3 << 9, "fence scope", BAD_FORMAT),
    ("dimensions", |p| p.setup = 0, "0 dimensions", BAD_GRID),
    ("unused_dimension", |p| p.grid[1] = 2, "past dimension 1", BAD_GRID),
    ("empty_grid", |p| p.grid[0] = 0, "is empty", BAD_GRID),
    ("workgroup", |p| p.workgroup[0] = 1025, "1 to 1024", HSA_STATUS_ERROR_INVALID_ARGUMENT),
    (
        "kernel_object",
        |p| p.kernel_object = 0,
        "no descriptor",
        HSA_STATUS_ERROR_INVALID_CODE_OBJECT,
    ),
    ("kernarg_alignment", |p| p.kernargs += 8, "aligned to 16", BAD_FORMAT),
    ("too_little_lds", |p| p.group_segment -= 4, "group segment has 60", BAD_SEGMENT),
    ("too_much_lds", |p| p.group_segment = 65_540, "group segment has 65540", BAD_SEGMENT),
    ("too_much_scratch", |p| p.private_segment = u32::MAX, "private segment", BAD_SEGMENT),
];

pub fn register(suite: &mut Suite) {
    for (name, damage, phrase, status) in MALFORMED {
        let name = format!("packets::malformed_{name}");
        let child = suite.child(&name, || {
            let gpu = Gpu::first();
            let mut packet = gpu.dispatch("use_lds", &[gpu.vram().0, 0]);
            gpu.run(&[packet]);
            damage(&mut packet);
            completes_unless(true, gpu.submit(&[packet]), status);
        });
        let name = format!("amdgpu::simulator::{name}");
        suite.trial(name, move || crate::suite::expect(child, Reported(phrase)));
    }
    suite.rule(the_doorbell_only_goes_forwards, Reported("went backwards, from 1 to 0"));
    suite.rule(a_packet_waits_for_the_doorbell, Reported("the doorbell stays behind it"));
    suite.rule(the_ring_does_not_overflow, Reported("overflowed"));
    suite.rule(a_valid_packet_does_not_change, Reported("the packet changed"));
    suite.rule(kernargs_do_not_change_in_flight, Fatal("changed in flight, at offset 8"));
    suite.rule(the_read_index_does_not_free_kernargs, Fatal("changed in flight, at offset 0"));

    suite.rule(the_host_cannot_touch_vram, Segfault);
    suite.rule(host_memory_must_be_made_accessible, Reported("memory fault"));
    suite.rule(kernargs_must_be_made_accessible, Reported("memory fault"));
    suite.rule(a_write_stays_inside_its_buffer, Reported("memory fault"));
    suite.rule(freed_memory_is_gone, Reported("memory fault"));
    suite.rule(an_address_has_48_bits, Reported("memory violation"));
    suite.rule(lds_has_an_end, Fatal("4 bytes at 64 in 64 bytes of LDS"));
    suite.rule(private_memory_has_an_end, Fatal("bytes of private memory"));

    suite.rule(a_trap_is_a_queue_error, Reported("trap"));
    suite.rule(nonsense_is_an_illegal_instruction, Reported("illegal instruction"));
    suite.rule(an_unknown_opcode_is_fatal, Fatal("the opcode v_cubeid_f32"));
    suite.rule(an_unknown_modifier_is_fatal, Fatal("the modifier or operand clamp"));

    suite.case(barrier_packets_wait_for_their_signals);
    suite.case(a_kernel_can_launch_the_next_packet);
    suite.case(the_ring_wraps_around);
    shuffling(suite);
}

fn completes_unless(is_broken: bool, done: Signal, status: hsa_status_t) {
    if is_broken {
        assert_eq!((*eventually(|| QUEUE_ERROR.get()), done.get()), (status, 1));
    } else {
        done.wait();
    }
}

fn faults_if(is_broken: bool, done: Signal, address: u64) {
    if is_broken {
        assert_eq!(
            (*eventually(|| MEMORY_FAULT.get()), done.get()),
            ((address, PAGE_NOT_PRESENT), 1)
        );
    } else {
        done.wait();
    }
}

fn nothing() -> Packet {
    Packet::with_words(BARRIER_AND, &[])
}

fn the_doorbell_only_goes_forwards(is_broken: bool) {
    let (gpu, done) = (Gpu::first(), Signal::new(1));
    gpu.run(&[nothing(), nothing()]);
    let index = gpu.write(&[nothing().signalling(done)]);
    gpu.ring(if is_broken { 0 } else { index });
    completes_unless(is_broken, done, BAD_FORMAT);
}

fn a_packet_waits_for_the_doorbell(is_broken: bool) {
    let (gpu, other, done) = (Gpu::first(), Gpu::first(), Signal::new(1));
    let index = gpu.write(&[nothing().signalling(done)]);
    if is_broken {
        give_all_queues_a_turn(&other);
        std::thread::sleep(std::time::Duration::from_millis(2100));
        give_all_queues_a_turn(&other);
        assert_eq!(done.get(), 1);
    }
    gpu.ring(index);
    done.wait();
}

/// Queues take turns, so between two of one queue's the others have had theirs.
fn give_all_queues_a_turn(idle: &Gpu) {
    (0..2).for_each(|_| idle.run(&[nothing()]));
}

fn the_ring_does_not_overflow(is_broken: bool) {
    let packets = vec![nothing(); Gpu::RING as usize + usize::from(is_broken)];
    completes_unless(is_broken, Gpu::first().submit(&packets), BAD_FORMAT);
}

fn a_valid_packet_does_not_change(is_broken: bool) {
    let gpu = Gpu::first();
    let (gate, done) = gpu.hold(&[gpu.store(gpu.vram(), 1)]);
    gpu.slot(2).set(3, 1 + u32::from(is_broken));
    gate.set(0);
    completes_unless(is_broken, done, BAD_FORMAT);
}

fn kernargs_do_not_change_in_flight(is_broken: bool) {
    let gpu = Gpu::first();
    let store = gpu.store(gpu.vram(), 1);
    let (gate, done) = gpu.hold(&[store]);
    // Past the kernel's arguments, the memory is the host's to use.
    Memory(store.kernargs).set(if is_broken { 1 } else { 2 }, 2u64);
    gate.set(0);
    done.wait();
}

fn the_read_index_does_not_free_kernargs(is_broken: bool) {
    let (gpu, flags) = (Gpu::first(), Memory::host(FINE, 20));
    let answer = gpu.dispatch("answer", &[flags.0]);
    let done = gpu.submit(&[answer]);
    eventually(|| (gpu.read_index() == 1 && flags.get::<u32>(0) == 1).then_some(()));
    Memory(answer.kernargs).set(0, flags.0 + 4 * u64::from(is_broken));
    flags.set(2, 1u32);
    done.wait();
}

fn the_host_cannot_touch_vram(is_broken: bool) {
    let gpu = Gpu::first();
    let word = if is_broken { gpu.vram() } else { Memory::host(COARSE, 4) };
    gpu.run(&[gpu.store(word, 7)]);
    assert_eq!(word.get::<u32>(0), 7);
}

fn accessible_unless(is_broken: bool, pool: u32) -> Memory {
    if is_broken { agents().0[0].allocate(pool, 16).unwrap() } else { Memory::host(pool, 16) }
}

fn host_memory_must_be_made_accessible(is_broken: bool) {
    let (gpu, word) = (Gpu::first(), accessible_unless(is_broken, FINE));
    faults_if(is_broken, gpu.submit(&[gpu.store(word, 1)]), word.0);
}

fn kernargs_must_be_made_accessible(is_broken: bool) {
    let (gpu, kernargs) = (Gpu::first(), accessible_unless(is_broken, KERNARG).0);
    let packet = Packet { kernargs, ..gpu.dispatch("trap_if", &[]) };
    faults_if(is_broken, gpu.submit(&[packet]), kernargs);
}

fn a_write_stays_inside_its_buffer(is_broken: bool) {
    let gpu = Gpu::first();
    let end = gpu.vram().0 + 4096;
    // The last of the word's bytes is the one too many.
    faults_if(is_broken, gpu.submit(&[gpu.store(Memory(end - 4 + u64::from(is_broken)), 1)]), end);
}

fn freed_memory_is_gone(is_broken: bool) {
    let gpu = Gpu::first();
    let [used, other] = [gpu.vram(), gpu.vram()];
    let (gate, done) = gpu.hold(&[gpu.store(used, 1)]);
    (if is_broken { used } else { other }).free();
    gate.set(0);
    faults_if(is_broken, done, used.0);
}

fn an_address_has_48_bits(is_broken: bool) {
    let gpu = Gpu::first();
    let word = Memory(gpu.vram().0 | u64::from(is_broken) << 60);
    completes_unless(is_broken, gpu.submit(&[gpu.store(word, 1)]), APERTURE_VIOLATION);
}

fn stores_five(kernel: &str, index: u64) {
    let (gpu, result) = (Gpu::first(), Memory::host(FINE, 4));
    gpu.run(&[gpu.dispatch(kernel, &[result.0, index])]);
    assert_eq!(result.get::<u32>(0), 5);
}

fn lds_has_an_end(is_broken: bool) {
    stores_five("use_lds", 15 + u64::from(is_broken));
}

fn private_memory_has_an_end(is_broken: bool) {
    stores_five("use_scratch", if is_broken { 32 } else { 15 });
}

fn start(kernel: &str, is_broken: bool) -> Signal {
    let gpu = Gpu::first();
    gpu.submit(&[gpu.dispatch(kernel, &[is_broken.into()])])
}

fn a_trap_is_a_queue_error(is_broken: bool) {
    completes_unless(is_broken, start("trap_if", is_broken), HSA_STATUS_ERROR_EXCEPTION);
}

fn nonsense_is_an_illegal_instruction(is_broken: bool) {
    completes_unless(is_broken, start("illegal_if", is_broken), ILLEGAL_INSTRUCTION);
}

fn an_unknown_opcode_is_fatal(is_broken: bool) {
    start("unknown_opcode_if", is_broken).wait();
}

fn an_unknown_modifier_is_fatal(is_broken: bool) {
    start("unknown_modifier_if", is_broken).wait();
}

fn barrier_packets_wait_for_their_signals() {
    let (gpu, other) = (Gpu::first(), Gpu::first());
    let [a, b, c, d, e] = [1, 1, 1, 1, 5].map(Signal::new);
    let [both, either] = [1, 1].map(Signal::new);
    let is_less = Packet { setup: 2, ..Packet::with_words(0, &[e.0.handle, 3, u64::MAX, 2]) };
    let last = gpu.submit(&[
        Packet::with_words(BARRIER_AND, &[a.0.handle, 0, 0, 0, b.0.handle]).signalling(both),
        Packet::with_words(BARRIER_OR, &[c.0.handle, d.0.handle]).signalling(either),
        is_less,
    ]);
    let steps = [
        (a, 0, [1, 1, 1]),
        (b, 0, [0, 1, 1]),
        (d, 0, [0, 0, 1]),
        (e, 3, [0, 0, 1]),
        (e, 2, [0; 3]),
    ];
    for (signal, value, expected) in steps {
        signal.set(value);
        give_all_queues_a_turn(&other);
        assert_eq!([both, either, last].map(Signal::get), expected);
    }
}

fn a_kernel_can_launch_the_next_packet() {
    let (gpu, counter) = (Gpu::first(), Memory::host(FINE, 4));
    let count = gpu.dispatch("count", &[counter.0]);
    let launch = gpu.dispatch("launch", &[gpu.slot(1).0, 1 << 16 | u64::from(count.header), 77]);
    gpu.run(&[launch, Packet { header: 1, ..count }]);
    assert_eq!(counter.get::<u32>(0), 77);
}

fn the_ring_wraps_around() {
    let (gpu, counter) = (Gpu::first(), Memory::host(FINE, 4));
    let count = gpu.dispatch("count", &[counter.0]);
    (0..5).for_each(|_| gpu.run(&[count; 50]));
    assert_eq!((counter.get::<u32>(0), gpu.read_index()), (250, 250));
}

fn shuffling(suite: &mut Suite) {
    let print_order = |has_barriers: bool| {
        let (gpu, log) = (Gpu::first(), Memory::host(FINE, 64));
        let append = |entry| gpu.dispatch("append", &[log.0, entry]).barrier(has_barriers);
        gpu.run(&(0..10).map(append).chain([nothing()]).collect::<Vec<_>>());
        (1..=10).for_each(|index| print!("{}", log.get::<u32>(index)));
    };
    let mut free = suite.child("shuffled", || print_order(false));
    let mut ordered = suite.child("ordered", || print_order(true));
    suite.trial(
        "amdgpu::simulator::packets::the_seed_orders_packets_with_no_barrier".into(),
        move || {
            assert_eq!(stdout_of(&mut ordered), "0123456789");
            let [first, again, other] =
                ["1", "1", "2"].map(|seed| stdout_of(free.env("TRUNNION_AMD_SIM_SEED", seed)));
            assert!(
                first == again && first != other && first != "0123456789",
                "{first} {again} {other}"
            );
            assert!(first.len() == 10 && ('0'..='9').all(|digit| first.contains(digit)), "{first}");
        },
    );
}
