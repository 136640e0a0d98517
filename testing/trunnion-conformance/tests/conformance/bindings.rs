//! Static and dynamic bindings, and the binding table of a submission.

use std::collections::{BTreeMap, HashMap};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use trunnion_hal::backend::MAX_BLOCK_COMMANDS;
use trunnion_hal::{BindingTable, Buffer, Semaphore, Slot, Span};

use crate::rig::*;
use crate::suite::Suite;

pub fn register(suite: &mut Suite) {
    suite.add(sparse_slots_mix_with_static_bindings);
    suite.add(offsets_of_slice_and_slot_add_up);
    suite.add(unused_slots_are_not_looked_at);
    suite.add(slots_may_alias);
    suite.add(a_copy_between_overlapping_slots_is_refused);
    suite.add(several_blocks_keep_their_order_and_slots);
    suite.add(more_slots_than_the_scratch_holds);
    suite.add(errors_name_the_original_slot);
    suite.add(a_declared_capacity_is_kept);
    suite.add(a_table_that_panics_leaves_the_device_working);
}

fn sparse_slots_mix_with_static_bindings(rig: &Rig) {
    let fixed = rig.row(100);
    let forms = rig.both_forms(|recorder| {
        rig.add(recorder, [row_in(u32::MAX), (&fixed).into(), row_in(3)]);
        recorder.barrier();
        rig.add(recorder, [row_in(3), row_in(u32::MAX), row_in(1_000_000)]);
    });
    drop(fixed);
    for commands in forms {
        let slots = [(3, 0), (1_000_000, 0), (u32::MAX, 7)];
        let table = HashMap::from(slots.map(|(slot, value)| (Slot(slot), rig.row(value))));
        rig.submit(&commands, &table).unwrap();
        assert_row(&table[&Slot(3)], 107);
        assert_row(&table[&Slot(1_000_000)], 114);
    }
}

fn offsets_of_slice_and_slot_add_up(rig: &Rig) {
    let commands = rig.commands(|recorder| rig.step(recorder, Slot(0).span(ROW, ROW), 1));
    let rows = rig.words(&[0; 4 * ROW_WORDS]);
    for start in [0, 2 * ROW] {
        rig.submit(&commands, &[&rows.slice(start, 2 * ROW).unwrap()]).unwrap();
    }
    assert_eq!(words_of(&rows), [0, 1, 0, 1].map(|value| [value; ROW_WORDS]).concat());
}

fn unused_slots_are_not_looked_at(rig: &Rig) {
    let commands = rig.commands(|recorder| rig.step(recorder, row_in(3), 1));
    let (row, foreign, empty) = (rig.row(0), rig.another().row(0), rig.words(&[]));
    let table = [None, Some((&foreign).into()), Some((&empty).into()), Some((&row).into())];
    rig.submit(&commands, &table[..]).unwrap();
    assert_row(&row, 1);
}

/// The commands use different slots, so only the barriers tell the driver that they depend on each
/// other.
fn slots_may_alias(rig: &Rig) {
    let forms = rig.both_forms(|recorder| {
        rig.spin(recorder, row_in(0));
        for slot in 1..4 {
            recorder.barrier();
            rig.step(recorder, row_in(slot), slot);
        }
    });
    let expected = (1..4).fold(spun(1), stepped);
    let apart = [(); 4].map(|()| rig.row(0));
    rig.submit(&forms[1], &apart[..]).unwrap();
    for commands in forms {
        let row = rig.row(1);
        rig.submit(&commands, &[&row; 4]).unwrap();
        assert_eq!(words_of(&row)[0], expected);
    }
    assert_row(&apart[3], 3);
}

fn a_copy_between_overlapping_slots_is_refused(rig: &Rig) {
    let buffer = rig.upload(b"abcdefgh").unwrap();
    let part = |start| buffer.slice(start, 4).unwrap();
    let table = |from, to| BTreeMap::from([(Slot(70), part(from)), (Slot(9), part(to))]);
    let copy = rig.commands(|r| r.copy(Slot(70).at_least(4), Slot(9).at_least(4)).unwrap());
    assert_refused(rig.submit(&copy, &table(0, 3)), &["slot 70", "slot 9", "overlap"]);
    let from_static = rig.commands(|r| r.copy(&part(2), Slot(9).at_least(4)).unwrap());
    assert_refused(rig.submit(&from_static, &table(0, 0)), &["slot 9", "overlap"]);
    rig.submit(&copy, &table(4, 0)).unwrap();
    assert_holds(&buffer, b"efghefgh");
}

