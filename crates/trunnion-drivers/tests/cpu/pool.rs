//! Running work on several threads. A stage first runs in parallel, is then probed on one thread,
//! and from then on runs as its cost dictates, so each test repeats its work.

use std::thread;
use std::time::Duration;

use trunnion_hal::{Buffer, CommandBuffer, ErrorKind, Recorder, Slot};

use crate::rig::*;

const REPEATS: u32 = 40;
const WIDTH: usize = 96;
/// The iterations of `mix` in each stage, chosen so that some stages are cheap and others
/// expensive.
const STAGES: [u32; 12] = [0, 900, 0, 0, 30, 2000, 2000, 3, 100, 0, 300, 1];

fn mixed(mut words: Vec<u32>, stages: &[u32]) -> Vec<u32> {
    for &steps in stages {
        let mix = |(a, b): (&u32, &u32)| {
            let sum = a.wrapping_add(b.wrapping_mul(3));
            (0..steps).fold(sum, |v, _| v.wrapping_mul(3) ^ (v >> 5))
        };
        words = words.iter().zip(words.iter().rev()).map(mix).collect();
    }
    words
}

/// Records `mix` back and forth between slots 0 and 1, and concurrently between slots 2 and 3.
fn mixer(rig: &Rig, mut recorder: Recorder, stages: &[u32]) -> CommandBuffer {
    for (stage, &steps) in (0..).zip(stages) {
        for first in [0, 2] {
            let bindings = [stage, stage + 1].map(|n| Slot(first + n % 2).at_least(4 * WIDTH));
            rig.dispatch(&mut recorder, "mix", [WIDTH as u32, 1, 1], steps, &bindings);
        }
        recorder.barrier();
    }
    recorder.finish().unwrap()
}

fn seed(n: u32) -> Vec<u32> {
    (0..WIDTH as u32).map(|x| x * x + n).collect()
}

fn slots(rig: &Rig, n: u32) -> Vec<Buffer> {
    [n, 0, n + 1, 0].map(|n| rig.words(&seed(n))).into()
}

#[track_caller]
fn assert_mixed(slots: &[Buffer], expected: &[Vec<u32>]) {
    assert_eq!([words_of(&slots[0]), words_of(&slots[2])], expected[..2]);
}

/// Returns the expected results of [`mixer`] for the first four seeds.
fn mixed_seeds(stages: &[u32]) -> Vec<Vec<u32>> {
    (0..4).map(|n| mixed(seed(n), stages)).collect()
}

#[test]
fn every_workgroup_runs_once() {
    let grids =
        [[1, 1, 1], [2, 1, 1], [1, 13, 1], [1, 1, 29], [7, 5, 3], [31, 17, 9], [1, 70_001, 1]];
    for rig in Rig::all() {
        for (grid, times) in grids.into_iter().zip([9000, 1, 500, 1, 100, 3, 1]) {
            let count = grid.iter().product::<u32>() as usize;
            let visits = rig.words(&vec![0; count + 1]);
            let commands = rig.one("visit", grid, times, &visits);
            (0..REPEATS).for_each(|_| rig.run(&commands).unwrap());
            let expected = [vec![REPEATS * times; count], vec![0]].concat();
            assert!(words_of(&visits) == expected, "{grid:?}");
        }
    }
}

#[test]
fn dispatches_of_different_sizes_share_a_stage() {
    for rig in Rig::all() {
        let (mut recorder, counts) = (rig.record(), [1, 5000, 3, 64, 1, 777]);
        let visits = counts.map(|count| rig.words(&vec![0; count]));
        for (buffer, count) in visits.iter().zip(counts) {
            rig.dispatch(&mut recorder, "visit", [count as u32, 1, 1], 5, &[buffer.into()]);
        }
        let commands = recorder.finish().unwrap();
        (0..REPEATS).for_each(|_| rig.run(&commands).unwrap());
        assert!(visits.iter().flat_map(words_of).all(|visits| visits == 5 * REPEATS));
    }
}

#[test]
fn an_indirect_grid_may_change_between_replays() {
    for rig in Rig::all() {
        let (counts, mut expected) = (rig.words(&[0; 3]), vec![0; 30_000]);
        let visits = rig.words(&expected);
        let commands = rig.visit_indirect(&counts, &visits);
        for grid in [[1u32, 1, 1], [30, 100, 10], [4, 0, 4], [3, 1, 2]].repeat(10) {
            counts.write(0, bytemuck::bytes_of(&grid)).unwrap();
            rig.run(&commands).unwrap();
            expected[..grid.iter().product::<u32>() as usize].iter_mut().for_each(|n| *n += 1);
        }
        assert!(words_of(&visits) == expected);
    }
}

