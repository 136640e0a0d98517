//! The arguments, workgroups and replays of user kernels.

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use trunnion_hal::{CpuKernel, ErrorKind, Slot, Workgroup};
use trunnion_testkit::Allocations;

use super::kernels::Record;
use super::*;
use crate::counting::ALLOCATOR;

const CPUS: &[&str] = &["local-sync", "local-task"];

/// The drivers that report a kernel's occupancy and support cooperative launches.
const COOPERATIVE: &[&str] = &["cuda", "hip", "level-zero"];

pub fn register(suite: &mut Suite) {
    suite.add(arguments_of_every_kind_arrive);
    suite.add(wrong_arguments_are_refused);
    suite.add(a_workgroup_must_fit);
    suite.add(each_thread_knows_its_place);
    suite.add(dynamic_shared_memory_lies_beside_static);
    suite.add(replays_in_flight_keep_their_own_buffers);
    suite.add(a_launch_is_profiled);
    suite.add(cooperative_workgroups_meet);
    suite.add_alone(a_warm_replay_allocates_nothing);
    suite.add_alone_on(CPUS, a_function_has_rusts_floats_and_atomics);
    suite.add_alone_on(CPUS, a_function_that_panics_loses_the_device);
}

const RECORD: Record = Record { wide: 0x0102_0304_0506_0708, real: 1.5, narrow: 9 };

fn arguments_of_every_kind_arrive(rig: &Rig) {
    let (echo, input) = (sized(&load(rig), "echo", 1), rig.row(5));
    // Offset both buffers by a word, which a compiled model's bindings would not allow. Vulkan's
    // descriptors need the alignment, so there the offset is zero.
    let skipped = usize::from(rig.name != "vulkan");
    input.write(4 * skipped, &bytes_of(&[77])).unwrap();
    let (out, second) = (Slot(7).span(4 * skipped, 40), input.span(4 * skipped, 4).unwrap());
    for (maybe, seen) in [(Argument::from(second), 77), (Argument::NULL, 0)] {
        let real = Argument::from_bytes(&(-2.5f32).to_ne_bytes());
        let arguments = args![0xA1u8, out, 0xB2C3u16, RECORD, maybe, real, 0xD_0000_000Eu64];
        for commands in rig.both_forms(|to| try_launch(to, &echo, 1, arguments).unwrap()) {
            let table = [(); 8].map(|()| rig.words(&[1; 12]));
            rig.submit(&commands, &table[..]).unwrap();
            let record = [0x0506_0708, 0x0102_0304, 0x3FC0_0000, 9];
            let expected = [&[1, 0xA1, 0xB2C3][..], &record, &[seen, 0xC020_0000, 0xE, 0xD, 1]];
            assert_eq!(words_of(&table[7])[..11 + skipped], expected.concat()[1 - skipped..]);
        }
    }
}

fn wrong_arguments_are_refused(rig: &Rig) {
    let (executable, row, other) = (load(rig), rig.row(1), rig.another());
    let (kernel, foreign) = (sized(&executable, "advance", 1), other.row(0));
    let mut recorder = rig.record();
    let cases: [(&[Argument], &[&str]); 7] = [
        (&[], &["takes 2 arguments", "given 0"]),
        (args![2u32], &["given 1", "Triton", "Argument::NULL"]),
        (args![2u32, &row, &row], &["given 3"]),
        (args![2u64, &row], &["argument 0", "8-byte integer", "4-byte"]),
        (args![&row, 2u32], &["argument 0", "buffer"]),
        (args![2u32, row.address()], &["argument 1", "8-byte integer", "takes \"buffer\""]),
        (args![2u32, &foreign], &["argument 1", "another device"]),
    ];
    // A shader orders its buffers and its values separately, and its buffers are numbered first.
    let of_shaders: [(&[Argument], &[&str]); 3] = [
        (args![2u64, &row], &["shader's order", "argument 1", "8-byte integer", "4-byte"]),
        (args![2u32, row.address()], &["argument 0", "takes \"buffer\""]),
        (args![2u32, &foreign], &["shader's order", "argument 0", "another device"]),
    ];
    let cases = match rig.name {
        "vulkan" => [&[cases[0], cases[2]][..], &of_shaders].concat(),
        _ => cases.into(),
    };
    for (arguments, phrases) in cases {
        let outcome = try_launch(&mut recorder, &kernel, 1, arguments);
        assert_refused(outcome, &[&["kernel \"advance\""], phrases].concat());
    }
    // An AMD code object records a value's size, but not whether the value is a float.
    if !rig.is_amd() {
        assert_refused(try_launch(&mut recorder, &kernel, 1, args![2f32, &row]), &["float"]);
    }
    let arguments = args![2u32, &row];
    let elsewhere = sized(&load(&other), "advance", 1);
    assert_refused(try_launch(&mut recorder, &elsewhere, 1, arguments), &["another device"]);
    assert_refused(try_launch(&mut recorder, &rig.kernel("step"), 1, arguments), &["dispatch"]);
    // SAFETY: the dispatch is rejected, so the kernel never runs.
    let as_compiled = unsafe { recorder.dispatch(&kernel, [1; 3], &[2], &[(&row).into()]) };
    assert_refused(as_compiled, &["launch"]);

    try_launch(&mut recorder, &kernel, 0, arguments).unwrap();
    advance(&mut recorder, &executable, row_in(0), 2);
    let commands = recorder.finish().unwrap();
    assert_refused(rig.submit(&commands, &[&row.slice(0, ROW - 4).unwrap()]), &["slot 0"]);
    rig.submit(&commands, &[&row]).unwrap();
    assert_row(&row, 33);
}

