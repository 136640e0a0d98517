//! Direct and indirect dispatches.

use trunnion_hal::{Binding, Recorder, Slot};
use trunnion_testkit::Target;

use crate::fixture::*;
use crate::suite::Suite;

pub fn register(suite: &mut Suite) {
    suite.add(each_workgroup_runs_once);
    suite.add(each_workgroup_of_an_indirect_grid_runs_once);
    suite.add(every_constant_and_binding_arrives);
    suite.add(a_barrier_waits_for_every_branch);
    suite.add(dispatches_and_transfers_see_each_other);
    suite.add(indirect_counts_are_read_at_each_replay);
    suite.add(indirect_counts_can_come_from_earlier_commands);
    suite.add(indirect_counts_follow_their_slot_in_flight);
    suite.add(invalid_commands_are_rejected_and_recording_continues);
}

const GRIDS: [[u32; 3]; 9] = [
    [1, 1, 1],
    [7, 1, 1],
    [1, 5, 1],
    [1, 1, 3],
    [13, 7, 3],
    [70_001, 1, 1],
    [0, 4, 4],
    [4, 0, 4],
    [4, 4, 0],
];

/// Returns what the `geometry` kernel leaves in a zeroed buffer, followed by a row of zeros that
/// the kernel must not touch.
fn geometry([nx, ny, nz]: [u32; 3]) -> Vec<u8> {
    let cell = |index: u32| [index % nx, index / nx % ny, index / nx / ny, nx, ny, nz];
    bytes_of(&(0..nx * ny * nz).flat_map(cell).chain([0; ROW_WORDS]).collect::<Vec<_>>())
}

