//! The cost of a submission, in allocations, binding lookups and bytes.

use std::cell::Cell;
use std::fs;

use trunnion_hal::{BindingTable, Buffer, MemoryKind, Semaphore, Slot, Span};
use trunnion_testkit::{Allocations, CountingAllocator, wait_for_other_threads_to_sleep};

use crate::fixture::*;
use crate::suite::Suite;

#[global_allocator]
pub static ALLOCATOR: CountingAllocator = CountingAllocator;

pub fn register(suite: &mut Suite) {
    suite.add_isolated(a_warm_replay_allocates_nothing);
    suite.add(slot_1_000_000_costs_what_slot_0_does);
    suite.add_isolated(unwaited_replays_use_bounded_memory);
    suite.add_isolated(unwaited_one_shots_use_bounded_memory);
    suite.add_isolated(repeated_calls_leak_nothing);
}

/// Counts allocations on all threads, with one binding table that fits the scratch buffer and one
/// that does not.
fn a_warm_replay_allocates_nothing(fixture: &Fixture) {
    for slots in [3, 4200] {
        let fixed = fixture.row(0);
        let commands = fixture.commands(|recorder| {
            recorder.fill(row_in(0), &[0]).unwrap();
            recorder.update(row_in(1), &bytes_of(&[1; ROW_WORDS])).unwrap();
            recorder.barrier();
            (0..slots).for_each(|slot| fixture.step(recorder, row_in(slot), 2));
            recorder.barrier();
            recorder.copy(row_in(1), &fixed).unwrap();
        });
        let mut rows: Vec<_> = (0..slots).map(|_| fixture.row(0)).collect();
        let timeline = Semaphore::new(0);
        let mut replay = |round| {
            fixture.submit(&commands, &rows).unwrap().wait().unwrap();
            rows.swap(0, 1);
            fixture.submit(&commands, &rows).unwrap();
            rows.swap(1, 2);
            fixture
                .queue(&[timeline.at(round)], &[timeline.at(round + 1)])
                .submit(&commands, &rows)
                .unwrap();
            timeline.wait(round + 1).unwrap();
        };
        (0..5).for_each(&mut replay);
        wait_for_other_threads_to_sleep();
        let ((), allocations) = ALLOCATOR.in_process(|| (5..25).for_each(&mut replay));
        assert_eq!(allocations, Allocations::default(), "with {slots} slots");
        assert_row(&fixed, 33);
    }
}

/// A binding table that has the same buffer in every slot, and counts its lookups.
struct CountingTable(Buffer, Cell<u32>);

impl BindingTable for CountingTable {
    fn binding(&self, _: Slot) -> Option<Span<'_>> {
        self.1.update(|count| count + 1);
        Some((&self.0).into())
    }
}

fn slot_1_000_000_costs_what_slot_0_does(fixture: &Fixture) {
    let cost = |slot: u32| {
        let table = CountingTable(fixture.row(0), Cell::new(0));
        let timeline = Semaphore::new(0);
        fixture.wait_idle().unwrap();
        let ((), allocations) = ALLOCATOR.on_this_thread(|| {
            let mut recorder = fixture.record().with_slot_capacity(slot + 1);
            fixture.step(&mut recorder, row_in(slot), 1);
            recorder.barrier();
            fixture.step(&mut recorder, row_in(slot), 1);
            let commands = recorder.finish().unwrap();
            fixture.submit(&commands, &table).unwrap().wait().unwrap();
            fixture.queue(&[timeline.at(1)], &[timeline.at(2)]).submit(&commands, &table).unwrap();
            timeline.signal(1).unwrap();
            timeline.wait(2).unwrap();
        });
        assert_row(&table.0, [1; 4].into_iter().fold(0, stepped));
        (table.1.get(), allocations)
    };
    // The first call also loads the kernel.
    cost(0);
    let low = cost(0);
    let high = cost(1_000_000);
    assert_eq!(low.0, 2, "one look-up for each submission");
    assert_eq!(high, low);
}