fn a_workgroup_must_fit(rig: &Rig) {
    let (kernel, row) = (load(rig).kernel("advance").unwrap(), rig.row(0));
    let mut recorder = rig.record();
    let unsized_launch = try_launch(&mut recorder, &kernel, 1, args![2u32, &row]);
    assert_refused(unsized_launch, &["with_workgroup_size"]);
    for size in [[0, 1, 1], [1 << 11; 3], [u32::MAX; 3]] {
        assert_refused(kernel.with_workgroup_size(size), &["advance", &format!("{size:?}")]);
    }
    let info = rig.info();
    let too_deep = kernel.with_workgroup_size([1, 1, info.max_workgroup_size[2] + 1]);
    assert_refused(too_deep, &["threads along z are past the limit of", &info.name]);
    // Only CUDA and HIP kernels can declare a maximum thread count (`__launch_bounds__`).
    if !rig.is_cpu() && !rig.takes_spirv() {
        assert_refused(kernel.with_workgroup_size([65, 1, 1]), &["65 threads", "which is 64"]);
    }
    assert_refused(kernel.with_shared_memory(1 << 32), &["4294967296 bytes", &rig.info().name]);
    let kernel = kernel.with_workgroup_size([4, 2, 2]).unwrap();
    assert_eq!(kernel.workgroup_size(), Some([4, 2, 2]));
    if rig.info().max_grid != [u32::MAX; 3] {
        // SAFETY: the launch is rejected, so the kernel never runs.
        let too_many = unsafe { recorder.launch(&kernel, [u32::MAX; 3], args![2u32, &row]) };
        assert_refused(too_many, &["past the limit"]);
    }
}

fn each_thread_knows_its_place(rig: &Rig) {
    let (size, grid) = ([5, 3, 2], [2, 4, 3]);
    let places = |[width, height, depth]: [u32; 3]| {
        let row = move |above: u32| (0..width).map(move |x| above << 4 | x);
        (0..depth).flat_map(move |z| (0..height).flat_map(move |y| row(z << 4 | y)))
    };
    let in_group = |group| places(size).map(move |thread| group << 12 | thread);
    let expected: Vec<_> = places(grid).flat_map(in_group).collect();
    let kernel = load(rig).kernel("place").unwrap().with_workgroup_size(size).unwrap();
    let out = rig.words(&vec![0; expected.len()]);
    // SAFETY: each thread writes one word, and `out` has a word for each thread.
    rig.start(|recorder| unsafe { recorder.launch(&kernel, grid, args![&out]) }.unwrap());
    assert_eq!(words_of(&out), expected);
}

/// Except on Vulkan, the second size exceeds the 48 KiB that CUDA allows without an opt-in.
fn dynamic_shared_memory_lies_beside_static(rig: &Rig) {
    let reverse = sized(&load(rig), "reverse", 256);
    // Few Vulkan devices allow a shader more than 32 KiB of shared memory.
    for count in [300, if rig.name == "vulkan" { 8000 } else { 13_000 }] {
        let kernel = reverse.with_shared_memory(4 * count as usize).unwrap();
        let words = rig.words(&(1..=2 * count).collect::<Vec<_>>());
        let record = |to: &mut _| try_launch(to, &kernel, 2, args![&words, count]).unwrap();
        rig.submit(&rig.commands(record), NO_SLOTS).unwrap();
        let group = |first: u32| (first..first + count).rev().map(move |word| word + first);
        assert!(words_of(&words).into_iter().eq(group(1).chain(group(1 + count))), "of {count}");
    }
}

/// The submissions alternate between two binding tables, cycle through four, and alternate again.
fn replays_in_flight_keep_their_own_buffers(rig: &Rig) {
    const LAUNCHES: u32 = 20;
    let executable = load(rig);
    let commands = rig.commands(|recorder| {
        for addend in 0..LAUNCHES {
            advance(recorder, &executable, row_in(0), addend);
            recorder.barrier();
        }
        rig.step(recorder, row_in(0), LAUNCHES);
    });
    let mut expected = [0, 1, 2, 3];
    let rows = expected.map(|word| rig.row(word));
    rig.keep_busy();
    for index in [0, 1, 0, 1, 1, 0, 2, 3, 0, 1, 2, 3, 2, 3, 2, 0] {
        rig.submit(&commands, &[&rows[index]]).unwrap();
        expected[index] = (0..=LAUNCHES).fold(expected[index], stepped);
    }
    rows.iter().zip(expected).for_each(|(row, word)| assert_row(row, word));
}

