//! Static and dynamic bindings, and the binding table of a submission.

use std::collections::{BTreeMap, HashMap};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use trunnion_hal::backend::MAX_BLOCK_COMMANDS;
use trunnion_hal::{BindingTable, Buffer, Semaphore, Slot, Span};

use crate::fixture::*;
use crate::suite::Suite;

pub fn register(suite: &mut Suite) {
    suite.add(sparse_slots_mix_with_static_bindings);
    suite.add(offsets_of_slice_and_slot_add_up);
    suite.add(unused_slots_are_not_validated);
    suite.add(slots_may_alias);
    suite.add(a_copy_between_overlapping_slots_is_rejected);
    suite.add(several_blocks_keep_their_order_and_slots);
    suite.add(a_table_may_exceed_the_scratch_buffer);
    suite.add(errors_name_the_original_slot);
    suite.add(a_declared_slot_capacity_is_enforced);
    suite.add(a_table_that_panics_leaves_the_device_working);
}

fn sparse_slots_mix_with_static_bindings(fixture: &Fixture) {
    let fixed = fixture.row(100);
    let forms = fixture.one_shot_and_reusable(|recorder| {
        fixture.add(recorder, [row_in(u32::MAX), (&fixed).into(), row_in(3)]);
        recorder.barrier();
        fixture.add(recorder, [row_in(3), row_in(u32::MAX), row_in(1_000_000)]);
    });
    drop(fixed);
    for commands in forms {
        let slots = [(3, 0), (1_000_000, 0), (u32::MAX, 7)];
        let table = HashMap::from(slots.map(|(slot, value)| (Slot(slot), fixture.row(value))));
        fixture.submit(&commands, &table).unwrap();
        assert_row(&table[&Slot(3)], 107);
        assert_row(&table[&Slot(1_000_000)], 114);
    }
}

fn offsets_of_slice_and_slot_add_up(fixture: &Fixture) {
    let commands = fixture.commands(|recorder| fixture.step(recorder, Slot(0).span(ROW, ROW), 1));
    let rows = fixture.words(&[0; 4 * ROW_WORDS]);
    for start in [0, 2 * ROW] {
        fixture.submit(&commands, &[&rows.slice(start, 2 * ROW).unwrap()]).unwrap();
    }
    assert_eq!(words_of(&rows), [0, 1, 0, 1].map(|value| [value; ROW_WORDS]).concat());
}

fn unused_slots_are_not_validated(fixture: &Fixture) {
    let commands = fixture.commands(|recorder| fixture.step(recorder, row_in(3), 1));
    let row = fixture.row(0);
    let foreign = fixture.another().row(0);
    let empty = fixture.words(&[]);
    let table = [None, Some((&foreign).into()), Some((&empty).into()), Some((&row).into())];
    fixture.submit(&commands, &table[..]).unwrap();
    assert_row(&row, 1);
}

/// The commands use different slots, so only the barriers tell the driver that they depend on each
/// other.
fn slots_may_alias(fixture: &Fixture) {
    let forms = fixture.one_shot_and_reusable(|recorder| {
        fixture.spin(recorder, row_in(0));
        for slot in 1..4 {
            recorder.barrier();
            fixture.step(recorder, row_in(slot), slot);
        }
    });
    let expected = (1..4).fold(spun(1), stepped);
    let apart = [(); 4].map(|()| fixture.row(0));
    fixture.submit(&forms[1], &apart[..]).unwrap();
    for commands in forms {
        let row = fixture.row(1);
        fixture.submit(&commands, &[&row; 4]).unwrap();
        assert_eq!(words_of(&row)[0], expected);
    }
    assert_row(&apart[3], 3);
}

fn a_copy_between_overlapping_slots_is_rejected(fixture: &Fixture) {
    let buffer = fixture.upload(b"abcdefgh").unwrap();
    let part = |start| buffer.slice(start, 4).unwrap();
    let table = |from, to| BTreeMap::from([(Slot(70), part(from)), (Slot(9), part(to))]);
    let copy = fixture.commands(|r| r.copy(Slot(70).at_least(4), Slot(9).at_least(4)).unwrap());
    assert_rejected(fixture.submit(&copy, &table(0, 3)), &["slot 70", "slot 9", "overlap"]);
    let from_static = fixture.commands(|r| r.copy(&part(2), Slot(9).at_least(4)).unwrap());
    assert_rejected(fixture.submit(&from_static, &table(0, 0)), &["slot 9", "overlap"]);
    fixture.submit(&copy, &table(4, 0)).unwrap();
    assert_holds(&buffer, b"efghefgh");
}