/// Returns the process's resident size. Unlike the counting allocator, this includes the memory of
/// the vendor's library.
fn resident_bytes() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    1024 * line.trim_end_matches("kB").trim().parse::<u64>().unwrap()
}

/// Makes `count` calls, and asserts that memory stops growing after the first fifth of them. The
/// check is meant to catch a leak of a few words per call.
#[track_caller]
fn assert_bounded(fixture: &Fixture, count: u64, mut call: impl FnMut(u64)) {
    (0..count / 5).for_each(&mut call);
    let reserved = fixture.statistics().bytes_reserved;
    // A leak grows the process in every fifth, whereas a vendor's caches stop growing once full.
    let process = [1, 2, 3, 4].map(|fifth| {
        let resident = resident_bytes();
        (count * fifth / 5..count * (fifth + 1) / 5).for_each(&mut call);
        resident_bytes().saturating_sub(resident)
    });
    let pools = fixture.statistics().bytes_reserved.saturating_sub(reserved);
    assert!(
        pools == 0 && process.iter().any(|&growth| growth < 1 << 20),
        "the pools grew by {pools}, the process by {process:?}"
    );
}

/// How many submissions to make without waiting. HIP's cost per launch grows with the launches in
/// flight, which on the simulated GPU are always at the maximum, so HIP gets fewer there.
fn unwaited_submissions(fixture: &Fixture) -> u64 {
    let is_slow = fixture.name == "hip" && trunnion_testkit::amd::is_simulated();
    if is_slow && std::env::var_os("TRUNNION_SLOW").is_none() { 20_000 } else { 100_000 }
}

// Guards against the failure in gfx-rs/wgpu#3806.
fn unwaited_replays_use_bounded_memory(fixture: &Fixture) {
    let timeline = Semaphore::new(0);
    let step = fixture.step_of_slot_0(1);
    let rows = [fixture.row(0), fixture.row(0)];
    let ((), allocations) = ALLOCATOR.in_process(|| {
        assert_bounded(fixture, unwaited_submissions(fixture), |call| {
            let table = [&rows[call as usize % 2]];
            fixture
                .queue(&[timeline.at(call)], &[timeline.at(call + 1)])
                .submit(&step, &table)
                .unwrap();
        });
    });
    assert!(allocations.bytes < 1 << 20, "{allocations:?}");
    for row in &rows {
        assert_row(row, (0..unwaited_submissions(fixture) / 2).fold(0, |word, _| stepped(word, 1)));
    }
}

// Guards against the failure in gfx-rs/wgpu#3806.
fn unwaited_one_shots_use_bounded_memory(fixture: &Fixture) {
    let total = fixture.row(0);
    assert_bounded(fixture, unwaited_submissions(fixture), |_| {
        let transient = fixture.allocate(MemoryKind::Device, ROW).unwrap();
        fixture.start(|recorder| {
            recorder.fill(&transient, &[0]).unwrap();
            fixture.step(recorder, &total, 1);
        });
    });
    assert_row(&total, (0..unwaited_submissions(fixture)).fold(0, |word, _| stepped(word, 1)));
}

// Guards against the failure in iree-org/iree#20419, #20849.
fn repeated_calls_leak_nothing(fixture: &Fixture) {
    let tracked = TrackedRows::default();
    assert_bounded(fixture, 10_000, |call| {
        let timeline = Semaphore::new(0);
        let input = fixture.import(&tracked.row(call as u32)).unwrap();
        let output =
            fixture.queue(&[], &[timeline.at(1)]).allocate(MemoryKind::Device, ROW).unwrap();
        let commands = fixture.commands(|recorder| {
            recorder.copy(&input, row_in(0)).unwrap();
            recorder.barrier();
            fixture.step(recorder, row_in(0), 1);
        });
        fixture.queue(&[timeline.at(2)], &[timeline.at(3)]).submit(&commands, &[&output]).unwrap();
        timeline.signal(2).unwrap();
        timeline.wait(3).unwrap();
        assert_row(&output, stepped(call as u32, 1));
    });
    assert_eq!((tracked.live_rows(), fixture.statistics().bytes_in_use), (0, 0));
}
