//! The host never touches a buffer that work in flight uses.

use std::thread;

use trunnion_hal::{MemoryKind, Semaphore};

use crate::rig::*;
use crate::suite::Suite;

const MAPPABLE: [MemoryKind; 2] = [MemoryKind::Host, MemoryKind::Shared];

pub fn register(suite: &mut Suite) {
    suite.add(reads_and_writes_at_odd_places);
    suite.add(a_write_that_threads_share_arrives_whole);
    suite.add(a_read_waits_for_work_in_flight);
    suite.add(a_write_comes_between_earlier_and_later_work);
    suite.add(a_mapping_waits_for_work_in_flight);
    suite.add(device_memory_cannot_be_mapped);
    suite.add(a_mapping_keeps_work_away);
    suite.add(mappings_borrow_as_references_do);
    suite.add(parked_work_fails_if_its_buffer_is_mapped);
    suite.add(a_read_never_sees_half_of_a_submission);
}

fn reads_and_writes_at_odd_places(rig: &Rig) {
    const LEN: usize = 10 << 20;
    for kind in KINDS {
        let mut expected = noise(0, LEN);
        let buffer = rig.holding(kind, &expected);
        for (offset, len) in [(1, 1), (3, 61), (LEN - 1, 1), (LEN, 0), (77, (9 << 20) + 3)] {
            let data = noise(offset as u64, len);
            buffer.write(offset, &data).unwrap();
            expected[offset..][..len].copy_from_slice(&data);
            let mut part = vec![0; len];
            buffer.read(offset / 2, &mut part).unwrap();
            assert!(part == expected[offset / 2..][..len], "{len} bytes at {}", offset / 2);
        }
        assert_holds(&buffer, &expected);
    }
}

fn a_write_that_threads_share_arrives_whole(rig: &Rig) {
    // The period divides no power of two, so no two chunks of the write hold the same bytes.
    let data = noise(0, 1_000_003).repeat(35);
    let buffer = rig.allocate(MemoryKind::Device, data.len() + 2).unwrap();
    rig.keep_busy();
    rig.start(|recorder| recorder.fill(&buffer, &[9]).unwrap());
    buffer.write(1, &data).unwrap();
    assert!(buffer.to_vec().unwrap() == [&[9], &data[..], &[9]].concat());
}

fn a_read_waits_for_work_in_flight(rig: &Rig) {
    let expected = spun(1);
    for kind in KINDS {
        let word = rig.holding(kind, &bytes_of(&[1]));
        rig.start(|recorder| rig.spin(recorder, &word));
        assert_eq!(words_of(&word), [expected]);
    }
}

// ROCm/hip#3902
fn a_write_comes_between_earlier_and_later_work(rig: &Rig) {
    let copy = rig.commands(|recorder| recorder.copy(row_in(0), row_in(1)).unwrap());
    for kind in KINDS {
        let input = rig.allocate(kind, ROW).unwrap();
        let outputs: Vec<_> = (0..20).map(|_| rig.row(0)).collect();
        rig.keep_busy();
        let mut data = [0; ROW];
        for (byte, output) in (1..).zip(&outputs) {
            data.fill(byte);
            input.write(0, &data).unwrap();
            rig.submit(&copy, &[&input, output]).unwrap();
        }
        (1..).zip(&outputs).for_each(|(byte, output)| assert_holds(output, &[byte; ROW]));
    }
}

fn a_mapping_waits_for_work_in_flight(rig: &Rig) {
    let step = rig.step_of_slot_0(1);
    for kind in MAPPABLE {
        let row = rig.holding(kind, &[0; ROW]);
        rig.keep_busy();
        rig.submit(&step, &[&row]).unwrap();
        assert_eq!(*row.map().unwrap(), bytes_of(&[1; ROW_WORDS]));

        rig.keep_busy();
        rig.submit(&step, &[&row]).unwrap();
        row.map_mut().unwrap().copy_from_slice(&bytes_of(&[2; ROW_WORDS]));
        rig.submit(&step, &[&row]).unwrap();
        assert_eq!(*row.slice(4, 4).unwrap().map().unwrap(), bytes_of(&[63]));
    }
}

fn device_memory_cannot_be_mapped(rig: &Rig) {
    assert_refused(rig.row(0).map(), &["cannot be mapped", "host or shared"]);
    assert_refused(rig.row(0).map_mut(), &["cannot be mapped"]);
}

fn a_mapping_keeps_work_away(rig: &Rig) {
    let step = rig.step_of_slot_0(1);
    for kind in MAPPABLE {
        let row = rig.holding(kind, &[0; ROW]);
        let recorded = rig.commands(|recorder| rig.step(recorder, &row, 1));
        let part = row.slice(8, 8).unwrap();
        let mapping = part.map().unwrap();
        assert_refused(rig.submit(&step, &[&row]), &["slot 0", "mapped"]);
        assert_refused(rig.submit(&recorded, NO_SLOTS), &["mapped"]);
        assert_refused(rig.queue(&[], &[]).release(&row), &["mapped"]);
        drop(mapping);
        rig.submit(&step, &[&row]).unwrap();
        assert_row(&row, 1);
    }
}

fn mappings_borrow_as_references_do(rig: &Rig) {
    for kind in MAPPABLE {
        let buffer = rig.holding(kind, b"abc");
        let (first, second) = (buffer.map().unwrap(), buffer.map().unwrap());
        assert_holds(&buffer, &first);
        drop(first);
        assert_refused(buffer.map_mut(), &["mapped"]);
        assert_refused(buffer.write(0, &second), &["mapped"]);
        drop(second);

        let mut sole = buffer.map_mut().unwrap();
        assert_refused(buffer.map(), &["mapped"]);
        assert_refused(buffer.map_mut(), &["mapped"]);
        assert_refused(buffer.read(0, &mut sole), &["mapped"]);
        sole[1] = b'B';
        drop(sole);
        assert_holds(&buffer, b"aBc");
    }
}

fn parked_work_fails_if_its_buffer_is_mapped(rig: &Rig) {
    let (gate, done) = (Semaphore::new(0), Semaphore::new(0));
    let row = rig.holding(MemoryKind::Host, &[0; ROW]);
    rig.queue(&[gate.at(1)], &[done.at(1)]).submit(&rig.step_of_slot_0(1), &[&row]).unwrap();
    let mapping = row.map().unwrap();
    gate.signal(1).unwrap();
    assert_refused(done.wait(1), &["slot 0", "mapped"]);
    rig.wait_idle().unwrap();
    assert_eq!(*mapping, [0; ROW]);
}

fn a_read_never_sees_half_of_a_submission(rig: &Rig) {
    for kind in KINDS {
        let rows = rig.holding(kind, &[0; 2 * ROW]);
        let both = rig.commands(|recorder| {
            rig.step(recorder, rows.span(0, ROW).unwrap(), 1);
            recorder.barrier();
            rig.step(recorder, rows.span(ROW, ROW).unwrap(), 1);
        });
        thread::scope(|scope| {
            scope.spawn(|| (0..300).for_each(|_| drop(rig.submit(&both, NO_SLOTS).unwrap())));
            for _ in 0..300 {
                let words = words_of(&rows);
                assert_eq!(words, [words[0]; 2 * ROW_WORDS]);
            }
        });
    }
}
