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
    suite.add(wrong_arguments_are_rejected);
    suite.add(a_workgroup_must_fit);
    suite.add(each_thread_sees_its_own_ids);
    suite.add(dynamic_and_static_shared_memory_do_not_overlap);
    suite.add(replays_in_flight_keep_their_own_buffers);
    suite.add(a_launch_is_profiled);
    suite.add(cooperative_workgroups_run_concurrently);
    suite.add_isolated(a_warm_replay_allocates_nothing);
    suite.add_isolated_on(CPUS, a_rust_kernel_has_denormals_and_atomics);
    suite.add_isolated_on(CPUS, a_rust_kernel_that_panics_loses_the_device);
}

const RECORD: Record = Record { wide: 0x0102_0304_0506_0708, real: 1.5, narrow: 9 };

fn arguments_of_every_kind_arrive(fixture: &Fixture) {
    let echo = sized_kernel(&load(fixture), "echo", 1);
    let input = fixture.row(5);
    // Offset both buffers by a word, which a compiled model's bindings would not allow. Vulkan's
    // descriptors need the alignment, so there the offset is zero.
    let skipped = usize::from(fixture.name != "vulkan");
    input.write(4 * skipped, &bytes_of(&[77])).unwrap();
    let out = Slot(7).span(4 * skipped, 40);
    let second = input.span(4 * skipped, 4).unwrap();
    for (maybe, seen) in [(Argument::from(second), 77), (Argument::NULL, 0)] {
        let real = Argument::from_bytes(&(-2.5f32).to_ne_bytes());
        let arguments = args![0xA1u8, out, 0xB2C3u16, RECORD, maybe, real, 0xD_0000_000Eu64];
        for commands in fixture
            .one_shot_and_reusable(|recorder| try_launch(recorder, &echo, 1, arguments).unwrap())
        {
            let table = [(); 8].map(|()| fixture.words(&[1; 12]));
            fixture.submit(&commands, &table[..]).unwrap();
            let record = [0x0506_0708, 0x0102_0304, 0x3FC0_0000, 9];
            let expected = [&[1, 0xA1, 0xB2C3][..], &record, &[seen, 0xC020_0000, 0xE, 0xD, 1]];
            assert_eq!(words_of(&table[7])[..11 + skipped], expected.concat()[1 - skipped..]);
        }
    }
}

fn wrong_arguments_are_rejected(fixture: &Fixture) {
    let executable = load(fixture);
    let row = fixture.row(1);
    let other = fixture.another();
    let kernel = sized_kernel(&executable, "advance", 1);
    let foreign = other.row(0);
    let mut recorder = fixture.record();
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
    let cases = match fixture.name {
        "vulkan" => [&[cases[0], cases[2]][..], &of_shaders].concat(),
        _ => cases.into(),
    };
    for (arguments, phrases) in cases {
        let outcome = try_launch(&mut recorder, &kernel, 1, arguments);
        assert_rejected(outcome, &[&["kernel \"advance\""], phrases].concat());
    }
    // An AMD code object records a value's size, but not whether the value is a float.
    if !fixture.is_amd() {
        assert_rejected(try_launch(&mut recorder, &kernel, 1, args![2f32, &row]), &["float"]);
    }
    let arguments = args![2u32, &row];
    let elsewhere = sized_kernel(&load(&other), "advance", 1);
    assert_rejected(try_launch(&mut recorder, &elsewhere, 1, arguments), &["another device"]);
    assert_rejected(
        try_launch(&mut recorder, &fixture.kernel("step"), 1, arguments),
        &["dispatch"],
    );
    // SAFETY: the dispatch is rejected, so the kernel never runs.
    let as_compiled = unsafe { recorder.dispatch(&kernel, [1; 3], &[2], &[(&row).into()]) };
    assert_rejected(as_compiled, &["launch"]);

    try_launch(&mut recorder, &kernel, 0, arguments).unwrap();
    advance(&mut recorder, &executable, row_in(0), 2);
    let commands = recorder.finish().unwrap();
    assert_rejected(fixture.submit(&commands, &[&row.slice(0, ROW - 4).unwrap()]), &["slot 0"]);
    fixture.submit(&commands, &[&row]).unwrap();
    assert_row(&row, 33);
}