/// The commands span several blocks. Each run of commands uses different rows in a different order,
/// and some runs use no slot at all.
fn several_blocks_keep_their_order_and_slots(fixture: &Fixture) {
    const STATIC: usize = 4;
    let runs = [&[0, 1][..], &[3, 1, STATIC], &[STATIC], &[STATIC], &[2, 0, 3]];
    let steps = runs.map(|rows| rows.iter().cycle().take(MAX_BLOCK_COMMANDS / 2 + 1));
    let steps: Vec<_> = steps.into_iter().flatten().copied().zip(0..).collect();
    let fixed = fixture.row(0);
    let [once, reusable] = fixture.one_shot_and_reusable(|recorder| {
        for &(row, addend) in &steps {
            let row = if row == STATIC { (&fixed).into() } else { row_in(row as u32) };
            fixture.step(recorder, row, addend);
            recorder.barrier();
        }
    });
    let mut rows = [(); 4].map(|()| fixture.row(0));
    let mut expected = [0; 5];
    for commands in [&once, &reusable, &reusable] {
        rows.rotate_left(1);
        expected[..STATIC].rotate_left(1);
        fixture.submit(commands, &rows[..]).unwrap();
        steps.iter().for_each(|&(row, addend)| expected[row] = stepped(expected[row], addend));
    }
    rows.iter().chain([&fixed]).zip(expected).for_each(|(row, value)| assert_row(row, value));
}

fn a_table_may_exceed_the_scratch_buffer(fixture: &Fixture) {
    for slots in [4096, 4097, 5000] {
        let [once, reusable] = fixture.one_shot_and_reusable(|recorder| {
            (0..slots).for_each(|slot| fixture.step(recorder, row_in(slot), slot));
        });
        let all = fixture.words(&vec![0; slots as usize * ROW_WORDS]);
        let slice = |row| all.slice(row as usize * ROW, ROW).unwrap();
        let forward: Vec<_> = (0..slots).map(slice).collect();
        let backward: Vec<_> = (0..slots).rev().map(slice).collect();
        fixture.submit(&once, &forward).unwrap();
        fixture.submit(&reusable, &backward).unwrap();
        fixture.submit(&reusable, &forward).unwrap();
        let last = format!("slot {}", slots - 1);
        assert_rejected(fixture.submit(&reusable, &forward[1..]), &[&last]);

        let row = |row| [stepped(stepped(row, slots - 1 - row), row); ROW_WORDS];
        assert_holds(&all, &bytes_of(&(0..slots).flat_map(row).collect::<Vec<_>>()));
    }
}

fn errors_name_the_original_slot(fixture: &Fixture) {
    let commands = fixture.commands(|recorder| {
        fixture.step(recorder, row_in(5), 1);
        fixture.step(recorder, Slot(777).span(ROW, ROW), 1);
        fixture.step(recorder, row_in(777), 1);
    });
    let first = fixture.row(0);
    let long = fixture.words(&[0; 3 * ROW_WORDS]);
    let mistakes = [
        (None, "no buffer"),
        (Some(long.slice(0, 2 * ROW - 1).unwrap()), "has 127 bytes, and the commands use 128"),
        (Some(fixture.another().words(&[0; 2 * ROW_WORDS])), "another device"),
        (Some(long.slice(4, 2 * ROW).unwrap()), "multiple of 64"),
    ];
    let gate = Semaphore::new(0);
    let done = Semaphore::new(0);
    for (buffer, phrase) in mistakes {
        let mut table = BTreeMap::from([(Slot(5), first.clone())]);
        table.extend(buffer.map(|buffer| (Slot(777), buffer)));
        assert_rejected(fixture.submit(&commands, &table), &["slot 777", phrase]);
        let blocked = fixture.queue(&[gate.at(1)], &[done.at(1)]).submit(&commands, &table);
        assert_rejected(blocked, &["slot 777", phrase]);
    }
    gate.signal(1).unwrap();
    assert_eq!(done.query().unwrap(), 0);
    assert_row(&first, 0);

    fixture
        .submit(&commands, &BTreeMap::from([(Slot(5), first.clone()), (Slot(777), long)]))
        .unwrap();
    assert_row(&first, 1);
}

fn a_declared_slot_capacity_is_enforced(fixture: &Fixture) {
    let mut recorder = fixture.record().with_slot_capacity(2);
    let slots = [(); 3].map(|()| recorder.slot());
    assert_eq!(slots, [0, 1, 2].map(Slot));
    assert_rejected(recorder.fill(slots[2].at_least(1), &[1]), &["slot 2", "capacity of 2"]);
    let counts = slots[2].at_least(12);
    assert_rejected(fixture.try_step_indirect(&mut recorder, counts, row_in(0), 0), &["slot 2"]);
    fixture.step(&mut recorder, row_in(1), 1);
    let row = fixture.row(0);
    fixture.submit(&recorder.finish().unwrap(), &[&row, &row]).unwrap();
    assert_row(&row, 1);
}

fn a_table_that_panics_leaves_the_device_working(fixture: &Fixture) {
    struct OnlySlot0(Buffer);
    impl BindingTable for OnlySlot0 {
        fn binding(&self, slot: Slot) -> Option<Span<'_>> {
            (slot == Slot(0)).then(|| (&self.0).into()).or_else(|| resume_unwind(Box::new(())))
        }
    }
    let copy = fixture.commands(|recorder| recorder.copy(row_in(0), row_in(1)).unwrap());
    let table = OnlySlot0(fixture.row(4));
    let target = fixture.row(0);
    assert!(catch_unwind(AssertUnwindSafe(|| fixture.submit(&copy, &table))).is_err());
    assert_row(&table.0, 4);
    fixture.submit(&copy, &[&table.0, &target]).unwrap();
    assert_row(&target, 4);
}