fn check_grids(fixture: &Fixture, dispatch: impl Fn(&mut Recorder, [u32; 3], &[Binding<'_>])) {
    for [x, y, z] in GRIDS {
        let grid = [x.min(fixture.info().max_grid[0]), y, z];
        let expected = geometry(grid);
        let cells = [Slot(0).at_least(expected.len())];
        for commands in fixture.one_shot_and_reusable(|recorder| dispatch(recorder, grid, &cells)) {
            let cells = fixture.upload(&vec![0; expected.len()]).unwrap();
            fixture.submit(&commands, &[&cells]).unwrap();
            assert_holds(&cells, &expected);
        }
    }
}

fn each_workgroup_runs_once(fixture: &Fixture) {
    check_grids(fixture, |recorder, grid, cells| {
        fixture.try_dispatch(recorder, "geometry", grid, &[], cells).unwrap();
    });
}

fn each_workgroup_of_an_indirect_grid_runs_once(fixture: &Fixture) {
    let kernel = fixture.kernel("geometry");
    check_grids(fixture, |recorder, grid, cells| {
        // SAFETY: each workgroup writes one cell, and the binding has a cell for each workgroup.
        unsafe { recorder.dispatch_indirect(&kernel, &fixture.words(&grid), &[], cells) }.unwrap();
    });
}

fn every_constant_and_binding_arrives(fixture: &Fixture) {
    let constants = [1, u32::MAX, 3, 1 << 31, 5, 6, 7, 8, 9, 10];
    let image = image_of(include_str!("wide.mlir"), Target::for_device(fixture.name), &[]);
    let wide = fixture.try_load(&image).unwrap().kernel("wide").unwrap();
    assert_eq!((wide.info().constant_count, wide.info().binding_count), (10, 5));
    for form in 0..2 {
        let rows = [(); 5].map(|()| fixture.row(0));
        let bindings = [row_in(2), (&rows[1]).into(), row_in(0), (&rows[3]).into(), row_in(1)];
        let commands = fixture.one_shot_and_reusable(|recorder| {
            // SAFETY: the kernel writes only the first two words of each row.
            unsafe { recorder.dispatch(&wide, [1; 3], &constants, &bindings) }.unwrap();
        });
        fixture.submit(&commands[form], &[&rows[2], &rows[4], &rows[0]]).unwrap();
        for (row, pair) in rows.iter().zip(constants.chunks(2)) {
            assert_eq!(words_of(row), [pair, &[0; ROW_WORDS - 2]].concat());
        }
    }
}

/// One branch is slow. It comes first, in the middle and last in turn.
fn a_barrier_waits_for_every_branch(fixture: &Fixture) {
    const BRANCHES: usize = 9;
    let slow_result = spun(1);
    for slow in [0, BRANCHES / 2, BRANCHES - 1] {
        let row = |index| Slot(0).span(index * ROW, ROW);
        let forms = fixture.one_shot_and_reusable(|recorder| {
            for branch in 0..BRANCHES {
                if branch == slow {
                    fixture.spin(recorder, row(branch));
                } else {
                    fixture.step(recorder, row(branch), 0);
                }
            }
            recorder.barrier();
            (0..BRANCHES).for_each(|branch| fixture.step(recorder, row(branch), 2));
        });
        let mut expected = [stepped(31, 2); BRANCHES * ROW_WORDS];
        expected[slow * ROW_WORDS..][..ROW_WORDS].fill(stepped(1, 2));
        expected[slow * ROW_WORDS] = stepped(slow_result, 2);
        for commands in forms {
            let rows = fixture.words(&[1; BRANCHES * ROW_WORDS]);
            fixture.submit(&commands, &[&rows]).unwrap();
            assert_eq!(words_of(&rows), expected);
        }
    }
}

fn dispatches_and_transfers_see_each_other(fixture: &Fixture) {
    let forms = fixture.one_shot_and_reusable(|recorder| {
        recorder.fill(row_in(0), &3u32.to_ne_bytes()).unwrap();
        recorder.update(row_in(1), &bytes_of(&[4; ROW_WORDS])).unwrap();
        recorder.barrier();
        fixture.add(recorder, [0, 1, 2].map(row_in));
        recorder.barrier();
        recorder.copy(row_in(2), row_in(0)).unwrap();
        recorder.fill(row_in(1), &10u32.to_ne_bytes()).unwrap();
        recorder.barrier();
        fixture.add(recorder, [0, 1, 2].map(row_in));
    });
    for commands in forms {
        let rows = [(); 3].map(|()| fixture.row(0));
        fixture.submit(&commands, &rows[..]).unwrap();
        assert_row(&rows[2], 17);
    }
}

/// Returns a row of zeros after `step` has run with `addend` on only its first `count` words.
fn partly_stepped(count: u32, addend: u32) -> Vec<u32> {
    (0..ROW_WORDS as u32).map(|word| if word < count { addend } else { 0 }).collect()
}

fn indirect_counts_are_read_at_each_replay(fixture: &Fixture) {
    for kind in KINDS {
        let holder = fixture.allocate(kind, 32).unwrap();
        let counts = holder.slice(20, 12).unwrap();
        let commands =
            fixture.commands(|r| fixture.try_step_indirect(r, &counts, row_in(0), 5).unwrap());
        for count in [3, 0, 16, 1] {
            let row = fixture.row(0);
            counts.write(0, &bytes_of(&[count, 1, 1])).unwrap();
            fixture.submit(&commands, &[&row]).unwrap();
            assert_eq!(words_of(&row), partly_stepped(count, 5));
        }
    }
}

fn indirect_counts_can_come_from_earlier_commands(fixture: &Fixture) {
    let forms = fixture.one_shot_and_reusable(|recorder| {
        fixture.add(recorder, [0, 1, 2].map(row_in));
        recorder.barrier();
        fixture.try_step_indirect(recorder, row_in(2), row_in(3), 5).unwrap();
        recorder.barrier();
        recorder.update(Slot(2).at_least(4), &bytes_of(&[2])).unwrap();
        recorder.copy(row_in(3), row_in(4)).unwrap();
        recorder.barrier();
        fixture.try_step_indirect(recorder, row_in(2), row_in(5), 6).unwrap();
    });
    for commands in forms {
        let rows = [0, 1, 0, 0, 0, 0].map(|value| fixture.row(value));
        rows[0].write(0, &bytes_of(&[8])).unwrap();
        fixture.keep_busy();
        fixture.submit(&commands, &rows[..]).unwrap();
        assert_eq!(words_of(&rows[4]), partly_stepped(9, 5));
        assert_eq!(words_of(&rows[5]), partly_stepped(2, 6));
    }
}

fn indirect_counts_follow_their_slot_in_flight(fixture: &Fixture) {
    let counts = Slot(2).span(4, 12);
    let commands =
        fixture.commands(|r| fixture.try_step_indirect(r, counts, row_in(1), 5).unwrap());
    let calls: Vec<_> =
        (0..=16).map(|count| (fixture.words(&[9, count, 1, 1]), fixture.row(0))).collect();
    fixture.keep_busy();
    for (counts, row) in &calls {
        fixture.submit(&commands, &[None, Some(row.into()), Some(counts.into())][..]).unwrap();
    }
    for (count, (_, row)) in (0..).zip(&calls) {
        assert_eq!(words_of(row), partly_stepped(count, 5));
    }
    let row = fixture.row(0);
    let short = fixture.words(&[1; 3]);
    assert_rejected(fixture.submit(&commands, &[&row, &row]), &["slot 2", "no buffer"]);
    assert_rejected(
        fixture.submit(&commands, &[&row, &row, &short]),
        &["slot 2", "12 bytes", "16"],
    );
}

fn invalid_commands_are_rejected_and_recording_continues(fixture: &Fixture) {
    let row = fixture.row(1);
    let mut recorder = fixture.record();
    let mut step = |grid, constants: &[u32], bindings: &[Binding<'_>]| {
        fixture.try_dispatch(&mut recorder, "step", grid, constants, bindings)
    };
    assert_rejected(step([1; 3], &[], &[row_in(0)]), &["step", "1 constants", "given 0 and 1"]);
    assert_rejected(step([1; 3], &[0], &[row_in(0); 2]), &["step", "given 1 and 2"]);
    assert_rejected(step([1; 3], &[0], &[row.span(4, 4).unwrap().into()]), &["binding 0", "64"]);
    assert_rejected(step([1; 3], &[0], &[Slot(0).span(32, 4)]), &["binding 0", "64"]);
    for (axis, limit) in fixture.info().max_grid.into_iter().enumerate() {
        if let Some(too_many) = limit.checked_add(1) {
            let grid = std::array::from_fn(|index| if index == axis { too_many } else { 1 });
            assert_rejected(step(grid, &[0], &[row_in(0)]), &["step", "past the limit"]);
        }
    }
    let mut indirect = |counts| fixture.try_step_indirect(&mut recorder, counts, row_in(0), 0);
    assert_rejected(indirect(Slot(1).at_least(8)), &["12 bytes", "have 8"]);
    assert_rejected(indirect(Slot(1).span(2, 12)), &["workgroup counts", "multiple of 4"]);

    fixture.step(&mut recorder, &row, 2);
    fixture.submit(&recorder.finish().unwrap(), NO_SLOTS).unwrap();
    assert_row(&row, 33);
}