fn a_workgroup_must_fit(fixture: &Fixture) {
    let kernel = load(fixture).kernel("advance").unwrap();
    let row = fixture.row(0);
    let mut recorder = fixture.record();
    let unsized_launch = try_launch(&mut recorder, &kernel, 1, args![2u32, &row]);
    assert_rejected(unsized_launch, &["with_workgroup_size"]);
    for size in [[0, 1, 1], [1 << 11; 3], [u32::MAX; 3]] {
        assert_rejected(kernel.with_workgroup_size(size), &["advance", &format!("{size:?}")]);
    }
    let info = fixture.info();
    let too_deep = kernel.with_workgroup_size([1, 1, info.max_workgroup_size[2] + 1]);
    assert_rejected(too_deep, &["threads along z are past the limit of", &info.name]);
    // Only CUDA and HIP kernels can declare a maximum thread count (`__launch_bounds__`).
    if !fixture.is_cpu() && !fixture.uses_spirv() {
        assert_rejected(kernel.with_workgroup_size([65, 1, 1]), &["65 threads", "which is 64"]);
    }
    assert_rejected(
        kernel.with_shared_memory(1 << 32),
        &["4294967296 bytes", &fixture.info().name],
    );
    let kernel = kernel.with_workgroup_size([4, 2, 2]).unwrap();
    assert_eq!(kernel.workgroup_size(), Some([4, 2, 2]));
    if fixture.info().max_grid != [u32::MAX; 3] {
        // SAFETY: the launch is rejected, so the kernel never runs.
        let too_many = unsafe { recorder.launch(&kernel, [u32::MAX; 3], args![2u32, &row]) };
        assert_rejected(too_many, &["past the limit"]);
    }
}

fn each_thread_sees_its_own_ids(fixture: &Fixture) {
    let size = [5, 3, 2];
    let grid = [2, 4, 3];
    let positions = |[width, height, depth]: [u32; 3]| {
        let row = move |above: u32| (0..width).map(move |x| above << 4 | x);
        (0..depth).flat_map(move |z| (0..height).flat_map(move |y| row(z << 4 | y)))
    };
    let in_group = |group| positions(size).map(move |thread| group << 12 | thread);
    let expected: Vec<_> = positions(grid).flat_map(in_group).collect();
    let kernel = load(fixture).kernel("place").unwrap().with_workgroup_size(size).unwrap();
    let out = fixture.words(&vec![0; expected.len()]);
    // SAFETY: each thread writes one word, and `out` has a word for each thread.
    fixture.start(|recorder| unsafe { recorder.launch(&kernel, grid, args![&out]) }.unwrap());
    assert_eq!(words_of(&out), expected);
}

/// Except on Vulkan, the second size exceeds the 48 KiB that CUDA allows without an opt-in.
fn dynamic_and_static_shared_memory_do_not_overlap(fixture: &Fixture) {
    let reverse = sized_kernel(&load(fixture), "reverse", 256);
    // Few Vulkan devices allow a shader more than 32 KiB of shared memory.
    for count in [300, if fixture.name == "vulkan" { 8000 } else { 13_000 }] {
        let kernel = reverse.with_shared_memory(4 * count as usize).unwrap();
        let words = fixture.words(&(1..=2 * count).collect::<Vec<_>>());
        let record =
            |recorder: &mut _| try_launch(recorder, &kernel, 2, args![&words, count]).unwrap();
        fixture.submit(&fixture.commands(record), NO_SLOTS).unwrap();
        let group = |first: u32| (first..first + count).rev().map(move |word| word + first);
        assert!(words_of(&words).into_iter().eq(group(1).chain(group(1 + count))), "of {count}");
    }
}

/// The submissions alternate between two binding tables, cycle through four, and alternate again.
fn replays_in_flight_keep_their_own_buffers(fixture: &Fixture) {
    const LAUNCHES: u32 = 20;
    let executable = load(fixture);
    let commands = fixture.commands(|recorder| {
        for addend in 0..LAUNCHES {
            advance(recorder, &executable, row_in(0), addend);
            recorder.barrier();
        }
        fixture.step(recorder, row_in(0), LAUNCHES);
    });
    let mut expected = [0, 1, 2, 3];
    let rows = expected.map(|word| fixture.row(word));
    fixture.keep_busy();
    for index in [0, 1, 0, 1, 1, 0, 2, 3, 0, 1, 2, 3, 2, 3, 2, 0] {
        fixture.submit(&commands, &[&rows[index]]).unwrap();
        expected[index] = (0..=LAUNCHES).fold(expected[index], stepped);
    }
    rows.iter().zip(expected).for_each(|(row, word)| assert_row(row, word));
}

fn a_launch_is_profiled(fixture: &Fixture) {
    let executable = load(fixture);
    let row = fixture.row(1);
    let commands = fixture.commands(|recorder| advance(recorder, &executable, &row, 2));
    let times = fixture.profile(&commands, NO_SLOTS).unwrap();
    assert!(times.len() == 1 && times[0].kernel == "advance" && times[0].start < times[0].end);
    assert_row(&row, 33);
}