fn a_launch_is_profiled(rig: &Rig) {
    let (executable, row) = (load(rig), rig.row(1));
    let commands = rig.commands(|recorder| advance(recorder, &executable, &row, 2));
    let times = rig.profile(&commands, NO_SLOTS).unwrap();
    assert!(times.len() == 1 && times[0].kernel == "advance" && times[0].start < times[0].end);
    assert_row(&row, 33);
}

fn cooperative_workgroups_meet(rig: &Rig) {
    let executable = load(rig);
    if !COOPERATIVE.contains(&rig.name) {
        let kernel = sized(&executable, "advance", 1);
        return assert_error(kernel.cooperative(), ErrorKind::Unsupported, &["cooperative"]);
    }
    let kernel = sized(&executable, "meet", 256).cooperative().unwrap();
    let groups = kernel.occupancy().unwrap();
    // A SPIR-V kernel accepts dynamic shared memory only if it has a parameter for it.
    if !rig.takes_spirv() {
        let crowded = kernel.with_shared_memory(40 << 10).unwrap().occupancy().unwrap();
        assert!(rig.info().concurrency <= crowded && crowded < groups, "{crowded} and {groups}");
    }
    let (arrived, seen) = (rig.words(&[0]), Slot(0).at_least(4 * groups as usize));
    let commands = rig.commands(|recorder| {
        recorder.fill(&arrived, &[0]).unwrap();
        recorder.barrier();
        let arguments = args![&arrived, seen];
        assert_refused(try_launch(recorder, &kernel, groups + 1, arguments), &["cooperative"]);
        try_launch(recorder, &kernel, groups, arguments).unwrap();
    });
    for seen in [(); 2].map(|()| rig.words(&vec![0; groups as usize])) {
        rig.submit(&commands, &[&seen]).unwrap();
        assert_eq!(words_of(&seen), vec![groups; groups as usize]);
    }
}

fn a_warm_replay_allocates_nothing(rig: &Rig) {
    let executable = load(rig);
    let reverse = sized(&executable, "reverse", 4).with_shared_memory(ROW).unwrap();
    let commands = rig.commands(|recorder| {
        (0..20).for_each(|slot| advance(recorder, &executable, row_in(slot), 2));
        try_launch(recorder, &reverse, 1, args![row_in(20), ROW_WORDS as u32]).unwrap();
    });
    let mut rows: Vec<_> = (0..21).map(|_| rig.row(0)).collect();
    let mut replay = |round| {
        rig.submit(&commands, &rows).unwrap().wait().unwrap();
        rows[..20].rotate_left(if round % 10 < 5 { 10 } else { 1 });
    };
    (0..10).for_each(&mut replay);
    trunnion_testkit::wait_for_other_threads_to_sleep();
    let ((), made) = ALLOCATOR.in_process(|| (10..30).for_each(&mut replay));
    assert_eq!(made, Allocations::default());
    assert_row(&rows[0], [2; 30].into_iter().fold(0, stepped));
}

/// Compiled models flush denormals to zero on the same threads, but Rust kernels must not.
fn a_function_has_rusts_floats_and_atomics(rig: &Rig) {
    let count_halves = |_: &Workgroup, number: f32, count: &[AtomicU32]| {
        count[0].fetch_add((number / 2.0).to_bits(), Relaxed);
    };
    let executable = try_load(rig, [[CpuKernel::new("count", count_halves)].into()]).unwrap();
    let (kernel, count) = (sized(&executable, "count", 1), rig.words(&[0, 0]));
    assert_eq!(kernel.occupancy().unwrap(), rig.info().concurrency);
    let read_only = rig.import(&vec![0; 4].into()).unwrap();
    rig.start(|to| {
        let tiny = f32::from_bits(6);
        assert_refused(try_launch(to, &kernel, 1, args![tiny, &read_only]), &["read-only"]);
        let askew = count.span(1, 4).unwrap();
        assert_refused(try_launch(to, &kernel, 1, args![tiny, askew]), &["multiple of 4"]);
        try_launch(to, &kernel, 1000, args![tiny, &count]).unwrap();
    });
    assert_eq!(words_of(&count), [3000, 0]);
}

fn a_function_that_panics_loses_the_device(rig: &Rig) {
    let overrun = |group: &Workgroup, words: &[Cell<u32>]| words[group.id[0] as usize].set(1);
    let executable = try_load(rig, [[CpuKernel::new("overrun", overrun)].into()]).unwrap();
    let (kernel, row) = (sized(&executable, "overrun", 1), rig.row(0));
    let groups = ROW_WORDS as u32 + 1;
    let commands = rig.commands(|to| try_launch(to, &kernel, groups, args![&row]).unwrap());
    let outcome = rig.submit(&commands, NO_SLOTS).and_then(|completion| completion.wait());
    assert_error(outcome, ErrorKind::DeviceLost, &["overrun", "[16, 0, 0]", "out of bounds"]);
}