/// The commands span several blocks. Each run of commands uses different rows in a different order,
/// and some runs use no slot at all.
fn several_blocks_keep_their_order_and_slots(rig: &Rig) {
    const STATIC: usize = 4;
    let stretches = [&[0, 1][..], &[3, 1, STATIC], &[STATIC], &[STATIC], &[2, 0, 3]];
    let steps = stretches.map(|rows| rows.iter().cycle().take(MAX_BLOCK_COMMANDS / 2 + 1));
    let steps: Vec<_> = steps.into_iter().flatten().copied().zip(0..).collect();
    let fixed = rig.row(0);
    let [once, reusable] = rig.both_forms(|recorder| {
        for &(row, addend) in &steps {
            let row = if row == STATIC { (&fixed).into() } else { row_in(row as u32) };
            rig.step(recorder, row, addend);
            recorder.barrier();
        }
    });
    let mut rows = [(); 4].map(|()| rig.row(0));
    let mut expected = [0; 5];
    for commands in [&once, &reusable, &reusable] {
        rows.rotate_left(1);
        expected[..STATIC].rotate_left(1);
        rig.submit(commands, &rows[..]).unwrap();
        steps.iter().for_each(|&(row, addend)| expected[row] = stepped(expected[row], addend));
    }
    rows.iter().chain([&fixed]).zip(expected).for_each(|(row, value)| assert_row(row, value));
}

fn more_slots_than_the_scratch_holds(rig: &Rig) {
    for slots in [4096, 4097, 5000] {
        let [once, reusable] = rig.both_forms(|recorder| {
            (0..slots).for_each(|slot| rig.step(recorder, row_in(slot), slot));
        });
        let all = rig.words(&vec![0; slots as usize * ROW_WORDS]);
        let slice = |row| all.slice(row as usize * ROW, ROW).unwrap();
        let forward: Vec<_> = (0..slots).map(slice).collect();
        let backward: Vec<_> = (0..slots).rev().map(slice).collect();
        rig.submit(&once, &forward).unwrap();
        rig.submit(&reusable, &backward).unwrap();
        rig.submit(&reusable, &forward).unwrap();
        let last = format!("slot {}", slots - 1);
        assert_refused(rig.submit(&reusable, &forward[1..]), &[&last]);

        let row = |row| [stepped(stepped(row, slots - 1 - row), row); ROW_WORDS];
        assert_holds(&all, &bytes_of(&(0..slots).flat_map(row).collect::<Vec<_>>()));
    }
}

fn errors_name_the_original_slot(rig: &Rig) {
    let commands = rig.commands(|recorder| {
        rig.step(recorder, row_in(5), 1);
        rig.step(recorder, Slot(777).span(ROW, ROW), 1);
        rig.step(recorder, row_in(777), 1);
    });
    let (first, long) = (rig.row(0), rig.words(&[0; 3 * ROW_WORDS]));
    let mistakes = [
        (None, "no buffer"),
        (Some(long.slice(0, 2 * ROW - 1).unwrap()), "has 127 bytes, and the commands use 128"),
        (Some(rig.another().words(&[0; 2 * ROW_WORDS])), "another device"),
        (Some(long.slice(4, 2 * ROW).unwrap()), "multiple of 64"),
    ];
    let (gate, done) = (Semaphore::new(0), Semaphore::new(0));
    for (buffer, phrase) in mistakes {
        let mut table = BTreeMap::from([(Slot(5), first.clone())]);
        table.extend(buffer.map(|buffer| (Slot(777), buffer)));
        assert_refused(rig.submit(&commands, &table), &["slot 777", phrase]);
        let parked = rig.queue(&[gate.at(1)], &[done.at(1)]).submit(&commands, &table);
        assert_refused(parked, &["slot 777", phrase]);
    }
    gate.signal(1).unwrap();
    assert_eq!(done.query().unwrap(), 0);
    assert_row(&first, 0);

    rig.submit(&commands, &BTreeMap::from([(Slot(5), first.clone()), (Slot(777), long)])).unwrap();
    assert_row(&first, 1);
}

fn a_declared_capacity_is_kept(rig: &Rig) {
    let mut recorder = rig.record().with_slot_capacity(2);
    let slots = [(); 3].map(|()| recorder.slot());
    assert_eq!(slots, [0, 1, 2].map(Slot));
    assert_refused(recorder.fill(slots[2].at_least(1), &[1]), &["slot 2", "capacity of 2"]);
    let counts = slots[2].at_least(12);
    assert_refused(rig.try_step_indirect(&mut recorder, counts, row_in(0), 0), &["slot 2"]);
    rig.step(&mut recorder, row_in(1), 1);
    let row = rig.row(0);
    rig.submit(&recorder.finish().unwrap(), &[&row, &row]).unwrap();
    assert_row(&row, 1);
}

fn a_table_that_panics_leaves_the_device_working(rig: &Rig) {
    struct OnlySlot0(Buffer);
    impl BindingTable for OnlySlot0 {
        fn binding(&self, slot: Slot) -> Option<Span<'_>> {
            (slot == Slot(0)).then(|| (&self.0).into()).or_else(|| resume_unwind(Box::new(())))
        }
    }
    let copy = rig.commands(|recorder| recorder.copy(row_in(0), row_in(1)).unwrap());
    let (table, target) = (OnlySlot0(rig.row(4)), rig.row(0));
    assert!(catch_unwind(AssertUnwindSafe(|| rig.submit(&copy, &table))).is_err());
    assert_row(&table.0, 4);
    rig.submit(&copy, &[&table.0, &target]).unwrap();
    assert_row(&target, 4);
}
