//! How a replay updates the driver's command lists.

use trunnion::MemoryKind;
use trunnion_testkit::level_zero::{is_current, pause};

use super::*;

super::cases![
    a_replay_updates_only_what_moved_or_else_records_again,
    a_kernel_that_a_mutable_list_rejects_is_recorded_in_a_plain_list,
    a_copy_that_moved_is_recorded_again,
    a_list_is_recorded_again_after_memory_is_freed,
    replays_are_queued_behind_one_that_has_not_started,
    cooperative_kernels_have_lists_of_their_own,
];

/// The counters of launches recorded and of in-place updates to a command list.
const RECORDING_CALLS: [&str; 2] =
    ["zeCommandListAppendLaunchKernel", "zeCommandListUpdateMutableCommandsExp"];

fn a_replay_updates_only_what_moved_or_else_records_again() {
    let device = open();
    let step = kernel(&device, "step", WORDS);
    let mut recorder = device.record();
    (0..10).for_each(|slot| record_step(&mut recorder, &step, row_in(slot), 1));
    let commands = recorder.finish().unwrap();
    let mut rows: Vec<_> = (0..20).map(|_| row(&device, 0)).collect();
    let replay = |rows: &[Buffer]| {
        counter_deltas(RECORDING_CALLS, || device.submit(&commands, rows).unwrap().wait().unwrap())
    };
    assert_eq!(replay(&rows), [10, 0]);
    let calls = counter_deltas(["calls"], || assert_eq!(replay(&rows), [0, 0]));
    assert_eq!(calls, [3], "a fence's reset, the submission, and the wait");
    for other in 10..20 {
        rows.swap(3, other);
        assert_eq!(replay(&rows), if is_current() { [0, 1] } else { [10, 0] });
    }
    // A cached command list is still bound to the binding table before the last.
    rows.swap(3, 19);
    assert_eq!(replay(&rows), [0, u64::from(is_current())]);
    for (index, steps) in [(0, 13), (3, 2), (10, 2), (11, 1), (19, 1)] {
        assert_row(&rows[index], (0..steps).fold(0, |word, _| stepped(word, 1)));
    }
}

fn a_kernel_that_a_mutable_list_rejects_is_recorded_in_a_plain_list() {
    const STACK_CALL: &str = "
        __attribute__((noinline)) uint next(uint word, uint addend) { return word * 31 + addend; }
        kernel void step(global uint *words, uint addend) {
          words[get_global_id(0)] = next(words[get_global_id(0)], addend);
        }";
    let device = open();
    let calling = try_load(&device, from_opencl(STACK_CALL)).unwrap().kernel("step").unwrap();
    let calling = calling.with_workgroup_size([WORDS as u32, 1, 1]).unwrap();
    let mut recorder = device.record();
    record_step(&mut recorder, &kernel(&device, "step", WORDS), row_in(0), 1);
    recorder.barrier();
    record_step(&mut recorder, &calling, row_in(0), 2);
    let commands = recorder.finish().unwrap();
    let rows = [0, 1, 2, 3, 4, 5].map(|start| row(&device, start));
    let replay = |row: &Buffer| {
        counter_deltas(RECORDING_CALLS, || drop(device.submit(&commands, &[row]).unwrap()))
    };
    // Only the first replay tries a mutable list.
    assert_eq!(replay(&rows[0]), [if is_current() { 4 } else { 2 }, 0]);
    rows[1..].iter().for_each(|row| assert_eq!(replay(row), [2, 0]));
    (0..).zip(&rows).for_each(|(start, row)| assert_row(row, stepped(stepped(start, 1), 2)));
}

fn a_copy_that_moved_is_recorded_again() {
    let device = open();
    let mut recorder = device.record();
    record_step(&mut recorder, &kernel(&device, "step", WORDS), row_in(0), 1);
    recorder.barrier();
    recorder.copy(row_in(0), row_in(1)).unwrap();
    let commands = recorder.finish().unwrap();
    let source = row(&device, 0);
    let mut expected = 0;
    for target in [(); 6].map(|()| row(&device, 0)).iter() {
        let replay = || drop(device.submit(&commands, &[&source, target]).unwrap());
        assert_eq!(counter_deltas(RECORDING_CALLS, replay), [1, 0]);
        expected = stepped(expected, 1);
        assert_row(target, expected);
    }
}

fn a_list_is_recorded_again_after_memory_is_freed() {
    let device = open();
    let step = step_of_slot_0(&device, 2);
    let kept = row(&device, 1);
    let replay = || {
        counter_deltas(RECORDING_CALLS, || device.submit(&step, &[&kept]).unwrap().wait().unwrap())
    };
    assert_eq!([replay(), replay()], [[1, 0], [0, 0]]);
    drop(device.allocate(MemoryKind::Device, 20 << 20).unwrap());
    device.trim().unwrap();
    assert_eq!([replay(), replay()], [[1, 0], [0, 0]]);
    assert_row(&kept, [2; 4].into_iter().fold(1, stepped));
}

fn replays_are_queued_behind_one_that_has_not_started() {
    let device = open();
    let step = step_of_slot_0(&device, 2);
    let rows = [row(&device, 0), row(&device, 1)];
    pause(true);
    let done = [0, 1, 1, 0].map(|index| device.submit(&step, &[&rows[index]]).unwrap());
    assert!(!done[0].is_done().unwrap());
    pause(false);
    assert_row(&rows[0], stepped(2, 2));
    assert_row(&rows[1], stepped(33, 2));
}

fn cooperative_kernels_have_lists_of_their_own() {
    let device = open();
    let plain = kernel(&device, "step", WORDS);
    let mut recorder = device.record();
    let cooperative = plain.cooperative().unwrap();
    for (addend, step) in (1..).zip([&cooperative, &plain, &plain, &cooperative]) {
        record_step(&mut recorder, step, row_in(0), addend);
        recorder.barrier();
    }
    let commands = recorder.finish().unwrap();
    for (start, row) in (0..).zip([0, 1].map(|start| row(&device, start)).iter()) {
        let replay = || drop(device.submit(&commands, &[row]).unwrap());
        assert_eq!(counter_deltas(["zeCommandQueueExecuteCommandLists"], replay), [3]);
        assert_row(row, (1..=4).fold(start, stepped));
    }
}