fn cooperative_workgroups_run_concurrently(fixture: &Fixture) {
    let executable = load(fixture);
    if !COOPERATIVE.contains(&fixture.name) {
        let kernel = sized_kernel(&executable, "advance", 1);
        return assert_error(kernel.cooperative(), ErrorKind::Unsupported, &["cooperative"]);
    }
    let kernel = sized_kernel(&executable, "meet", 256).cooperative().unwrap();
    let groups = kernel.occupancy().unwrap();
    // A SPIR-V kernel accepts dynamic shared memory only if it has a parameter for it.
    if !fixture.uses_spirv() {
        let with_shared_memory = kernel.with_shared_memory(40 << 10).unwrap().occupancy().unwrap();
        assert!(
            fixture.info().concurrency <= with_shared_memory && with_shared_memory < groups,
            "{with_shared_memory} and {groups}"
        );
    }
    let arrived = fixture.words(&[0]);
    let seen = Slot(0).at_least(4 * groups as usize);
    let commands = fixture.commands(|recorder| {
        recorder.fill(&arrived, &[0]).unwrap();
        recorder.barrier();
        let arguments = args![&arrived, seen];
        assert_rejected(try_launch(recorder, &kernel, groups + 1, arguments), &["cooperative"]);
        try_launch(recorder, &kernel, groups, arguments).unwrap();
    });
    for seen in [(); 2].map(|()| fixture.words(&vec![0; groups as usize])) {
        fixture.submit(&commands, &[&seen]).unwrap();
        assert_eq!(words_of(&seen), vec![groups; groups as usize]);
    }
}

fn a_warm_replay_allocates_nothing(fixture: &Fixture) {
    let executable = load(fixture);
    let reverse = sized_kernel(&executable, "reverse", 4).with_shared_memory(ROW).unwrap();
    let commands = fixture.commands(|recorder| {
        (0..20).for_each(|slot| advance(recorder, &executable, row_in(slot), 2));
        try_launch(recorder, &reverse, 1, args![row_in(20), ROW_WORDS as u32]).unwrap();
    });
    let mut rows: Vec<_> = (0..21).map(|_| fixture.row(0)).collect();
    let mut replay = |round| {
        fixture.submit(&commands, &rows).unwrap().wait().unwrap();
        rows[..20].rotate_left(if round % 10 < 5 { 10 } else { 1 });
    };
    (0..10).for_each(&mut replay);
    trunnion_testkit::wait_for_other_threads_to_sleep();
    let ((), allocations) = ALLOCATOR.in_process(|| (10..30).for_each(&mut replay));
    assert_eq!(allocations, Allocations::default());
    assert_row(&rows[0], [2; 30].into_iter().fold(0, stepped));
}

/// Compiled models flush denormals to zero on the same threads, but Rust kernels must not.
fn a_rust_kernel_has_denormals_and_atomics(fixture: &Fixture) {
    let count_halves = |_: &Workgroup, number: f32, count: &[AtomicU32]| {
        count[0].fetch_add((number / 2.0).to_bits(), Relaxed);
    };
    let executable = try_load(fixture, [[CpuKernel::new("count", count_halves)].into()]).unwrap();
    let kernel = sized_kernel(&executable, "count", 1);
    let count = fixture.words(&[0, 0]);
    assert_eq!(kernel.occupancy().unwrap(), fixture.info().concurrency);
    let read_only = fixture.import(&vec![0; 4].into()).unwrap();
    fixture.start(|recorder| {
        let tiny = f32::from_bits(6);
        assert_rejected(try_launch(recorder, &kernel, 1, args![tiny, &read_only]), &["read-only"]);
        let misaligned = count.span(1, 4).unwrap();
        assert_rejected(
            try_launch(recorder, &kernel, 1, args![tiny, misaligned]),
            &["multiple of 4"],
        );
        try_launch(recorder, &kernel, 1000, args![tiny, &count]).unwrap();
    });
    assert_eq!(words_of(&count), [3000, 0]);
}

fn a_rust_kernel_that_panics_loses_the_device(fixture: &Fixture) {
    let overrun = |group: &Workgroup, words: &[Cell<u32>]| words[group.id[0] as usize].set(1);
    let executable = try_load(fixture, [[CpuKernel::new("overrun", overrun)].into()]).unwrap();
    let kernel = sized_kernel(&executable, "overrun", 1);
    let row = fixture.row(0);
    let groups = ROW_WORDS as u32 + 1;
    let commands =
        fixture.commands(|recorder| try_launch(recorder, &kernel, groups, args![&row]).unwrap());
    let outcome = fixture.submit(&commands, NO_SLOTS).and_then(|completion| completion.wait());
    assert_error(outcome, ErrorKind::DeviceLost, &["overrun", "[16, 0, 0]", "out of bounds"]);
}