#[test]
fn a_stage_sees_all_writes_of_the_previous_stage() {
    let expected = mixed_seeds(&STAGES);
    for rig in Rig::all() {
        let reused = mixer(&rig, rig.record(), &STAGES);
        for _ in 0..REPEATS {
            for commands in [&reused, &mixer(&rig, rig.record_once(), &STAGES)] {
                let slots = slots(&rig, 0);
                rig.submit(commands, &slots).unwrap();
                assert_mixed(&slots, &expected);
            }
        }
    }
}

#[test]
fn queued_submissions_keep_their_order_and_tables() {
    let expected = mixed_seeds(&[&STAGES[..], &[0, 1]].concat());
    for rig in Rig::all() {
        let (large, small) =
            (mixer(&rig, rig.record(), &STAGES), mixer(&rig, rig.record(), &[0, 1]));
        let tables: Vec<_> = (0..REPEATS).map(|n| slots(&rig, n % 3)).collect();
        for commands in [large, small] {
            for slots in &tables {
                rig.submit(&commands, slots).unwrap();
            }
        }
        for (n, slots) in tables.iter().enumerate() {
            assert_mixed(slots, &expected[n % 3..]);
        }
    }
}

#[test]
fn work_completes_with_any_wait_timeout() {
    let expected = mixed_seeds(&STAGES);
    let timeouts =
        [Duration::ZERO, Duration::from_micros(5), Duration::from_millis(1), Duration::MAX];
    for rig in Rig::all() {
        let commands = mixer(&rig, rig.record(), &STAGES);
        let call_with = |timeout| {
            for round in 0..REPEATS / 2 {
                let slots = slots(&rig, 1);
                let completion = rig.submit(&commands, &slots).unwrap();
                while let Err(error) = completion.wait_timeout(timeout) {
                    assert_eq!(error.kind(), ErrorKind::TimedOut);
                    thread::yield_now();
                }
                assert_mixed(&slots, &expected[1..]);
                if round % 8 == 0 {
                    // Long enough for the workers to fall asleep.
                    thread::sleep(Duration::from_millis(3));
                }
            }
        };
        timeouts.into_iter().for_each(call_with);
        thread::scope(|scope| {
            timeouts.map(|timeout| drop(scope.spawn(move || call_with(timeout))))
        });
    }
}

#[test]
fn large_transfers_are_split_without_gaps() {
    let len = (3 << 20) + 6;
    let data: Vec<_> = (0..len).map(|i| (i % 251) as u8).collect();
    for rig in Rig::all() {
        let [source, copied, filled] = [(); 3].map(|()| rig.upload(&data).unwrap());
        let mut recorder = rig.record();
        recorder.copy(source.span(0, len - 3).unwrap(), copied.span(1, len - 3).unwrap()).unwrap();
        recorder.fill(filled.span(2, len - 4).unwrap(), &[0xFE, 0xFF]).unwrap();
        rig.run(&recorder.finish().unwrap()).unwrap();
        let (head, tail) = (&data[..2], &data[len - 2..]);
        assert!(copied.to_vec().unwrap() == [&head[..1], &data[..len - 3], tail].concat());
        assert!(
            filled.to_vec().unwrap() == [head, &[0xFE, 0xFF].repeat(len / 2 - 2), tail].concat()
        );
    }
}

#[test]
fn a_busy_device_can_be_dropped() {
    let expected = mixed_seeds(&STAGES.repeat(4));
    for round in 0..REPEATS {
        let rig = Rig::new(2 + round % 4);
        let (commands, slots) = (mixer(&rig, rig.record(), &STAGES), slots(&rig, 0));
        for _ in 0..4 {
            rig.submit(&commands, &slots).unwrap();
        }
        drop((commands, rig));
        if round % 2 == 0 {
            assert_mixed(&slots, &expected);
        }
    }
}

#[test]
fn a_thread_count_must_be_in_range() {
    assert_eq!(Rig::new(3).info().concurrency, 3);
    for threads in [0, u32::MAX] {
        assert_error(trunnion_drivers::open_cpu(threads), ErrorKind::InvalidArgument, &["threads"]);
    }
}
